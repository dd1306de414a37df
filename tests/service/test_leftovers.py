"""No job can read what an earlier one left in memory: its answers are the same bytes whatever came before."""

import json
from contextlib import contextmanager

import pytest

from ketserve.sizing import SMALLEST_BUFFER_QUBITS
from tests.service.conftest import running_redis
from tests.service.qureg_support import as_pairs, combine, copy_of, create, gate, get, random_state, upload
from tests.service.support import (
    ROOT,
    background,
    data_dir_of,
    eventually,
    finished,
    ketserve_command,
    open_api,
    read,
    submit,
)

KEYS = ("the-user-s-key", "the-other-key")
SHAPES = [
    (2, "statevector", "single"),
    (9, "statevector", "double"),
    (17, "statevector", "single"),
    (2, "density_matrix", "double"),
    (6, "density_matrix", "single"),
]
"""Less than a vector register, less than a tile, and several tiles."""
# glibc then fills what malloc returns, which covers the uninitialised arrays of NumPy and Numba.
SPOILT_HEAP = {"MALLOC_PERTURB_": "1", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}


def cases_of(num_qubits, kind, precision):
    """Each takes an API client, and returns all the bytes that its calls are answered with."""
    top, is_vector = num_qubits - 1, kind == "statevector"
    observable = [{"pauli": f"X0 Z{top}"}, {"pauli": f"Y{top}", "coeff": 0.5}, {"diagonal": [1, 2], "qubits": [top]}]
    whole = {"state": {"type": "amplitudes" if is_vector else "density_matrix"}}
    linear = {
        "p": {"type": "probabilities"},
        "p_top": {"type": "probabilities", "qubits": [top]},
        "reduced": {"type": "density_matrix", "qubits": [top, 0]},
        "norm": {"type": "total_probability"},
        "mean": {"type": "expectation", "observable": observable},
    }
    drawn = {"counts": {"type": "counts", "shots": 50}, "samples": {"type": "samples", "shots": 50}}
    every = whole | linear | drawn | {"likely": {"type": "most_likely", "k": 3}, "purity": {"type": "purity"}}
    every["spread"] = {"type": "variance", "observable": observable}
    turns = [gate("ry", 0, params=["t"]), gate("cx", 0, top), gate("rz", top, params=["2*t"])]
    partial = {"op": "set_amplitudes", "start": 1, "values": [0.6, [0, 0.8]]}
    noisy = [gate("h", 0), gate("amplitude_damp", 0, params=[0.3]), gate("depolarize", top, params=[0.01])]
    branching = [gate("h", 0), gate("measure", 0), gate("h", top, when={"clbits": [0], "equals": 1}), gate("reset", 0)]
    record = {"op": "record", "outputs": ["p_top"]}
    sweep = {"sweep": {"t": [0.1, 0.2, 0.3]}}
    states = [{"type": name} for name in ("zero", "plus", "blank", "debug")]
    states += [{"type": "basis", "index": 1}, {"type": "single_qubit", "qubit": top, "value": 0}]
    states += [{"type": "amplitudes", "values": as_pairs(random_state(1 << num_qubits))}] * (num_qubits < 10)

    def job(ops, outputs, **fields):
        return {"circuit": {"num_qubits": num_qubits, "ops": ops}, "outputs": outputs, "seed": 1, **fields}

    def stateless(ops, outputs, **fields):
        return lambda api: answers(api, job(ops, outputs, method=kind, precision=precision, **fields))

    def with_qureg(use=lambda api, qureg: [], **fields):
        def case(api):
            qureg = create(api, num_qubits, kind=kind, precision=precision, **fields)
            found = [*use(api, qureg), downloaded(api, qureg)]
            api.delete(f"/v1/quregs/{qureg}")
            return found

        return case

    def on_qureg(ops, outputs, status="completed", **fields):
        return with_qureg(lambda api, qureg: answers(api, job(ops, outputs, qureg=qureg, **fields), status))

    def compare(api, qureg):
        outputs = whole | {name: {"type": name, "qureg": qureg} for name in ("inner_product", "distance")}
        return stateless([gate("h", 0), combine(0.5, qureg, 0.5)], outputs, initial_state=copy_of(qureg))(api)

    def copy(api, qureg):
        found = downloaded(api, copied := create(api, num_qubits, initial_state=copy_of(qureg)))
        api.delete(f"/v1/quregs/{copied}")
        return [found]

    impossible = [gate("h", 0), gate("collapse", top, outcomes=[1])]
    cases = {
        **{f"from {state['type']}": stateless([], whole | linear, initial_state=state) for state in states},
        **{f"a new qureg from {state['type']}": with_qureg(initial_state=state) for state in states},
        "no ops": stateless([], every),
        "idle qubits": stateless([gate("h", 0)], every),
        "only the top qubit": stateless([gate("h", top)], every),
        "controls that are idle": stateless([gate("cx", top, 0), gate("swap", 0, top), gate("t", top)], every),
        "some amplitudes of a blank": stateless([partial], whole, initial_state={"type": "blank"}),
        "some amplitudes": stateless([partial], whole),
        "a sweep": stateless(turns, every, **sweep),
        "branches": stateless(branching, linear | drawn),
        "noise": stateless(noisy, linear | drawn, **({"trajectories": 20} if is_vector else {})),
        "records": stateless([gate("h", top), {"op": "repeat", "count": 3, "ops": [record]}], linear),
        "records that never run": stateless([turns[0], {"op": "repeat", "count": 0, "ops": [record]}], linear, **sweep),
        "idle qubits of a qureg": on_qureg([gate("h", 0)], every),
        "some amplitudes of a qureg": on_qureg([partial], whole, initial_state={"type": "blank"}),
        "a qureg after a failure": on_qureg(impossible, {}, "failed"),
        "a qureg beside a job": with_qureg(compare),
        "a copy": with_qureg(copy),
    }
    if is_vector:
        slopes = {"slopes": {"type": "gradient", "observable": observable[:2]}}
        cases["a gradient"] = stateless(turns, slopes, parameters={"t": 0.3})
        cases["a sweep of gradients"] = stateless(turns, slopes, **sweep)
    return cases


