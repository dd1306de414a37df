"""The results of sweeps, gradients and trajectories, through the whole service."""

import io
import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ketserve.jobs import check_job
from ketserve.results import Job
from ketserve.sizing import job_bytes
from ketserve_kernels import SimulationFailure
from ketserve_kernels.runs.values import Estimate, Stack
from ketserve_store.records import RESULTS_BLOB, array_blob, stderr_blob
from ketserve_worker.encoding import ResultWriter
from tests.client.helpers import refusal
from tests.service.qureg_support import assert_close, gate
from tests.service.support import (
    assert_problem,
    complete,
    download,
    gate_on_each,
    on_z,
    read,
    rotation_job,
    submit,
    traced_peak_bytes,
)

Z_AND_X = [[{"pauli": "Z0"}], [{"pauli": "X0"}]]
TURNS = [gate("ry", 0, params=["a"]), gate("ry", 0, params=["θ[1]"])]
NOISY = {"noise": [{"after": ["ry"], "op": "bit_flip", "params": [0.25]}], "method": "statevector", "trajectories": 900}


def results_of(api, job):
    done = complete(api, job)
    Job.model_validate(done)
    return done["results"]


def grid_job(first, second, ops=TURNS, **outputs):
    sweep = [{"a": list(first)}, {"θ[1]": list(second)}]
    return {"circuit": {"num_qubits": 1, "ops": ops}, "sweep": sweep, "outputs": outputs}


def test_values_are_nested_by_grid_then_record_then_observable(live_api):
    outputs = {
        "both": {"type": "expectation", "observables": Z_AND_X},
        "complex": on_z(complex=True),
        "p": {"type": "probabilities"},
    }
    record = {"op": "record", "outputs": list(outputs)}
    first, second = [0.1, 0.2, 0.3, 0.4], [1, 2, 3]
    found = results_of(live_api, grid_job(first, second, [TURNS[0], record, TURNS[1], record], **outputs, end=on_z()))

    angles = np.array([[[a, a + b] for b in second] for a in first])
    expected = {
        "both": np.stack([np.cos(angles), np.sin(angles)], -1),
        "complex": np.cos(angles) + 0j,
        "p": np.stack([np.cos(angles / 2), np.sin(angles / 2)], -1) ** 2,
        "end": np.cos(angles[..., 1]),
    }
    for name, values in expected.items():
        array, inline = download(live_api, found[name]), np.array(found[name]["value"])
        assert (array.shape, array.dtype) == (values.shape, values.dtype) and "stderr" not in found[name]
        assert_close(array, values)
        np.testing.assert_array_equal(inline @ [1, 1j] if name == "complex" else inline, array)


def test_bitstrings_are_nested_too(live_api):
    outputs = {"c": {"type": "counts", "shots": 2}, "s": {"type": "samples", "shots": 2}, "m": {"type": "most_likely"}}
    found = results_of(live_api, grid_job([0, math.pi], [0, math.pi, 0], **outputs))

    bits = ["010", "101"]
    assert found["c"] == {"value": [[{bit: 2} for bit in row] for row in bits]}
    assert found["m"] == {"value": [[{bit: pytest.approx(1)} for bit in row] for row in bits]}
    assert found["s"]["value"] == [[[bit, bit] for bit in row] for row in bits]
    assert download(live_api, found["s"]).tolist() == [[[[int(bit)]] * 2 for bit in row] for row in bits]


def test_one_point_and_no_records_keep_their_axes(live_api):
    never = {"op": "repeat", "count": 0, "ops": [{"op": "record", "outputs": ["never"]}]}
    found = results_of(live_api, grid_job([0], [0], [*TURNS, never], z=on_z(), c={"type": "counts"}, never=on_z()))
    assert [result["value"] for result in found.values()] == [[[1]], [[{"0": 1024}]], [[[]]]]


def test_a_gradient_is_an_object_in_json_and_an_axis_in_npy(live_api):
    job = {"circuit": {"num_qubits": 1, "ops": [*TURNS, TURNS[0]]}, "parameters": {"a": 0.25, "θ[1]": 0.5}}
    result = results_of(live_api, job | {"outputs": {"g": on_z("gradient", wrt=["θ[1]", "a"])}})["g"]

    assert result["value"] == pytest.approx({"θ[1]": -math.sin(1), "a": -2 * math.sin(1)})
    assert result["parameters"] == list(result["value"]) == ["θ[1]", "a"]
    assert download(live_api, result).tolist() == list(result["value"].values())


