"""Sweeps, batches and gradients of random parametrised circuits, against Qiskit's state vector."""

from functools import cache
from itertools import product

import numpy as np
import pytest
from qiskit.circuit import Parameter
from qiskit.quantum_info import Operator, SparsePauliOp, Statevector

from tests.random_circuits import SHAPES, random_op
from tests.service.qiskit_support import STANDARD_GATES, TOLERANCES
from tests.service.support import complete, download, finished

NUM_QUBITS = 5
SEEDS = range(3)
GATES = [name for name, (_, num_params) in SHAPES.items() if num_params and name in STANDARD_GATES] + [
    "cx",
    "h",
    "swap",
]
NAMES = ["a", "θ[0]", "θ[10]", "fixed"]
SYMBOLS = {name: Parameter(name) for name in NAMES}
FORMULAS = {
    "{x}": lambda x, y: x,
    "-{x}/2": lambda x, y: -x / 2,
    "2*{x} + pi": lambda x, y: 2 * x + np.pi,
    "{x}*{y}": lambda x, y: x * y,
    "{x} - {y}**2": lambda x, y: x - y**2,
    "sin({x}) / exp({y})": lambda x, y: x.sin() / y.exp(),
    "0.7": lambda x, y: 0.7,
}
HAMILTONIANS = [{"XYIZI": 0.7, "IIZIZ": -1.1, "YIIIX": 0.4, "IIIII": 2.0}, {"IZIII": 1.0, "IIXXI": 0.5}]
"""With qubit 0 last, as in Qiskit."""
OBSERVABLES = [
    [
        {"coeff": weight, "pauli": " ".join(f"{letter}{qubit}" for qubit, letter in enumerate(reversed(letters)))}
        for letters, weight in hamiltonian.items()
    ]
    for hamiltonian in HAMILTONIANS
]
SWEEPS = {
    "zipped": {"a": [0.3, -1.2, 0.0], "θ[0]": [1.1, 0.4, 0.0], "θ[10]": [-0.6, 0.9, 0.0]},
    "grid": [{"θ[10]": [0.2, -0.8, 1.3], "a": [1.0, 0.5, -0.4]}, {"θ[0]": [-1.1, 0.6]}],
}
FIXED = {"fixed": 0.45}
POINT = {"a": 0.8, "θ[0]": -0.5, "θ[10]": 1.2} | FIXED
GRADIENT_TOLERANCES = {"single": 1e-4, "double": 1e-8}
"""In double precision, the error is that of the finite differences."""


@cache
def random_circuit(seed):
    """Every parametrised gate that Qiskit has, as a request's circuit and as ops with Qiskit's expressions."""
    rng, ours, theirs = np.random.default_rng(seed), [], []
    ops = [{"op": "h", "qubits": [qubit]} for qubit in range(NUM_QUBITS)]
    for op in ops + [random_op(rng, str(name), NUM_QUBITS) for name in rng.permutation(GATES)]:
        uses = [(str(rng.choice(list(FORMULAS))), *map(str, rng.choice(NAMES, 2))) for _ in op.get("params", [])]
        ours.append(op | {"params": [text.format(x=x, y=y) for text, x, y in uses]})
        theirs.append(op | {"params": [FORMULAS[text](SYMBOLS[x], SYMBOLS[y]) for text, x, y in uses]})
    return {"num_qubits": NUM_QUBITS, "ops": ours}, theirs


def qiskit_state(seed, point):
    state, bindings = Statevector.from_int(0, 1 << NUM_QUBITS), {SYMBOLS[name]: value for name, value in point.items()}
    for op in random_circuit(seed)[1]:
        angles = [one if isinstance(one, float) else float(one.bind_all(bindings)) for one in op["params"]]
        gate = STANDARD_GATES[op["op"]].base_class(*angles)
        matrix = Operator(gate).data
        matrix = matrix.conj().T if op.get("inverse") else matrix
        for value in op.get("control_values", []):
            matrix = np.kron(np.diag([1 - value, value]), matrix - np.eye(len(matrix))) + np.eye(2 * len(matrix))
        qubits = op.get("qubits", []) + op.get("controls", [])
        state = state.evolve(matrix, qubits) if qubits else state * matrix.item()
    return state


def energies(state):
    return np.array([state.expectation_value(SparsePauliOp.from_list(one.items())).real for one in HAMILTONIANS])


