"""Outputs, through the API, Redis, RQ and a real worker."""

import json
import math
from collections import Counter

import numpy as np
import pytest

from ketserve.jobs import check_job
from ketserve.results import Job
from ketserve_kernels import SimulationFailure
from ketserve_worker.bitstrings import counts_json, read_bits, samples_json
from ketserve_worker.encoding import ResultWriter
from tests.service.support import BELL, QASM_HEADER, complete, download, gate_on_each


def results(api, circuit, precision="double", seed=None, **outputs):
    return complete(api, {"circuit": circuit, "outputs": outputs, "precision": precision, "seed": seed})["results"]


def test_a_post_that_waits_returns_the_whole_job(live_api):
    energy = {"type": "expectation", "observable": [{"coeff": 0.5, "pauli": "Z0 Z1"}]}
    request = {"circuit": BELL, "name": "bell", "outputs": {"p": {"type": "probabilities"}, "energy": energy}}
    response = live_api.post("/v1/jobs?wait=60", json=request)

    assert response.status_code == 200
    job = Job.model_validate_json(response.content)
    assert (job.status, job.progress, job.name, job.error, job.num_qubits) == ("completed", 1, "bell", None, 2)
    assert (job.backend.device, job.backend.precision, job.backend.method) == ("cpu", "double", "statevector")
    assert job.created_at <= job.started_at <= job.finished_at < job.expires_at
    assert job.timings.queue_s > 0 and job.timings.run_s > 0
    assert 0 <= job.seed < 2**53
    assert job.results["p"].value == pytest.approx([0.5, 0, 0, 0.5])
    assert response.json()["results"]["energy"] == {"value": pytest.approx(0.5)}


@pytest.mark.parametrize(("precision", "dtype"), [("single", "complex64"), ("double", "complex128")])
def test_numbers_are_the_same_in_json_and_npy(live_api, precision, dtype):
    circuit = {"num_qubits": 2, "ops": [{"op": "rx", "qubits": [1], "params": [1]}]}
    cos, sin = math.cos(0.5), math.sin(0.5)
    found = results(
        live_api,
        circuit,
        precision,
        all={"type": "amplitudes"},
        some={"type": "amplitudes", "indices": [2, 0, 2]},
        chances={"type": "probabilities", "indices": [2, 1]},
        marginal={"type": "probabilities", "qubits": [1]},
        lowering={"type": "expectation", "complex": True, "observable": [{"coeff": [0, 2], "pauli": "Z1"}]},
    )

    expected = {
        "all": ([cos, 0, -1j * sin, 0], dtype),
        "some": ([-1j * sin, cos, -1j * sin], dtype),
        "chances": ([sin**2, 0], "float64"),
        "marginal": ([cos**2, sin**2], "float64"),
    }
    for name, (values, kind) in expected.items():
        array, inline = download(live_api, found[name]), np.array(found[name]["value"])
        assert array.dtype == kind
        np.testing.assert_allclose(array, values, atol=1e-6)
        np.testing.assert_array_equal(inline if inline.ndim == 1 else inline @ [1, 1j], array)
    assert found["lowering"] == {"value": pytest.approx([0, 2 * math.cos(1)], abs=1e-6)}


@pytest.mark.parametrize(("num_qubits", "is_inline"), [(16, True), (17, False)])
def test_only_arrays_of_over_65536_entries_leave_the_json(live_api, num_qubits, is_inline):
    result = results(live_api, gate_on_each("h", range(num_qubits), num_qubits), a={"type": "amplitudes"})["a"]

    assert (result["value"] is not None) == is_inline
    np.testing.assert_allclose(download(live_api, result), np.full(2**num_qubits, 2 ** (-num_qubits / 2)))


def test_outputs_with_equal_shots_describe_the_same_shots(live_api):
    found = results(
        live_api,
        gate_on_each("h", range(3), 4),
        counts={"type": "counts", "shots": 500},
        samples={"type": "samples", "shots": 500},
        swapped={"type": "samples", "shots": 500, "qubits": [2, 0]},
    )

    samples = found["samples"]["value"]
    assert Counter(samples) == found["counts"]["value"] and len(set(samples)) == 8
    assert found["swapped"]["value"] == [bits[3] + bits[1] for bits in samples]
    assert download(live_api, found["samples"]).tolist() == [[int(bit) for bit in bits[::-1]] for bits in samples]