def test_gradients_are_nested_by_point_and_observable(live_api):
    angles, gradient = np.array([0.1, 0.2, 0.3]), {"type": "gradient", "observables": Z_AND_X}
    result = results_of(live_api, rotation_job(sweep={"t": angles.tolist()}, outputs={"g": gradient}))["g"]

    array = download(live_api, result)
    assert_close(array, np.stack([-np.sin(angles), np.cos(angles)], -1)[..., np.newaxis])
    assert result["value"] == [[{"t": slope} for (slope,) in point] for point in array.tolist()]


def test_a_long_sweep_is_only_offered_for_download(live_api):
    axis = np.linspace(0, 3, 257).tolist()
    found = results_of(live_api, grid_job(axis, axis, z=on_z(), g=on_z("gradient", wrt=["a"])))

    assert found["z"]["value"] is None and found["g"]["value"] is None
    assert_close(download(live_api, found["z"]), np.cos(np.add.outer(axis, axis)))
    assert_close(download(live_api, found["g"])[..., 0], -np.sin(np.add.outer(axis, axis)))


def test_estimates_carry_their_standard_errors(live_api):
    outputs = {"z": on_z(), "complex": on_z(complex=True), "p ?": {"type": "probabilities"}, "c": {"type": "counts"}}
    job = complete(live_api, rotation_job(parameters={"t": 0}, outputs=outputs, seed=1, **NOISY))
    z, complex_z, chances, counts = job["results"].values()

    assert (job["backend"]["trajectories"], job["warnings"]) == (900, [])
    assert z.keys() == complex_z.keys() == {"value", "stderr"} and counts.keys() == {"value"}
    assert z["stderr"] == pytest.approx(math.sqrt(0.75 / 900), rel=0.2) and abs(z["value"] - 0.5) < 5 * z["stderr"]
    assert complex_z["stderr"] == pytest.approx(z["stderr"])
    errors = download(live_api, chances | {"url": chances["stderr_url"]})
    assert chances["stderr"] == errors.tolist() == pytest.approx([z["stderr"] / 2] * 2)


def test_estimates_under_a_sweep(live_api):
    angles = [0, 1, 3]
    result = results_of(live_api, rotation_job(sweep={"t": angles}, outputs={"z": on_z()}, seed=1, **NOISY))["z"]

    errors = download(live_api, result | {"url": result["stderr_url"]})
    assert errors.tolist() == result["stderr"]
    assert (abs(download(live_api, result) - 0.5 * np.cos(angles)) < 5 * errors).all()


def test_an_exact_array_has_no_standard_errors(live_api):
    job = complete(live_api, rotation_job(sweep={"t": [0]}, outputs={"z": on_z()}, noise=NOISY["noise"]))
    assert job["backend"]["trajectories"] is None and job["results"]["z"]["value"] == pytest.approx([0.5])
    assert_problem(live_api.get(f"{job['results']['z']['url']}/stderr"), 404, "result_not_found")


def test_warnings_are_known_at_submission(api, scripted):
    job = api.post("/v1/jobs", json={"circuit": gate_on_each("h", [0], 1), "noise": NOISY["noise"]}).json()
    (warning,) = job["warnings"]
    assert "noise[0]" in warning and api.get("/v1/jobs").json()["items"][0]["warnings"] == [warning]


def test_a_gradient_is_sized_as_two_states(api, scripted):
    def job(num_qubits, kind):
        return rotation_job(num_qubits, parameters={"t": 1}, outputs={"out": on_z(kind)})

    detail = assert_problem(api.post("/v1/jobs", json=job(25, "gradient")), 422, "too_many_qubits")
    assert f"{job_bytes(26, 'double'):,} bytes" in detail and "holds 24 qubits in double precision, or 25" in detail

    submit(api, job(24, "gradient"))
    assert api.get("/v1/info").json()["workers"][0]["free_bytes"] == (1 << 30) - job_bytes(25, "double")
    assert submit(api, job(25, "expectation"))


@pytest.mark.parametrize("num_qubits", [14, 17])
def test_a_density_matrix_that_fits_no_worker_is_refused_with_the_way_to_vectors(api, scripted, num_qubits):
    def refused(output, **fields):
        job = {"circuit": gate_on_each("h", range(num_qubits), num_qubits), "outputs": {"out": output}, **fields}
        return job, assert_problem(api.post("/v1/jobs", json=job), 422, "too_many_qubits")

    noise = [{"after": ["h"], "op": "depolarize", "params": [0.01]}]
    job, detail = refused(on_z(), noise=noise)
    assert 'set "method": "statevector", and "trajectories"' in detail
    assert submit(api, job | {"method": "statevector", "trajectories": 1000})
    assert "do without purity" in refused({"type": "purity"}, noise=noise)[1]
    assert refused({"type": "counts"}, noise=noise, method="density_matrix")[1].endswith('"method": "statevector".')

    job["circuit"]["ops"].append({"op": "matrix", "qubits": [0], "matrix": [[1, 0], [0, 1]], "side": "left"})
    assert "statevector" not in assert_problem(api.post("/v1/jobs", json=job), 422, "too_many_qubits")


