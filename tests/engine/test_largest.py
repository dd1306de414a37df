"""States too large for the reference, with no zeros, checked against sums over paths at chosen indices."""

import numpy as np
import pytest

from ketserve.operators import Observable
from ketserve.sizing import job_bytes, max_qubits
from ketserve_kernels import Register, open_backend, run_stateless
from tests.engine.conftest import backend_named
from tests.engine.engine import Engine, gate, operators_of, scramble
from tests.random_circuits import as_pairs, random_unitary


def check_dense_state(engine, num_qubits):
    rng, top = np.random.default_rng(num_qubits), num_qubits - 1
    singles = [random_unitary(rng, 1) for _ in range(num_qubits)]
    targets, wide = [top, 0, top - 2, 11], random_unitary(rng, 4)
    diagonal_qubits, diagonal = [top - 1, 3, top], np.exp(1j * rng.normal(size=8))
    inputs, outputs, modulus = [top, 1, top - 3], [top - 1, 2, 7, 9], 13
    product = [gate("unitary", qubit, matrix=as_pairs(matrix)) for qubit, matrix in enumerate(singles)]
    entangling = [
        *(gate("cx", qubit, qubit + 1) for qubit in range(top)),
        gate("unitary", *targets, matrix=as_pairs(wide)),
        gate("diagonal", *diagonal_qubits, values=as_pairs(diagonal)),
        {"op": "pow_mod", "base": 2, "modulus": modulus, "inputs": inputs, "outputs": outputs},
        gate("cp", top, 0, params=[0.7]),
    ]

    def read(index, qubits):
        return sum((index >> qubit & 1) << place for place, qubit in enumerate(qubits))

    def spread(value, qubits):
        return sum((value >> place & 1) << qubit for place, qubit in enumerate(qubits))

    def after_chain(index):
        return np.prod([matrix[(index ^ index << 1) >> qubit & 1, 0] for qubit, matrix in enumerate(singles)])

    def amplitude(index):
        phase = np.exp(0.7j * (index >> top & index & 1))
        index ^= spread(pow(2, read(index, inputs), modulus), outputs)
        rest, row = index & ~spread(15, targets), wide[read(index, targets)]
        paths = sum(entry * after_chain(rest | spread(column, targets)) for column, entry in enumerate(row))
        return phase * diagonal[read(index, diagonal_qubits)] * paths

    with engine.after(num_qubits, product, entangling) as register:
        indices = np.concatenate([register.sample(100, rng), rng.integers(1 << num_qubits, size=100)])
        expected = np.array([amplitude(index) for index in indices.tolist()])
        assert np.linalg.norm(register.amplitudes(indices) / expected - 1) < 100 * engine.tolerance

    undo = [op | {"inverse": True} for op in reversed(entangling)]
    with engine.after(num_qubits, product, entangling, undo) as register:
        chances = [abs(matrix[:, 0]) ** 2 for matrix in singles]
        np.testing.assert_allclose(
            register.probabilities([0, top]), np.kron(chances[top], chances[0]), rtol=0, atol=engine.tolerance
        )
        x_top_z_below = Observable(np.array([1 << top]), np.array([1 << top - 1]), np.ones(1, complex))
        expected = 2 * (singles[top][0, 0].conj() * singles[top][1, 0]).real * (chances[top - 1] @ [1, -1])
        assert abs(register.expectation(x_top_z_below) - expected) < engine.tolerance
        samples = register.sample(40_000, rng)
        for qubit in range(num_qubits):
            assert abs((samples >> qubit & 1).mean() - chances[qubit][1]) < 0.015  # Six standard deviations.


def test_many_tiles_on_the_cpu(precision):
    check_dense_state(Engine(backend_named("cpu"), precision), 23)


@pytest.mark.gpu
def test_all_that_the_gpu_holds(precision):
    backend = open_backend("cuda")
    check_dense_state(Engine(backend, precision), max_qubits(backend.free_bytes(), precision))


@pytest.mark.gpu
def test_the_sizing_function_covers_real_peak_memory(precision):
    backend, rng, lowest = open_backend("cuda"), np.random.default_rng(0), []
    before = backend.driver.free_bytes() - backend.driver._pool.free_bytes()
    ops = [gate("h", qubit) for qubit in range(26)]
    ops.append(gate("diagonal", *range(22), values=[1] * (1 << 22)))

    def look():
        lowest.append(backend.driver.free_bytes() - backend.driver._pool.free_bytes())

    with Register(backend, 26, precision, look) as register:
        register.apply(operators_of(26, ops))
        assert register.probabilities(range(26)).sum() == pytest.approx(1, abs=1e-5)
        register.amplitudes(rng.integers(1 << 26, size=1 << 23))
        register.sample(10_000_000, rng)
        look()
    assert before - min(lowest) <= job_bytes(26, precision)


