import tracemalloc
from itertools import product

import numpy as np
import pytest

from ketserve.jobs import CheckedJob
from ketserve.ops import OPS
from ketserve.sizing import MAX_QUBITS, WORKSPACE_BYTES, job_bytes
from tests.client import interpreter
from tests.client.helpers import VECTOR, ops_job, qureg_job, refusal

Z = [{"pauli": "Z0"}]
ENERGY, GRADIENT = {"type": "expectation", "observable": Z}, {"type": "gradient", "observable": Z}
FIELDS = {"axis": [1, 2, 3], "pauli": "X0 Y1 Z2", "observable": [{"pauli": "X0 Z2"}, {"pauli": "Y1", "coeff": 0.5}]}
MEASURE = {"op": "measure", "qubits": [0]}


def rx(text):
    return {"op": "rx", "qubits": [0], "params": [text]}


def request(*ops, output=ENERGY, num_qubits=2, **fields):
    return {"circuit": {"num_qubits": num_qubits, "ops": list(ops)}, "outputs": {"o": output}, **fields}


def axis(name, count):
    return {name: np.linspace(0, 1, count).tolist()}


def final_matrix(job, point):
    rho = np.outer(*[np.arange(1, 9) / 204**0.5] * 2)
    for step in CheckedJob.from_bytes(job.to_bytes()).program(point).instructions:
        rho = interpreter.apply(step, rho)
    return rho


@pytest.mark.parametrize("op", [op for op in OPS if op.params], ids=lambda op: op.name)
def test_each_point_is_the_circuit_with_its_numbers(op):
    def ops(*params):
        qubits = [2, 0, 1][: 2 if op.num_qubits is None else op.num_qubits]
        use = {"op": op.name, "qubits": qubits} | {field: FIELDS[field] for field in op.required}
        return [use | {"params": list(params[first : first + len(op.params)])} for first in range(4)]

    named = ops("a", 0.125, "b*c", "c", "c/2", "c", "a")
    job = ops_job(3, named, sweep=[{"a": [0, 0.1]}, {"b": [0.2, 0.3, 0.4]}], parameters={"c": 0.25})
    assert (job.points.shape, job.points.count, job.warnings) == ((2, 3), 6, ())
    for group in job.circuit.groups:
        assert group.formulas is None or (group.formulas >= 0).any(axis=1).all()
    for point, (a, b) in enumerate(product([0, 0.1], [0.2, 0.3, 0.4])):
        expected = final_matrix(ops_job(3, ops(a, 0.125, b / 4, 0.25, 0.125, 0.25, a)), 0)
        np.testing.assert_allclose(final_matrix(job, point), expected, atol=1e-14)
    fixed = ops_job(3, named, parameters={"a": a, "b": b, "c": 0.25})
    assert (fixed.points.shape, fixed.points.num_formulas) == ((), 0)
    np.testing.assert_allclose(final_matrix(fixed, 0), expected, atol=1e-14)


def test_equal_expressions_are_one_formula_and_groups_hold_the_first_point():
    job = ops_job(1, [rx("2*a"), rx(" 2 * (a)"), rx("b"), rx("a+b")], sweep={"a": [3, 4]}, parameters={"b": 1})
    swept, fixed = job.circuit.groups
    assert (swept.formulas.tolist(), swept.params.tolist()) == ([[0], [0], [1]], [[6], [6], [4]])
    assert (fixed.formulas, fixed.params.tolist()) == (None, [[1]])


@pytest.mark.parametrize(
    "name", ["lambda", "e", "gamma", "inf", "_", "θ[0]", "β[12]", "pi[1]", "sin[0]", "θ\u0302", "θ₁", "角度", "Pi"]
)
def test_names(name):
    job = ops_job(1, [rx(f"-{name}*2")], parameters={name: 0.25})
    assert job.circuit.groups[0].params.tolist() == [[-0.5]]


def test_parameters_work_on_a_qureg():
    assert qureg_job(VECTOR, [rx("a")], parameters={"a": 2}).circuit.groups[0].params.tolist() == [[2]]


