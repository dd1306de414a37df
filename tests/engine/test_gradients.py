import numpy as np
import pytest

from ketserve_kernels.cuda import sums
from ketserve_kernels.sweeps import adjoint, light_cones, rows, sweep
from tests import formulas
from tests.engine.engine import gate, remembered, scramble
from tests.formulas import PARAMETRISED_OPS, points_of, with_formulas
from tests.random_circuits import as_pairs, random_observable, random_op, random_ops, random_state

VALUES = {"a": 0.9, "b": -1.4, "c": 0.3}
reference_gradient = remembered(formulas.gradient)


def gradient_of(engine, num_qubits, ops, terms, **fields):
    return np.array(engine.run(num_qubits, ops, {"g": {"type": "gradient", "observable": terms}}, **fields)["g"])


def assert_close(engine, found, expected):
    """Finite differences limit the comparison in double precision."""
    assert found.shape == np.shape(expected)
    assert np.abs(found - expected).max() < max(10 * engine.tolerance, 1e-9) * max(np.abs(expected).max(), 1)


@pytest.mark.parametrize("name", PARAMETRISED_OPS)
def test_every_op(engine, name):
    rng = np.random.default_rng(PARAMETRISED_OPS.index(name))
    uses = [random_op(rng, name, 6, max_width=4, num_controls=count % 3, inverse=count > 2) for count in range(6)]
    ops = scramble(rng, 6) + with_formulas(rng, uses, list(VALUES)) + scramble(rng, 6)
    terms = random_observable(rng, 6)
    expected = reference_gradient(6, ops, VALUES, terms)
    assert name == "u0" or np.abs(expected).max() > 1e-3
    assert_close(engine, gradient_of(engine, 6, ops, terms, parameters=VALUES), expected)


@pytest.mark.parametrize("num_qubits", [4, 9, 14])
def test_random_circuits(engine, num_qubits):
    rng = np.random.default_rng(num_qubits)
    ops = scramble(rng, num_qubits) + with_formulas(rng, random_ops(rng, num_qubits, 50), list(VALUES), share=0.5)
    terms = random_observable(rng, num_qubits)
    expected = reference_gradient(num_qubits, ops, VALUES, terms)
    assert_close(engine, gradient_of(engine, num_qubits, ops, terms, parameters=VALUES), expected)


@pytest.mark.parametrize("params", ["aab", "aaa", "abc"])
def test_turns_of_one_pair_that_merge_or_cancel(engine, params):
    rng = np.random.default_rng(3)
    pairs = [rng.permutation(7)[:2] for _ in range(12)]
    ops = scramble(rng, 7)
    for pair in pairs:
        uses = [gate(name, *pair, params=[param]) for name, param in zip(("rxx", "ryy", "rzz"), params, strict=True)]
        ops += [uses[place] for place in rng.integers(3, size=4)] + [gate("swap", *pair)] * (rng.random() < 0.3) + uses
    terms = random_observable(rng, 7)
    outputs = {"g": {"type": "gradient", "observable": terms}, "state": {"type": "amplitudes"}}
    found = engine.run(7, ops, outputs, parameters=VALUES)
    engine.assert_close(found["state"], formulas.simulate(7, formulas.bound(ops, VALUES)))
    assert_close(engine, found["g"], reference_gradient(7, ops, VALUES, terms))


def test_one_large_state_at_a_time(engine, monkeypatch):
    monkeypatch.setattr(sweep, "_is_small", lambda *_: False)
    monkeypatch.setattr(sweep, "_most_dropped", lambda *_: 0)
    monkeypatch.setattr(sums, "MOST_PART_BITS", 8)
    rng = np.random.default_rng(0)
    ops = with_formulas(rng, random_ops(rng, 15, 70, ["rx", "ry", "rzz", "cx", "h", "swap", "cp"]), ["a"])
    terms, points = random_observable(rng, 15), {"a": [0.4, np.pi]}
    expected = [reference_gradient(15, ops, values, terms) for values in points_of(points)]
    assert_close(engine, gradient_of(engine, 15, ops, terms, sweep=points), expected)