def check_noisy_ghz_state(engine, num_qubits):
    """Damping on the top qubit, then a measurement of it and a correction, leave three known diagonal entries."""
    top, ones = num_qubits - 1, (1 << num_qubits) - 1
    ops = [gate("h", 0), *(gate("cx", qubit, qubit + 1) for qubit in range(top))]
    ops += [gate("amplitude_damp", top, params=[0.36]), gate("dephase", 0, top, params=[0.15])]
    corners = {"type": "density_matrix", "indices": [[0, 0], [ones, ones], [ones >> 1, ones >> 1], [0, ones]]}
    parity = {"type": "variance", "observable": [{"pauli": " ".join(f"X{qubit}" for qubit in range(num_qubits))}]}
    outputs = {"corners": corners, "purity": {"type": "purity"}, "parity": parity}
    found = engine.run(num_qubits, ops, outputs, method="density_matrix", spare_bytes=0)
    engine.assert_close(found["corners"], [0.5, 0.32, 0.18, 0.32])
    engine.assert_close(found["purity"], 0.5**2 + 3 * 0.32**2 + 0.18**2)
    engine.assert_close(found["parity"], 1 - 0.64**2)

    ops += [gate("measure", top, clbits=[0]), gate("x", 0, when={"clbits": [0], "equals": 1}), gate("z", top)]
    outputs = {"chances": {"type": "probabilities", "indices": [0, ones - 1, ones >> 1]}}
    found = engine.run(num_qubits, ops, outputs, method="density_matrix", spare_bytes=0)
    engine.assert_close(found["chances"], [0.5, 0.32, 0.18])


def test_a_large_density_matrix_on_the_cpu(precision):
    check_noisy_ghz_state(Engine(backend_named("cpu"), precision), 11)


@pytest.mark.gpu
def test_the_largest_density_matrix_on_the_gpu(precision):
    backend = backend_named("gpu")
    check_noisy_ghz_state(Engine(backend, precision), max_qubits(backend.free_bytes(), precision) // 2)


def assert_within_sizing(num_qubits, precision, ops, outputs, **fields):
    backend, lowest = open_backend("cuda"), []
    before = backend.driver.free_bytes() - backend.driver._pool.free_bytes()
    job = Engine(backend, precision).check(num_qubits, ops, outputs, method="statevector", **fields)

    def look():
        lowest.append(backend.driver.free_bytes() - backend.driver._pool.free_bytes())

    run_stateless(backend, job, 0, lambda *_: look(), stop=look)
    assert before - min(lowest) <= job_bytes(num_qubits, precision, job.num_states)


@pytest.mark.gpu
@pytest.mark.parametrize("num_qubits", [2, 18, 21])
def test_the_sizing_function_covers_batches_of_branches(num_qubits):
    rng, ops = np.random.default_rng(0), []
    for clbit in range(24 - num_qubits):
        ops += [*scramble(rng, num_qubits), gate("measure", 0, clbits=[clbit])]
        ops.append(gate("h", 1, when={"clbits": [clbit], "equals": 1}))
    outputs = {"total": {"type": "total_probability"}, "counts": {"type": "counts", "shots": 1 << 21}}
    assert_within_sizing(num_qubits, "double", ops, outputs)


@pytest.mark.gpu
@pytest.mark.parametrize(("num_qubits", "rows"), [(16, 256), (22, 8), (25, 2)])
def test_the_sizing_function_covers_sweeps_gradients_and_trajectories(num_qubits, rows):
    ops, terms = scramble(np.random.default_rng(0), num_qubits), [{"pauli": "X0 Z1"}]
    outputs = {"variance": {"type": "variance", "observable": terms}, "counts": {"type": "counts", "shots": 500}}
    swept, sweep = [*ops, gate("rx", 0, params=["a"])], {"a": [*range(rows)]}
    assert_within_sizing(num_qubits, "double", swept, outputs, sweep=sweep)
    assert_within_sizing(num_qubits, "double", swept, {"g": {"type": "gradient", "observable": terms}}, sweep=sweep)
    noise = [{"after": ["cry"], "op": "depolarize", "params": [0.02]}]
    assert_within_sizing(num_qubits, "double", ops, outputs, noise=noise, trajectories=500)


def check_gradient(engine, num_qubits):
    """After a chain of cx, Z on the top qubit is the parity of all the qubits before it, and X on it is unchanged."""
    angles, top = np.random.default_rng(0).uniform(0.1, 0.5, num_qubits), num_qubits - 1
    ops = [gate("ry", qubit, params=[f"t[{qubit}]"]) for qubit in range(num_qubits)]
    ops += [gate("cx", qubit, qubit + 1) for qubit in range(top)]
    values = {f"t[{qubit}]": angle for qubit, angle in enumerate(angles.tolist())}
    outputs = {"g": {"type": "gradient", "observable": [{"pauli": f"Z{top}"}, {"pauli": f"X{top}"}]}}
    expected = -np.tan(angles) * np.cos(angles).prod()
    expected[top] += np.cos(angles[top])
    engine.assert_close(engine.run(num_qubits, ops, outputs, parameters=values)["g"], expected)


def test_a_large_gradient_on_the_cpu(precision):
    check_gradient(Engine(backend_named("cpu"), precision), 22)


@pytest.mark.gpu
def test_the_largest_gradient_on_the_gpu(precision):
    backend = backend_named("gpu")
    check_gradient(Engine(backend, precision), max_qubits(backend.free_bytes(), precision) - 1)