def test_unused_parameters_are_reported_and_keep_their_axes():
    fields = {"sweep": [{"a": [1, 2]}, {"idle": [1, 2, 3]}], "parameters": {"z": 1, "b": 2}}
    job = ops_job(1, [rx("a*b")], outputs={"g": GRADIENT}, **fields)
    assert job.warnings == ("No op uses 2 parameters that the request gives: ['z', 'idle'].",)
    assert job.outputs["g"].wrt == ("z", "b", "a", "idle")
    assert job.points.formula_values(0, 6).ravel().tolist() == [2, 2, 2, 4, 4, 4]
    assert job.points.chain(3, 4, np.ones((1, 1)), job.outputs["g"].wrt).tolist() == [[0, 2, 2, 0]]
    assert ops_job(1, [], sweep={"a": [1, 2]}).points.formula_values(0, 2).shape == (2, 0)


def test_the_shape_of_values():
    loop = {"op": "repeat", "count": 4, "ops": [rx("a"), {"op": "record", "outputs": ["g"]}]}
    job = ops_job(1, [loop, MEASURE], sweep=[axis("a", 2), axis("b", 3)], outputs={"g": GRADIENT, "e": ENERGY})
    assert (job.value_shape("g"), job.value_shape("e"), job.num_states) == ((2, 3, 4), (2, 3), 2)
    assert (ops_job(1, []).value_shape("counts"), ops_job(1, []).num_states) == ((), 1)
    assert job_bytes(20, "double", 2) == 2 * 16 * 2**20 + WORKSPACE_BYTES


@pytest.mark.parametrize(("fields", "bits"), [({"parameters": {"p": 0}}, 0), ({"sweep": {"p": [0, 0.5]}}, 6)])
def test_noise_is_counted_at_its_worst(fields, bits):
    flips = {"op": "repeat", "count": 3, "ops": [{"op": "bit_flip", "qubits": [0, 1], "params": ["p"]}]}
    assert ops_job(2, [flips], **fields).circuit.noise_bits == bits


def test_a_huge_grid_is_checked_in_little_memory():
    ops = [rx("a*b"), *(rx(f"sin(a)*{weight}") for weight in range(1000))]
    tracemalloc.start()
    job = ops_job(1, ops, sweep=[axis("a", 2500), axis("b", 4000)], outputs={"o": ENERGY})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 << 20 and len(job.to_bytes()) < 200_000
    assert job.points.formula_values(10**7 - 1, 10**7)[0, 0] == 1


PAULI = {"op": "pauli_channel", "qubits": [0], "params": ["a", 0.5, "b"]}
TROTTER = {"op": "trotter", "observable": [{"pauli": "X0", "coeff": 1e200}], "params": ["a"]}
FLIP = {"op": "bit_flip", "qubits": [0], "params": ["a"]}
PARAM = "circuit.ops[0].params[0]"
WIDE = [axis("a", 3000), axis("b", 3000)]