@pytest.mark.parametrize("short_axes", [0, 20])
@pytest.mark.parametrize(
    "output",
    [
        {"type": "counts", "shots": 1},
        {"type": "samples", "shots": 1},
        {"type": "most_likely"},
        {"type": "probabilities", "indices": [0]},
        {"type": "density_matrix"},
        on_z(),
        on_z("gradient"),
    ],
    ids=lambda output: output["type"],
)
def test_results_are_no_larger_than_admission_estimates(live_api, output, short_axes):
    sweep = [{"t": np.linspace(1, 2, 500).tolist()}, *({f"θ{axis}": [0]} for axis in range(short_axes))]
    request = rotation_job(sweep=sweep, outputs={"out": output})
    result = complete(live_api, request)["results"]["out"]
    size = len(json.dumps(result["value"], separators=(",", ":"), ensure_ascii=False).encode())
    size += download(live_api, result).nbytes if "url" in result else 0
    assert "max_result_bytes" in refusal(request, max_result_bytes=size - 1).detail


def test_a_workers_memory_grows_with_a_sweep_only_by_its_results(api, stepped):
    def run(rows):
        job_id = submit(api, grid_job(range(rows), range(1000), z=on_z()))
        peak_bytes = traced_peak_bytes(stepped.step)
        assert_close(download(api, read(api, job_id)["results"]["z"])[-1], np.cos(rows - 1 + np.arange(1000)), 1e-9)
        return peak_bytes

    run(250)  # The first sweep loads kernels and takes buffers, which later ones reuse.
    assert run(1000) - run(250) < 1.25 * 8 * 750_000


def test_points_that_come_one_by_one_leave_no_objects_behind():
    writer = ResultWriter(check_job(grid_job(range(500), range(1000), z=on_z())))

    def write():
        for point in range(500_000):
            writer.add("z", float(point))
        writer.blobs("id")

    other_threads_bytes = 1 << 20  # Those of the shared API are traced too.
    assert traced_peak_bytes(write) < 8 * 500_000 + other_threads_bytes


def load(parts):
    return np.load(io.BytesIO(b"".join(parts)))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(1, 4), st.integers(1, 4), st.data())
def test_any_mixture_of_reports_fills_the_same_array(rows, columns, data):
    writer = ResultWriter(check_job(grid_job(range(rows), range(columns), p={"type": "probabilities"})))
    values, errors, done = np.arange(2.0 * rows * columns).reshape(-1, 2), np.zeros((rows * columns, 2)), 0
    while done < len(values):
        kind, count = data.draw(st.sampled_from(["stack", "estimate", "array"])), 1
        if kind == "stack":
            count = data.draw(st.integers(1, len(values) - done))
            writer.add("p", Stack(values[done : done + count]))
        elif kind == "estimate":
            errors[done] = values[done] + 1
            writer.add("p", Estimate(values[done], errors[done]))
        else:
            writer.add("p", values[done])
        done += count

    blobs = writer.blobs("id")
    result = json.loads(b"".join(blobs[RESULTS_BLOB]))["p"]
    assert result["value"] == load(blobs[array_blob("p")]).tolist() == values.reshape(rows, columns, 2).tolist()
    assert ("stderr" in result) == errors.any()
    if errors.any():
        assert result["stderr"] == load(blobs[stderr_blob("p")]).tolist() == errors.reshape(rows, columns, 2).tolist()


def test_the_standard_errors_of_a_long_array_are_only_offered_for_download():
    writer = ResultWriter(
        check_job({"circuit": gate_on_each("h", [0], 17), "outputs": {"p": {"type": "probabilities"}}})
    )
    writer.add("p", Estimate(np.zeros(1 << 17), np.ones(1 << 17)))
    blobs = writer.blobs("id")

    result = json.loads(b"".join(blobs[RESULTS_BLOB]))["p"]
    assert (result["value"], result["stderr"]) == (None, None) and load(blobs[stderr_blob("p")]).sum() == 1 << 17


@pytest.mark.parametrize("value", [Stack(np.array([0, math.inf])), Estimate(np.array(0.0), np.array(math.nan))])
def test_a_stack_or_an_error_that_is_not_finite_fails_the_job(value):
    with pytest.raises(SimulationFailure, match=r"outputs\.z"):
        ResultWriter(check_job(grid_job([0], [0, 1], z=on_z()))).add("z", value)
