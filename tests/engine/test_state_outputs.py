"""Outputs of one state, and of a pair."""

import numpy as np
import pytest

from ketserve.states import BlankState, CopiedState, StateShape
from ketserve_kernels import System, run_on_qureg
from ketserve_kernels.readouts import chances
from tests.engine.engine import assert_drawn_from, gate, reference_state, scramble
from tests.mixed_reference import reduced
from tests.random_circuits import as_pairs, random_density_matrix, random_observable, random_qubits, random_state
from tests.reference import image


def outputs_and_answers(rng, matrix):
    """One of every output that a mixed state has, with its value."""
    size, num_qubits = len(matrix), len(matrix).bit_length() - 1
    observable, qubits = random_observable(rng, num_qubits), random_qubits(rng, num_qubits, num_qubits)
    dense = np.array([image(column, observable) for column in np.eye(size, dtype=complex)]).T
    mean, diagonal = np.trace(dense @ matrix).real, matrix.diagonal().real
    pairs, skew = rng.integers(size, size=(5, 2)), [term | {"coeff": [0.0, 2.0]} for term in observable[-2:]]
    skewed = np.array([image(column, skew) for column in np.eye(size, dtype=complex)]).T
    cases = {
        "marginal": ({"type": "probabilities", "qubits": qubits}, reduced(matrix, qubits).diagonal().real),
        "chosen": ({"type": "probabilities", "indices": pairs[:, 0].tolist()}, diagonal[pairs[:, 0]]),
        "part": ({"type": "density_matrix", "qubits": qubits}, reduced(matrix, qubits)),
        "entries": ({"type": "density_matrix", "indices": pairs.tolist()}, matrix[*pairs.T]),
        "total": ({"type": "total_probability"}, 1),
        "purity": ({"type": "purity"}, np.trace(matrix @ matrix).real),
        "mean": ({"type": "expectation", "observable": observable}, mean),
        "skew": ({"type": "expectation", "observable": skew, "complex": True}, np.trace(skewed @ matrix)),
        "variance": ({"type": "variance", "observable": observable}, np.trace(dense @ dense @ matrix).real - mean**2),
        "likeliest": ({"type": "most_likely", "k": 2}, diagonal),
    }
    return {name: case[0] for name, case in cases.items()}, {name: case[1] for name, case in cases.items()}


def assert_answers(engine, found, answers):
    assert found.keys() == answers.keys()
    likeliest = found.pop("likeliest")
    engine.assert_close(likeliest.chances, np.sort(answers["likeliest"])[:-3:-1])
    engine.assert_close(likeliest.chances, answers["likeliest"][likeliest.indices])
    for name, value in found.items():
        engine.assert_close(value, answers[name], {"variance": 30, "mean": 5, "skew": 5}.get(name, 1))


@pytest.mark.parametrize("num_qubits", [1, 2, 3, 5, 7])
def test_every_output_of_a_vector_and_of_a_matrix(engine, num_qubits):
    rng = np.random.default_rng(num_qubits)
    vector, mixed = random_state(rng, num_qubits), random_density_matrix(rng, num_qubits)
    for state, matrix in ((vector, np.outer(vector, vector.conj())), (mixed, mixed)):
        outputs, answers = outputs_and_answers(rng, matrix)
        with engine.holding(state) as source:
            found = engine.run(num_qubits, [], outputs, {"q": source}, initial_state={"type": "qureg", "id": "q"})
        assert_answers(engine, found, answers)


def test_outputs_of_a_vector_of_several_tiles(engine, monkeypatch):
    monkeypatch.setattr(chances, "CHUNKS_A_PIECE", 3)
    rng = np.random.default_rng(0)
    ops, observable = scramble(rng, 17), random_observable(rng, 17)
    state, subsets = reference_state(17, ops), ([16], [3, 0, 9], [12, 1, 15, 7, 4, 2])
    outputs = {str(qubits): {"type": "density_matrix", "qubits": qubits} for qubits in subsets}
    outputs |= {str(k): {"type": "most_likely", "k": k} for k in (1, 20, 5000)}
    found = engine.run(17, ops, outputs | {"variance": {"type": "variance", "observable": observable}})

    for qubits in subsets:
        table = np.moveaxis(state.reshape((2,) * 17), [16 - qubit for qubit in qubits[::-1]], range(len(qubits)))
        table = table.reshape(1 << len(qubits), -1)
        engine.assert_close(found[str(qubits)], table @ table.conj().T)
    for k in (1, 20, 5000):
        indices, likeliest, _ = found[str(k)]
        assert len(set(indices.tolist())) == k
        engine.assert_close(likeliest, np.sort(abs(state) ** 2)[::-1][:k])
        engine.assert_close(likeliest, abs(state[indices]) ** 2)
    product = image(state, observable)
    engine.assert_close(found["variance"], np.vdot(product, product).real - np.vdot(state, product).real ** 2, 30)


