"""Quregs as a caller uses them, on a real worker."""

import io
import re

import numpy as np
import pytest

from tests.reference import simulate
from tests.service.qureg_support import (
    CSV,
    NPY,
    as_pairs,
    assert_close,
    combine,
    copy_of,
    create,
    describe,
    gate,
    get,
    job_on,
    npy_bytes,
    put,
    random_state,
    state_of,
    upload,
)
from tests.service.support import ROOT, assert_problem, complete, download, finished, long_job, start_running, submit

BELL_OPS = [gate("h", 0), gate("cx", 0, 1)]
AMPLITUDES = {"a": {"type": "amplitudes"}}


@pytest.fixture
def api(tidy_api):
    return tidy_api


def test_a_qureg_is_created_listed_and_freed(api):
    response = api.post("/v1/quregs", json={"num_qubits": 9, "kind": "density_matrix", "precision": "single"})
    first, second = response.json(), create(api, ttl_s=90)
    assert (response.status_code, response.headers["location"]) == (201, f"/v1/quregs/{first['id']}")
    assert first == describe(api, first["id"]) and first["expires_at"] > first["created_at"]
    assert [first[field] for field in ("version", "memory_bytes", "ttl_s", "pending_jobs")] == [0, 8 << 18, 86_400, 0]

    page = api.get("/v1/quregs?limit=1").json()
    assert [(qureg["id"], qureg["ttl_s"]) for qureg in page["items"]] == [(second, 90)]
    assert api.get(f"/v1/quregs?cursor={page['next']}").json() == {"items": [first], "next": None}

    assert api.delete(f"/v1/quregs/{second}").status_code == 204
    assert_problem(api.get(f"/v1/quregs/{second}"), 404, "qureg_not_found")
    assert_problem(api.post("/v1/jobs", json=job_on(second, gate("x", 0))), 404, "qureg_not_found")


def test_only_changes_count_as_versions(api):
    qureg = create(api)
    changed = complete(api, job_on(qureg, *BELL_OPS))
    looked = complete(api, job_on(qureg, outputs=AMPLITUDES | {"c": {"type": "counts"}}))
    assert (changed["qureg"], changed["qureg_version"], changed["clbits"], changed["results"]) == (qureg, 1, None, {})
    assert looked["qureg_version"] == 1 and looked["results"]["c"]["value"].keys() == {"00", "11"}
    assert_close(download(api, looked["results"]["a"]), simulate(2, BELL_OPS))

    assert get(api, qureg).headers["qureg-version"] == "1"
    assert put(api, qureg, npy_bytes(np.ones(4))).headers["qureg-version"] == "2"
    assert describe(api, qureg)["version"] == 2


def test_a_measurement_collapses_the_qureg(api):
    qureg = create(api)
    clbits = complete(api, job_on(qureg, *BELL_OPS, gate("measure", 0, clbits=[1])))["clbits"]
    assert_close(state_of(api, qureg), {"00": [1, 0, 0, 0], "10": [0, 0, 0, 1]}[clbits])


def test_a_job_that_could_have_changed_the_state_counts_as_a_version(api):
    qureg, unmet = create(api), {"clbits": [0], "equals": 1}
    assert complete(api, job_on(qureg, gate("measure", 0), gate("x", 1, when=unmet)))["qureg_version"] == 1
    assert complete(api, job_on(qureg, gate("barrier", 0, 1), outputs=AMPLITUDES))["qureg_version"] == 1


def test_an_impossible_collapse_leaves_the_qureg_as_it_was(api):
    qureg = create(api)
    complete(api, job_on(qureg, *BELL_OPS))
    failed = finished(api, submit(api, job_on(qureg, gate("x", 0), gate("collapse", 0, 1, outcomes=[0, 0]))))

    assert (failed["error"]["code"], failed["qureg_version"]) == ("impossible_outcome", None)
    assert_close(state_of(api, qureg), simulate(2, BELL_OPS))
    assert describe(api, qureg)["version"] == 1


@pytest.mark.parametrize("ending", ["cancelled", "failed"])
def test_a_job_that_is_stopped_halfway_has_no_effect(api, ending):
    qureg, ops = create(api, 20), [gate("h", 3), gate("cx", 3, 19), gate("t", 19)]
    complete(api, job_on(qureg, *ops[:2], num_qubits=20))
    stopped = start_running(api, long_job(20, qureg=qureg, **({"timeout_s": 0.5} if ending == "failed" else {})))
    following = submit(api, job_on(qureg, ops[2], num_qubits=20))
    if ending == "cancelled":
        api.get(f"/v1/jobs/{stopped}?wait=0.5")
        api.post(f"/v1/jobs/{stopped}/cancel")

    assert_close(state_of(api, qureg), simulate(20, ops))
    assert (finished(api, stopped)["status"], finished(api, following)["qureg_version"]) == (ending, 2)