@cache
def qiskit_gradients(seed, *values):
    """A row for each observable, by central differences of the fourth order."""
    point, step = dict(zip(NAMES, values, strict=True)), 5e-4

    def rise(name, distance):
        above, below = (qiskit_state(seed, point | {name: point[name] + shift}) for shift in (distance, -distance))
        return energies(above) - energies(below)

    return np.transpose([(8 * rise(name, step) - rise(name, 2 * step)) / (12 * step) for name in NAMES])


def points_of(sweep):
    """The shape of a sweep, and its points in row-major order."""
    axes = [
        [dict(zip(axis, values, strict=True)) for values in zip(*axis.values(), strict=True)]
        for axis in (sweep if isinstance(sweep, list) else [sweep])
    ]
    points = [FIXED | {name: value for part in parts for name, value in part.items()} for parts in product(*axes)]
    return tuple(map(len, axes)), points


def assert_nested(found, expected, shape, tolerance):
    expected = np.array(expected)
    np.testing.assert_allclose(found, expected.reshape(shape + expected.shape[1:]), rtol=0, atol=tolerance)
    assert np.shape(found) == shape + expected.shape[1:]


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("kind", SWEEPS)
@pytest.mark.parametrize("seed", SEEDS)
def test_a_sweep_gives_each_points_state(live_api, seed, kind, precision):
    outputs = {
        "state": {"type": "amplitudes"},
        "chances": {"type": "probabilities", "qubits": [3, 0]},
        "energies": {"type": "expectation", "observables": OBSERVABLES},
    }
    request = {"circuit": random_circuit(seed)[0], "parameters": FIXED, "sweep": SWEEPS[kind], "precision": precision}
    results, tolerance = complete(live_api, request | {"outputs": outputs})["results"], TOLERANCES[precision]
    shape, points = points_of(SWEEPS[kind])
    states = [qiskit_state(seed, point) for point in points]
    assert_nested(download(live_api, results["state"]), [state.data for state in states], shape, tolerance)
    assert_nested(results["chances"]["value"], [state.probabilities([3, 0]) for state in states], shape, tolerance)
    assert_nested(results["energies"]["value"], list(map(energies, states)), shape, tolerance)


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("seed", SEEDS)
def test_a_gradient_matches_finite_differences(live_api, seed, precision):
    outputs = {
        "all": {"type": "gradient", "observable": OBSERVABLES[0]},
        "some": {"type": "gradient", "observables": OBSERVABLES, "wrt": ["θ[10]", "a"]},
        "energy": {"type": "expectation", "observable": OBSERVABLES[0]},
    }
    request = {"circuit": random_circuit(seed)[0], "parameters": POINT, "precision": precision, "outputs": outputs}
    values = {name: result["value"] for name, result in complete(live_api, request)["results"].items()}
    expected = [dict(zip(NAMES, row, strict=True)) for row in qiskit_gradients(seed, *POINT.values())]
    tolerance = GRADIENT_TOLERANCES[precision]
    assert min(map(abs, expected[0].values())) > 10 * tolerance
    assert values["all"] == pytest.approx(expected[0], abs=tolerance)
    assert values["some"] == [pytest.approx({"θ[10]": one["θ[10]"], "a": one["a"]}, abs=tolerance) for one in expected]
    assert values["energy"] == pytest.approx(energies(qiskit_state(seed, POINT))[0], abs=TOLERANCES[precision])


@pytest.mark.parametrize("kind", SWEEPS)
def test_gradients_under_a_sweep_match_finite_differences(live_api, kind):
    outputs = {"it": {"type": "gradient", "observables": OBSERVABLES, "wrt": NAMES}}
    request = {"circuit": random_circuit(0)[0], "parameters": FIXED, "sweep": SWEEPS[kind], "outputs": outputs}
    result = complete(live_api, request)["results"]["it"]
    shape, points = points_of(SWEEPS[kind])
    expected = [qiskit_gradients(0, *(point[name] for name in NAMES)) for point in points]
    assert result["parameters"] == NAMES
    assert_nested(download(live_api, result), expected, shape, GRADIENT_TOLERANCES["double"])


def test_a_batch_runs_each_circuit_with_the_defaults(live_api):
    defaults = {"parameters": POINT, "outputs": {"it": {"type": "expectation", "observables": OBSERVABLES}}}
    jobs = [{"circuit": random_circuit(seed)[0]} for seed in SEEDS]
    items = live_api.post("/v1/batches", json={"defaults": defaults, "jobs": jobs}).raise_for_status().json()["items"]
    found = [finished(live_api, item["id"])["results"]["it"]["value"] for item in items]
    assert_nested(found, [energies(qiskit_state(seed, POINT)) for seed in SEEDS], (len(SEEDS),), TOLERANCES["double"])