def test_the_variance_of_an_eigenstate_ignores_a_large_mean(engine):
    observable = [{"coeff": 1000, "pauli": ""}, {"pauli": "X0 X1"}]
    outputs = {"v": {"type": "variance", "observable": observable}}
    assert 0 <= engine.run(2, [gate("h", 0), gate("cx", 0, 1)], outputs)["v"] < 1e-8


@pytest.mark.parametrize(("make", "num_qubits"), [(random_state, 1), (random_state, 14), (random_density_matrix, 7)])
def test_comparing_and_combining_in_different_layouts(engine, make, num_qubits, monkeypatch):
    monkeypatch.setattr("ketserve_kernels.register_pairs.COMPARED_ROW_BITS", 13)
    rng = np.random.default_rng(1)
    own, first, second = (make(rng, num_qubits) for _ in range(3))
    combine = {
        "op": "combine",
        "weight": [0, 0.5],
        "terms": [{"qureg": "b", "weight": -1}, {"qureg": "c", "weight": 2}],
    }
    combined = 0.5j * own - first + 2 * second
    outputs = {
        "product": {"type": "inner_product", "qureg": "b"},
        "distance": {"type": "distance", "qureg": "b"},
        "largest": {"type": "distance", "qureg": "b", "norm": "max"},
        "same": {"type": "distance", "qureg": "a"},
        "state": {"type": "amplitudes" if own.ndim == 1 else "density_matrix"},
    }
    with engine.holding(own, 1) as a, engine.holding(first, 2) as b, engine.holding(second, 3) as c:
        quregs, start = {"a": a, "b": b, "c": c}, {"type": "qureg", "id": "a"}
        assert engine.run(num_qubits, [], outputs, quregs, initial_state=start)["same"] == 0
        found = engine.run(num_qubits, [combine], outputs, quregs, initial_state=start)
    engine.assert_close(found["state"], combined)
    engine.assert_close(found["product"], np.vdot(first, combined))
    engine.assert_close(found["distance"], np.linalg.norm(combined - first))
    engine.assert_close(found["largest"], np.abs((combined - first).view(float)).max())


@pytest.mark.parametrize("num_qubits", [1, 6])
def test_fidelity_of_every_pair_of_kinds(engine, num_qubits):
    rng = np.random.default_rng(2)
    own, other, matrix = (
        random_state(rng, num_qubits),
        random_state(rng, num_qubits),
        random_density_matrix(rng, num_qubits),
    )
    given = {"type": "amplitudes", "values": as_pairs(own)}
    with engine.holding(other) as vector, engine.holding(matrix) as mixed:
        quregs = {"vector": vector, "mixed": mixed}
        outputs = {name: {"type": "fidelity", "qureg": name} for name in quregs}
        found = engine.run(num_qubits, [], outputs, quregs, initial_state=given)
        engine.assert_close(found["vector"], abs(np.vdot(other, own)) ** 2)
        engine.assert_close(found["mixed"], np.vdot(own, matrix @ own).real)
        del outputs["mixed"]
        found = engine.run(num_qubits, [], outputs, quregs, initial_state={"type": "qureg", "id": "mixed"})
        engine.assert_close(found["vector"], np.vdot(other, matrix @ other).real)


def test_copies_across_kind_and_precision(engine):
    vector = random_state(np.random.default_rng(3), 7)
    with engine.holding(vector) as source:
        for kind, expected in (("statevector", vector), ("density_matrix", np.outer(vector, vector.conj()))):
            for precision in ("single", "double"):
                with System(engine.backend, StateShape(7, kind, precision)) as copy:
                    copy.prepare(CopiedState("source"), {"source": source})
                    error = np.linalg.norm(copy.read(0, expected.size, row_major=True) - expected.ravel())
                    assert error < (3e-6 if precision == "single" else engine.tolerance)


def test_reading_and_writing_in_pieces_and_in_either_order(engine):
    matrix = random_density_matrix(np.random.default_rng(4), 7)
    with engine.holding(matrix) as system:
        engine.assert_close(system.read(77, 3000), matrix.T.ravel()[77:3077])
        system.prepare(BlankState())
        for start in range(0, matrix.size, 5000):
            system.write(start, matrix.T.ravel()[start : start + 5000])
        engine.assert_close(system.read(1, matrix.size - 1, row_major=True), matrix.ravel()[1:])


@pytest.mark.parametrize("num_qubits", [3, 15])
def test_a_seed_gives_the_same_shots_from_a_qureg_in_any_layout(engine, num_qubits):
    state, drawn = random_state(np.random.default_rng(5), num_qubits), []
    for layout in (1, 2):
        with engine.holding(state, layout) as system:
            job = engine.check(num_qubits, [], {"s": {"type": "samples", "shots": 20_000}}, {"q": system}, qureg="q")
            run_on_qureg(system, job, 7, lambda _, value: drawn.append(value.words[:, 0]))
    assert np.array_equal(*drawn)
    assert_drawn_from(drawn[0], abs(state) ** 2)