def test_copies_comparisons_and_stateless_readers(api):
    vector = random_state(4)
    source = create(api, initial_state={"type": "amplitudes", "values": as_pairs(vector)})
    projector = create(api, kind="density_matrix", precision="single", initial_state=copy_of(source))
    circuit = {"num_qubits": 2, "ops": BELL_OPS}
    outputs = AMPLITUDES | {"overlap": {"type": "inner_product", "qureg": source}}
    reader = complete(api, {"circuit": circuit, "initial_state": copy_of(source), "outputs": outputs})

    expected = simulate(2, BELL_OPS, vector)
    assert_close(download(api, reader["results"]["a"]), expected)
    assert_close(complex(*reader["results"]["overlap"]["value"]), np.vdot(vector, expected))
    assert (reader["qureg"], describe(api, source)["version"], describe(api, projector)["version"]) == (None, 0, 0)
    assert_close(state_of(api, projector), np.outer(vector, vector.conj()), 1e-6)
    assert complete(api, job_on(projector, gate("x", 0)))["backend"]["method"] == "density_matrix"


def test_bodies_large_enough_for_a_process_of_their_own_can_name_quregs(api):
    first, second = random_state(1 << 16), random_state(1 << 16, seed=1)
    qureg = create(api, 16, near=create(api), initial_state={"type": "amplitudes", "values": as_pairs(first)})
    assert_close(state_of(api, qureg), first)
    complete(api, job_on(qureg, initial_state={"type": "amplitudes", "values": as_pairs(second)}))
    assert_close(state_of(api, qureg), second)


def test_mismatched_quregs_are_refused(api):
    small, large = create(api), create(api, 3)
    for request in (job_on(small, combine(1, large, 1)), job_on(small, initial_state=copy_of(large))):
        assert api.post("/v1/jobs", json=request).status_code == 422
    assert api.post("/v1/quregs", json={"num_qubits": 2, "initial_state": copy_of(large)}).status_code == 422
    assert "max_ttl_s" in assert_problem(
        api.post("/v1/quregs", json={"num_qubits": 1, "ttl_s": 1e7}), 422, "limit_exceeded"
    )
    assert describe(api, small)["version"] == 0


@pytest.mark.parametrize(("precision", "dtype"), [("double", np.complex128), ("single", np.complex64)])
def test_a_state_of_many_pieces_goes_up_and_comes_down(api, precision, dtype):
    qureg, state = create(api, 22, precision=precision), random_state(1 << 22)
    upload(api, qureg, state)
    assert np.array_equal(state_of(api, qureg), state.astype(dtype))

    complete(api, job_on(qureg, gate("swap", 0, 21), num_qubits=22))
    swapped = state_of(api, qureg)
    assert swapped.dtype == dtype and np.array_equal(swapped, state.astype(dtype).reshape(2, -1, 2).T.ravel())


@pytest.mark.parametrize("form", ["C", "Fortran", "flat", "text"])
def test_a_density_matrix_is_row_and_column_in_npy_and_column_major_when_flat(api, form):
    qureg, matrix = create(api, 3, kind="density_matrix"), random_state((8, 8))
    flat = matrix.ravel("F")
    if form == "text":
        assert put(api, qureg, "".join(f"{z.real}, {z.imag}\n" for z in flat), CSV).status_code == 204
    else:
        upload(api, qureg, {"C": matrix, "Fortran": np.asfortranarray(matrix), "flat": flat}[form])

    entries = complete(api, job_on(qureg, outputs={"m": {"type": "density_matrix"}}))["results"]["m"]
    assert_close(download(api, entries), matrix)
    assert (downloaded := state_of(api, qureg)).flags.c_contiguous and np.array_equal(downloaded, matrix)
    assert np.loadtxt(io.StringIO(get(api, qureg, CSV).text), delimiter=",").tolist() == as_pairs(flat)


def test_a_refused_upload_leaves_the_qureg_as_it_was(api):
    qureg, whole = create(api), npy_bytes(np.ones(4))
    assert_problem(put(api, qureg, whole[:-3]), 422, "wrong_size")
    assert_problem(put(api, qureg, iter([whole[:-3]])), 422, "wrong_size")
    assert_problem(put(api, qureg, "1, 0\n0, x\n", CSV), 422, "invalid_state")
    assert_problem(put(api, qureg, whole, "application/json"), 415, "unsupported_media_type")
    assert_problem(put(api, qureg, whole, if_version=1), 409, "version_conflict")
    assert (state_of(api, qureg).tolist(), describe(api, qureg)["version"]) == ([1, 0, 0, 0], 0)


@pytest.mark.parametrize(
    ("accept", "expected"),
    [
        ("*/*", NPY),
        ("text/*", CSV),
        ("text/csv, */*", CSV),
        ("Text/CSV;q=0.2, application/*;q=0.5", NPY),
        ("application/octet-stream;q=0, */*", CSV),
        ("application/json", "application/problem+json"),
    ],
)
def test_accept_chooses_the_form(api, accept, expected):
    response = get(api, create(api), accept)
    assert response.headers["content-type"].partition(";")[0] == expected
    assert response.status_code == (200 if expected in (NPY, CSV) else 406)


def test_the_example_quregs_are_created(api):
    for example in api.get("/openapi.json").json()["components"]["schemas"]["QuregRequest"]["examples"]:
        assert describe(api, create(api, **example))["num_qubits"] == example["num_qubits"]


def test_the_manuals_example(api):
    example = (ROOT / "docs/quregs.md").read_text("utf-8").split("```")[1].removeprefix("python")
    exec(re.sub(r"api = httpx.*", "", example), names := {"api": api})
    assert_close(names["state"], np.eye(4)[3 * int(names["clbits"])])