def test_outputs_keep_their_order_and_share_shots_wherever_they_stand(live_api):
    few, many = ({"type": "samples", "shots": shots} for shots in (30, 40))
    found = results(live_api, gate_on_each("h", range(4), 4), a=many, b=few, c={"type": "probabilities"}, d=many)
    assert list(found) == ["a", "b", "c", "d"] and found["a"]["value"] == found["d"]["value"]


def test_many_shots(live_api):
    shots = 300_000
    circuit = gate_on_each("h", range(18), 18)
    found = results(live_api, circuit, c={"type": "counts", "shots": shots}, s={"type": "samples", "shots": shots})

    assert found["s"]["value"] is None
    states = download(live_api, found["s"]) @ (1 << np.arange(18))
    assert found["c"]["value"] == Counter(f"{state:018b}" for state in states.tolist())


def test_a_reported_seed_repeats_the_shots_and_its_neighbour_does_not(live_api):
    circuit, samples = gate_on_each("h", range(8), 8), {"type": "samples", "shots": 50}
    first = complete(live_api, {"circuit": circuit, "outputs": {"s": samples}})
    again = results(live_api, circuit, seed=first["seed"], other={"type": "counts", "shots": 7}, s=samples)
    neighbour = results(live_api, circuit, seed=first["seed"] + 1, s=samples)

    assert again["s"]["value"] == first["results"]["s"]["value"] != neighbour["s"]["value"]


def test_a_qasm_file_is_posted_as_it_is(live_api):
    source = QASM_HEADER + "qreg q[2]; creg a[1]; creg b[2]; x q[0]; measure q[0] -> b[1];"
    headers = {"Content-Type": "application/qasm; charset=utf-8"}
    job = live_api.post("/v1/jobs?wait=60&shots=77&seed=5", content=source, headers=headers).json()

    assert (job["seed"], job["registers"]) == (5, {"a": [0], "b": [1, 2]})
    assert job["results"] == {"counts": {"value": {"100": 77}}}


@pytest.mark.parametrize("name", ['a "b"; c=d', "ψ?#% +", "results", "0:manifest"])
def test_an_outputs_name_stays_text(live_api, name):
    result = results(live_api, BELL, **{name: {"type": "probabilities"}})[name]

    assert download(live_api, result) == pytest.approx([0.5, 0, 0, 0.5])
    disposition = live_api.get(result["url"]).headers["content-disposition"]
    assert disposition == f"attachment; filename*=UTF-8''{result['url'].rpartition('/')[2]}.npy"


@pytest.mark.parametrize("count", [0, 1024])
def test_the_fewest_and_most_outputs(live_api, count):
    outputs = {f"p{number}": {"type": "probabilities"} for number in range(count)}
    assert list(results(live_api, BELL, **outputs)) == list(outputs)


def test_a_body_large_enough_for_its_own_process(live_api):
    ops = [{"op": "x", "qubits": [0]}] * 50_001
    assert results(live_api, {"num_qubits": 1, "ops": ops}, c={"type": "counts"})["c"]["value"] == {"1": 1024}

    refused = live_api.post("/v1/jobs", json={"circuit": {"num_qubits": 1, "ops": [*ops, {"op": "nope"}]}})
    assert refused.status_code == 422 and "ops[50001]" in refused.json()["detail"]


@pytest.mark.parametrize("value", [math.inf, complex(0, math.nan), np.array([0.5, math.nan])])
def test_a_value_that_json_cannot_hold_fails_the_job(value):
    writer = ResultWriter(check_job({"circuit": BELL, "outputs": {"e": {"type": "amplitudes"}}}))
    with pytest.raises(SimulationFailure, match=r"outputs\.e"):
        writer.add("e", value)


@pytest.mark.parametrize("count", [3, 20_000])
@pytest.mark.parametrize("width", [1, 6, 10, 36, 63, 64, 100])
def test_bitstrings_agree_with_plain_formatting(width, count):
    rng = np.random.default_rng(1)
    shots = [int.from_bytes(rng.bytes(16)) % (1 << width) for _ in range(count)] + [1 << width - 1] * 1000 + [1] * 10
    words = np.array([[shot >> low & (1 << 64) - 1 for low in range(0, width, 64)] for shot in shots], np.uint64)
    expected = [f"{shot:0{width}b}" for shot in shots]

    assert json.loads(samples_json(read_bits(words.view(np.int64), width))) == expected
    assert json.loads(counts_json(words.view(np.int64), width)) == Counter(expected)