@pytest.mark.parametrize(
    ("refused", "place", "text"),
    [
        (request(rx("thetta"), parameters={"theta": 1}), PARAM, "'thetta' has no value. Did you mean 'theta'?"),
        (request(rx(1), rx("θ[1]"), sweep={"θ[0]": [1]}), "circuit.ops[1].params[0]", "'θ[1]' has no value"),
        *((request(parameters={name: 1}), "parameters", "built into") for name in ("pi", "π", "sin")),
        *(
            (request(sweep=[{name: [1]}]), "sweep[0]", "not a parameter's name")
            for name in ("", "1a", "a b", "a[01]", "a[-1]", "a[0][0]", "<b>", "a\n", "a" * 129)
        ),
        (request(parameters={"a": "1"}), "parameters.a", "valid number"),
        (request(parameters={"a": 1}, sweep={"a": [1]}), "sweep", "'a' is also in parameters"),
        (request(sweep=[{"a": [1]}, {"a": [1]}]), "sweep[1]", "'a' is also in sweep[0]"),
        (request(sweep=[{"c": [1]}, {"a": [1, 2], "b": [1]}]), "sweep[1]", "'a' has 2 values, but 'b' has 1"),
        (request(sweep={"a": []}), "sweep.a", "at least 1"),
        (request(sweep=[{"θ[0]": [1, None]}]), "sweep[0]['θ[0]'][1]", "valid number"),
        (request(sweep={"a": 1}), "sweep.a", "received 1"),
        (request(sweep=[[1]]), "sweep[0]", "received [1]"),
        (request(sweep=[]), "sweep", "at least 1"),
        (request(sweep={}), "sweep", "names no parameter"),
        (request(sweep=3), "sweep", "received 3"),
        (request(sweep=[axis(f"a{at}", 1) for at in range(25)]), "sweep", "limit is 24"),
        (request(sweep=[axis(f"a{at}", 100) for at in range(24)]), "sweep", "max_sweep_points"),
        (request(*(rx(f"a*b*{at}") for at in range(50)), sweep=WIDE), "sweep", "max_formula_steps"),
        (request(sweep=WIDE, num_qubits=3, output={"type": "probabilities"}), "outputs.o", "max_result_bytes"),
        (request(sweep=WIDE, num_qubits=4, output={"type": "counts"}), "outputs.o", "max_result_bytes"),
        (request(sweep=WIDE, output={"type": "variance", "observables": [Z] * 8}), "outputs.o", "max_result_bytes"),
        (request(sweep=WIDE, output={"type": "gradient", "observables": [Z] * 4}), "outputs.o", "max_result_bytes"),
        (request(rx("1/a"), parameters={"a": 0}), PARAM, "in '1/a', where a = 0.0: 1 / 0 has no finite"),
        (request(rx("1/(1/a)"), sweep={"a": [1, 0]}), PARAM, "at point 1 of the sweep, where a = 0.0: 1 / 0"),
        (request(rx("a+ln(0)"), sweep={"a": [1]}), PARAM, "ln(0) has no finite"),
        (request(rx("ln(2-a-b)"), sweep=WIDE), PARAM, "[2999, 2999] of the sweep, where a = 1.0, b = 1.0: ln(0)"),
        (request(rx("a*2"), rx("b*2"), sweep=[{"a": [1]}, {"b": [1, 1e308]}]), "circuit.ops[1].params[0]", "[0, 1]"),
        (request(FLIP, parameters={"a": -0.1}), PARAM, "is -0.1, but a probability must be from 0 to 1"),
        (request(rx("a"), FLIP, sweep={"a": [1, 1.5]}), "circuit.ops[1].params[0]", "point 1 of the sweep"),
        (request(PAULI, sweep=[{"a": [0, 0.3]}, {"b": [0.3, 0]}]), "circuit.ops[0].params", "[1, 0]"),
        (request(PAULI, parameters={"a": 0.3, "b": 0.3}), "circuit.ops[0].params", "so must their sum"),
        (request(TROTTER, sweep={"a": [1, -1e101]}), PARAM, "Scale the Hamiltonian down"),
        (request(sweep={"a": [1]}, qureg=VECTOR), "sweep", '"initial_state": {"type": "qureg"'),
    ],
)
def test_refusals(refused, place, text):
    detail = refusal(refused).detail
    assert detail.startswith(f"{place}: ") and text in detail


def test_outputs_that_are_never_recorded_still_take_room_at_each_point():
    never = {"op": "repeat", "count": 0, "ops": [{"op": "record", "outputs": ["o"]}]}
    assert "27,009,003 bytes" in refusal(request(never, sweep=WIDE), max_result_bytes=10**7).detail


def test_gradients_share_the_default_list_of_names():
    gradient = {"type": "gradient", "observable": Z}
    job = ops_job(1, [rx("a")], parameters={"a": 1, "b": 2}, outputs={"g": gradient, "h": gradient})
    assert job.outputs["g"].wrt == ("a", "b") and job.outputs["g"].wrt is job.outputs["h"].wrt


def test_chances_may_add_up_to_one():
    job = ops_job(1, [PAULI | {"params": ["a", 0.56, "b"]}], sweep={"a": [0.34, 0.1], "b": [0.1, 0.34]})
    assert np.isfinite(job.program(1).instructions[0].operators.data).all()