@pytest.mark.parametrize("seed", range(4))
def test_qubits_are_dropped_on_the_way_back(engine, seed, monkeypatch):
    monkeypatch.setattr(sweep, "_is_small", lambda *_: False)
    monkeypatch.setattr(sweep, "_most_dropped", lambda *_: 3)
    monkeypatch.setattr(light_cones, "DROP_COST", 0)
    dropped, drop = [], adjoint.drop_qubit
    monkeypatch.setattr(adjoint, "drop_qubit", lambda *arguments: dropped.append(drop(*arguments)))
    rng, names = (
        np.random.default_rng(seed),
        ["h", "ry", "u", "rzz", "cz", "crx", "swap", "rxx", "fsim", "diagonal", "ccx"],
    )
    ops = [gate("ry", qubit, params=["a"]) for qubit in range(seed, 16)] + random_ops(rng, 16, 24, names, max_width=3)
    ops, terms = with_formulas(rng, ops, ["a"]), [*random_observable(rng, 16), *({"pauli": f"X{q}"} for q in range(16))]
    expected = reference_gradient(16, ops, {"a": 0.8}, terms)
    assert_close(engine, gradient_of(engine, 16, ops, terms, parameters={"a": 0.8}), expected)
    assert len(dropped) == 3


def test_a_sweep_with_records_observables_and_other_outputs(engine, monkeypatch):
    monkeypatch.setattr(rows, "MOST_TABLE_BITS", 8)
    rng = np.random.default_rng(1)
    first, second = (with_formulas(rng, random_ops(rng, 8, 12), list(VALUES)) for _ in range(2))
    record, start = {"op": "record", "outputs": ["g"]}, random_state(rng, 8)
    tables = [{"qubits": qubits, "diagonal": rng.normal(size=128).tolist()} for qubits in ([*range(7)], [*range(1, 8)])]
    observables = [[{"pauli": "X0 Y3"}, *tables], [{"pauli": ""}], random_observable(rng, 8)]
    outputs = {
        "g": {"type": "gradient", "observables": observables, "wrt": ["c", "a"]},
        "last": {"type": "gradient", "observable": observables[0], "wrt": ["b"]},
        "state": {"type": "amplitudes"},
    }
    points, initial_state = {"a": [0.1, 2, -1], "b": [0, 1, 3]}, {"type": "amplitudes", "values": as_pairs(start)}
    ops = [record, *first, record, *second, record]
    found = engine.run(8, ops, outputs, sweep=points, parameters={"c": 0.5}, initial_state=initial_state)
    for point, swept in enumerate(points_of(points)):
        values = swept | {"c": 0.5}
        expected = np.array(
            [
                [reference_gradient(8, part, values, terms, start) for terms in observables]
                for part in ([], first, first + second)
            ]
        )
        assert_close(engine, np.array(found["g"][point]), expected[..., [2, 0]])
        assert_close(engine, found["last"][point], expected[2, 0, [1]])
        engine.assert_close(found["state"][point], formulas.simulate(8, formulas.bound(first + second, values), start))


def test_hundreds_of_parameters(engine):
    """Independent qubits have a closed formula."""
    rng, num_qubits, layers = np.random.default_rng(2), 14, 45
    angles = rng.uniform(-3, 3, (layers, num_qubits))
    ops = [gate("rx", qubit, params=[f"t{layer}[{qubit}]"]) for layer in range(layers) for qubit in range(num_qubits)]
    values = {op["params"][0]: angle for op, angle in zip(ops, angles.ravel().tolist(), strict=True)}
    terms = [{"coeff": qubit + 1, "pauli": f"Z{qubit}"} for qubit in range(num_qubits)]
    expected = np.tile(-np.arange(1, num_qubits + 1) * np.sin(angles.sum(axis=0)), layers)
    assert_close(engine, gradient_of(engine, num_qubits, ops, terms, parameters=values), expected)


@pytest.mark.parametrize("weight", [1e-60, 1e60])
def test_the_size_of_the_observable_and_a_large_constant_cost_no_accuracy(engine, weight):
    terms = [{"coeff": weight, "pauli": "Z0"}, {"coeff": 1e9 * weight, "pauli": ""}]
    found = gradient_of(engine, 1, [gate("ry", 0, params=["a"])], terms, parameters={"a": 0.7})
    engine.assert_close(found / weight, np.array([-np.sin(0.7)]))


def test_fixed_gates_that_rescale_the_state(engine):
    """Rotations close to a flip leave out a tiny cosine, which the sums must allow for."""
    turn = [gate("ry", 0, params=[np.pi - 1e-7]), gate("ry", 0, params=["a"])]
    found = gradient_of(engine, 1, turn * 9, [{"pauli": "Z0"}], parameters={"a": 0.1})
    assert_close(engine, found, [-9 * np.sin(9 * (np.pi - 1e-7 + 0.1))])