def answers(api, job, status="completed"):
    response = api.post("/v1/jobs?wait=60", json=job)
    assert response.is_success, response.text
    done = finished(api, response.json()["id"])
    assert done["status"] == status, done["error"]
    results = (done["results"] or {}).values()
    arrays = [
        api.get(result.pop(link)).content for result in results for link in ("url", "stderr_url") if link in result
    ]
    api.delete(f"/v1/jobs/{done['id']}")
    return [json.dumps([done["results"], done["error"]]), *arrays]


def downloaded(api, qureg):
    response = get(api, qureg)
    assert response.status_code == 200, response.text
    return response.content


def leave_a_state(api, turn, num_qubits, precision):
    """Fills a buffer, by work that ends in each possible way in turn."""
    qubits = range(num_qubits)

    def dense(*ops):
        circuit, outputs = {"num_qubits": num_qubits, "ops": ops}, {"norm": {"type": "total_probability"}}
        return {"circuit": circuit, "outputs": outputs, "precision": precision, "initial_state": {"type": "plus"}}

    match turn % 4:
        case 0:
            answers(api, dense(*(gate("t", qubit) for qubit in qubits)))
        case 1:
            answers(api, dense(*(gate("collapse", 0, outcomes=[bit]) for bit in (0, 1))), "failed")
        case 2:
            upload(api, qureg := create(api, num_qubits, precision=precision), random_state(1 << num_qubits))
            api.delete(f"/v1/quregs/{qureg}")
        case 3:
            layer = [*(gate("rx", qubit, params=["t"]) for qubit in qubits), gate("qft", *qubits)]
            job_id = submit(api, dense(*layer * 4) | {"sweep": {"t": list(range(20_000))}})
            eventually(lambda: read(api, job_id)["status"] != "queued")
            api.delete(f"/v1/jobs/{job_id}")


@contextmanager
def service_on(device, directory, program="ketserve_cli", **variables):
    with running_redis(directory) as server, open_api(server.url, KEYS) as api:
        variables |= {"KETSERVE_REDIS_URL": server.url, "KETSERVE_DATA_DIR": str(data_dir_of(server.url))}
        command = ketserve_command("worker", "--device", device, "--memory-limit", "1GiB", **variables)
        command["args"][command["args"].index("ketserve_cli")] = program
        with background(**command, cwd=ROOT) as worker:
            eventually(lambda: api.get("/readyz").is_success, worker)
            yield api


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def services(request, tmp_path_factory):
    """One whose worker only the user has used, one that another key uses too, and one with spoilt memory."""
    with (
        service_on(request.param, tmp_path_factory.mktemp("own")) as own,
        service_on(request.param, tmp_path_factory.mktemp("shared")) as shared,
        service_on(request.param, tmp_path_factory.mktemp("spoilt"), "tests.spoiling", **SPOILT_HEAP) as spoilt,
    ):
        yield own, shared, spoilt


@pytest.mark.parametrize(("num_qubits", "kind", "precision"), SHAPES)
def test_answers_do_not_depend_on_what_memory_held(services, num_qubits, kind, precision):
    own, shared, spoilt = services
    differing = []
    for turn, (name, case) in enumerate(cases_of(num_qubits, kind, precision).items()):
        shared.headers["Authorization"] = f"Bearer {KEYS[1]}"
        leave_a_state(shared, turn, max(num_qubits, SMALLEST_BUFFER_QUBITS), precision)
        for api in services:
            api.headers["Authorization"] = f"Bearer {KEYS[0]}"
        if not case(own) == case(shared) == case(spoilt):
            differing.append(name)
    assert differing == []