@pytest.mark.parametrize(
    ("ops", "fields", "text"),
    [
        ([FLIP], {}, "noise (bit_flip)"),
        ([], {"noise": [{"after": ["rx"], "op": "dephase", "params": [0.1]}]}, "noise (dephase)"),
        ([{"op": "reset", "qubits": [1]}], {}, "a reset"),
        ([{"op": "repeat", "count": 2, "ops": [rx(1), MEASURE]}], {}, "mid-circuit measurement of [0]"),
        ([{"op": "collapse", "qubits": [0], "outcomes": [0]}], {}, "a collapse (circuit.ops[1])"),
        ([{"op": "normalize"}], {}, "normalize"),
        ([{"op": "diagonal_operator", "qubits": [0], "values": [1, 2]}], {}, "raw state edit"),
        ([{"op": "set_amplitudes", "values": [1]}], {}, "raw state edit"),
        ([{"op": "combine"}], {}, "raw state edit"),
        ([rx(1) | {"when": {"expr": "c[0]"}}], {}, "a condition"),
        ([], {"method": "density_matrix"}, "needs a state vector"),
        ([], {"initial_state": {"type": "qureg", "id": "matrix"}}, "needs a state vector"),
        ([], {"qureg": VECTOR}, '"initial_state": {"type": "qureg"'),
        ([], {"num_qubits": MAX_QUBITS}, f"limit is {MAX_QUBITS - 1} qubits"),
        ([], {"output": GRADIENT | {"wrt": ["a", "b"]}}, "wrt[1]: no parameter is named 'b'"),
        ([], {"output": GRADIENT | {"wrt": ["a", "a"]}}, "'a' appears twice"),
        ([], {"output": GRADIENT | {"wrt": []}}, "at least 1"),
        ([], {"output": GRADIENT | {"observable": [{"pauli": "Z0", "coeff": [0, 1]}]}}, "not Hermitian"),
    ],
)
def test_a_gradient_that_cannot_be_exact(ops, fields, text):
    detail = refusal(request(rx("a"), *ops, **{"output": GRADIENT, "parameters": {"a": 0.1}} | fields)).detail
    assert detail.startswith("outputs.o") and text in detail


def test_a_gradient_needs_parameters():
    assert "needs parameters" in refusal(request(rx(1), output=GRADIENT)).detail


def test_what_a_gradient_allows():
    ops = [rx("a"), rx("b"), {"op": "pow_mod", "base": 1, "modulus": 2, "inputs": [0], "outputs": [1]}, MEASURE]
    outputs = {"g": GRADIENT | {"wrt": ["b"]}, "c": {"type": "counts"}}
    job = ops_job(2, ops, parameters={"a": 1, "b": 2}, outputs=outputs, initial_state={"type": "qureg", "id": VECTOR})
    assert (job.shape.kind, job.points.formula_values(0, 1).tolist()) == ("statevector", [[2]])


def test_a_formula_counts_as_the_operators_it_may_become():
    assert "16 ops" in refusal(request(rx("a"), rx("a"), sweep={"a": [1]}), max_ops=15).detail


def test_a_list_of_observables_is_each_alone():
    rng = np.random.default_rng(0)
    terms = [{"pauli": f"{first}0 {second}1", "coeff": rng.normal()} for first, second in product("IXYZ", repeat=2)]
    terms += [{"matrix": [[1, [0, 2]], [[0, -2], 0]], "qubits": [1]}, {"diagonal": [1, 3], "qubits": [0]}] * 3
    written = [rng.choice(terms, count).tolist() for count in [0, 5, 1, 0, 30, 1, 9, 0]]
    job = ops_job(2, [], outputs={"o": {"type": "variance", "observables": written}})
    listed = CheckedJob.from_bytes(job.to_bytes()).outputs["o"]
    alone = [ops_job(2, [], outputs={"o": ENERGY | {"observable": one}}).outputs["o"] for one in written]
    assert listed.is_list and not alone[0].is_list
    np.testing.assert_equal(listed.observables, [output.observables[0] for output in alone])


@pytest.mark.parametrize(
    ("fields", "place", "text"),
    [
        ({"observables": [Z], "observable": Z}, "", "Keep one"),
        ({"observables": []}, ".observables", "at least 1"),
        ({"observables": Z}, ".observables[0]", "valid array"),
        ({"observables": [Z, [*Z, {"pauli": "Z2"}]]}, ".observables[1][1].pauli", "no qubit 2"),
        ({"observables": [Z, [{"paul": "Z0"}]]}, ".observables[1][0].paul", "Did you mean 'pauli'?"),
        ({"observables": [[Z[0] | {"coeff": 1e20}], [Z[0] | {"coeff": [0, 1]}]]}, ".observables[1]", "not Hermitian"),
    ],
)
def test_refused_lists_of_observables(fields, place, text):
    detail = refusal(request(output={"type": "expectation"} | fields)).detail
    assert detail.startswith(f"outputs.o{place}: ") and text in detail
