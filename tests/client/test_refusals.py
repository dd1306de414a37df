"""Each invalid JSON request is refused with its place and its reason."""

import math

import numpy as np
import pytest

from tests.client.helpers import refusal

EMPTY = {"num_qubits": 2, "ops": []}
X = {"op": "x", "qubits": [0]}
TROTTER = {"op": "trotter", "params": [1], "observable": [{"pauli": "X0"}]}
REPEAT = {"op": "repeat", "count": 2}
POW_MOD = {"op": "pow_mod", "base": 2, "modulus": 2, "inputs": [0], "outputs": [1]}


def assert_refused(request, place, text, code="invalid_request"):
    error = refusal(request)
    assert error.detail.startswith(f"{place}: ") and text in error.detail
    assert error.code == code and len(error.detail) < 400


def with_ops(*ops):
    return {"circuit": {"num_qubits": 2, "num_clbits": 2, "ops": list(ops)}}


def with_output(output):
    return {"circuit": EMPTY, "outputs": {"o": output}}


@pytest.mark.parametrize(
    ("op", "place", "text"),
    [
        (3, "", "object"),
        ({"qubits": [0]}, ".op", "required"),
        ({"op": "swpa", "qubits": [0, 1]}, ".op", "Did you mean 'swap'?"),
        ({"op": "x" * 10_000, "angle": 1}, ".op", "unknown op"),
        (X | {"qubits": [2]}, ".qubits", "no qubit 2"),
        (X | {"qubits": [10**400]}, ".qubits", "no qubit 1000"),
        (X | {"qubits": [-1]}, ".qubits[0]", "received -1"),
        (X | {"qubits": [0.5]}, ".qubits[0]", "integer"),
        (X | {"qubits": [True]}, ".qubits[0]", "integer"),
        (X | {"qubits": ["0"]}, ".qubits[0]", "integer"),
        (X | {"op": "cx"}, ".qubits", "takes 2 qubits"),
        ({"op": "cx", "qubits": [1, 1]}, ".qubits", "appears twice"),
        ({"op": "qft"}, ".qubits", "1 qubit or more"),
        ({"op": "barrier", "qubits": [5]}, ".qubits", "no qubit 5"),
        (X | {"op": "global_phase", "params": [1]}, ".qubits", "takes 0 qubits"),
        (X | {"op": "rx"}, ".params", "takes 1 parameter (theta)"),
        (X | {"params": [1]}, ".params", "takes 0 parameters"),
        (X | {"op": "rx", "params": [math.nan]}, ".params[0]", "finite"),
        (X | {"op": "rx", "params": [10**400]}, ".params[0]", "finite"),
        (X | {"control": [1]}, ".control", "Did you mean 'controls'?"),
        (X | {"axis": [1, 0, 0]}, ".axis", "x does not take"),
        (X | {"inverse": 1}, ".inverse", "boolean"),
        (X | {"controls": [0]}, ".controls", "also acts on it"),
        (X | {"controls": [1, 1]}, ".controls", "appears twice"),
        (X | {"controls": [2]}, ".controls", "no qubit 2"),
        (X | {"control_values": [1]}, ".control_values", "one for each control"),
        (X | {"controls": [1], "control_values": [2]}, ".control_values[0]", "received 2"),
        (X | {"op": "unitary"}, ".matrix", "requires"),
        (X | {"op": "unitary", "matrix": [[1, 1], [0, 1]]}, ".matrix", "not unitary"),
        (X | {"op": "unitary", "matrix": [[0.7071, 0.7071], [0.7071, -0.7071]]}, ".matrix", "8 digits"),
        (X | {"op": "unitary", "matrix": [[1e308, 1e308], [1e308, -1e308]]}, ".matrix", "not unitary"),
        (X | {"op": "unitary", "matrix": [[1, 0]]}, ".matrix", "expected 2 rows"),
        (X | {"op": "unitary", "matrix": [[0, 1], [1]]}, ".matrix[1]", "expected 2 values"),
        (X | {"op": "unitary", "matrix": [[0, [1, 0, 0]], [1, 0]]}, ".matrix[0][1]", "[re, im]"),
        (X | {"op": "diagonal", "values": [1, 2]}, ".values[1]", "modulus"),
        (X | {"op": "diagonal", "values": [1]}, ".values", "expected 2 values"),
        (X | {"op": "compact_unitary", "alpha": 1, "beta": [1e308, 1e308]}, ".alpha", "differs from 1"),
        (X | {"op": "rotate", "params": [1], "axis": [0, 0, 0]}, ".axis", "no direction"),
        (X | {"op": "rotate", "params": [1], "axis": [0, 1]}, ".axis", "at least 3"),
        ({"op": "pauli_rotation", "params": [1], "pauli": "XY"}, ".pauli", "'X0 Z3'"),
        ({"op": "pauli_rotation", "params": [1], "pauli": "X0 Z1 I0 Z1"}, ".pauli", "appears twice"),
        ({"op": "pauli_rotation", "params": [1], "pauli": "X0", "controls": [0]}, ".controls", "also acts"),
        (TROTTER | {"order": 3}, ".order", "even"),
        (TROTTER | {"steps": 0}, ".steps", "received 0"),
        (TROTTER | {"controls": [0]}, ".controls", "also acts"),
        (TROTTER | {"observable": []}, ".observable", "at least 1"),
        (TROTTER | {"observable": [{"pauli": "X0", "coeff": [1, 1]}]}, ".observable[0].coeff", "real"),
        (TROTTER | {"observable": [{"pauli": "X0", "coeff": 1e308}]}, ".observable[0].coeff", "Scale"),
        (TROTTER | {"observable": [{"pauli": "X0", "weight": 1}]}, ".observable[0].weight", "coeff"),
        (TROTTER | {"observable": [{"diagonal": [1, 1], "qubits": [0]}]}, ".observable[0]", "has pauli"),
        (POW_MOD | {"modulus": 3}, ".outputs", "need 2 qubits"),
        (POW_MOD | {"modulus": 2**32 + 1}, ".modulus", "4294967296"),
        (POW_MOD | {"outputs": [0]}, ".outputs", "appears twice"),
        (POW_MOD | {"inputs": [2]}, ".inputs", "no qubit 2"),
        (POW_MOD | {"controls": [1]}, ".controls", "also acts"),
        (X | {"op": "measure", "controls": [1]}, ".controls", "measure does not take"),
        (X | {"op": "measure", "clbits": [5]}, ".clbits", "no clbit 5"),
        (X | {"op": "measure", "clbits": []}, ".clbits", "one for each qubit"),
        ({"op": "measure", "qubits": [0, 1], "clbits": [1, 1]}, ".clbits", "appears twice"),
        (POW_MOD | {"outputs": ["o"]}, ".outputs", "takes qubits"),
        (POW_MOD | {"outputs": [1, "o"]}, ".outputs", "list of qubits or of names"),
        ({"op": "reset"}, ".qubits", "1 qubit or more"),
        (X | {"op": "collapse"}, ".outcomes", "requires"),
        (X | {"op": "collapse", "outcomes": [0, 1]}, ".outcomes", "one for each qubit"),
        (X | {"op": "collapse", "outcomes": [2]}, ".outcomes[0]", "received 2"),
        (X | {"when": {"clbits": [0]}}, ".when", "either clbits and equals"),
        (X | {"when": {"clbits": [0], "equals": 0, "expr": "1"}}, ".when", "expr alone"),
        (X | {"when": {"clbit": [0]}}, ".when.clbit", "Did you mean 'clbits'?"),
        (X | {"when": {"clbits": [2], "equals": 0}}, ".when.clbits", "no clbit 2"),
        (X | {"when": {"clbits": [1, 1], "equals": 0}}, ".when.clbits", "appears twice"),
        (X | {"when": {"clbits": [0, 1], "equals": 4}}, ".when.equals", "needs 3 bits"),
        (X | {"when": {"expr": "c[0] | c[2]"}}, ".when.expr", "no clbit 2"),
        (X | {"when": {"expr": "c[0] = 1"}}, ".when.expr", "column 6"),
        (X | {"when": {"expr": "c[0] * 2"}}, ".when.expr", "expected one of"),
        (X | {"when": {"expr": "d[0]"}}, ".when.expr", "such as c[0]"),
        (X | {"when": {"expr": "c[0] > 0.5"}}, ".when.expr", "whole number"),
        (X | {"when": {"expr": ""}}, ".when.expr", "the end of the text"),
        (REPEAT, ".ops", "requires"),
        (REPEAT | {"count": -1, "ops": []}, ".count", "received -1"),
        (REPEAT | {"ops": [], "controls": [0]}, ".controls", "repeat does not take"),
        (REPEAT | {"count": 0, "ops": [X | {"qubits": [2]}]}, ".ops[0].qubits", "no qubit 2"),
        (REPEAT | {"ops": [X, X | {"qubit": 0}]}, ".ops[1].qubit", "Did you mean 'qubits'?"),
        (REPEAT | {"ops": [{"op": "swpa", "angle": 1}]}, ".ops[0].op", "Did you mean 'swap'?"),
        ({"op": "record", "outputs": ["count"]}, ".outputs[0]", "Did you mean 'counts'?"),
        ({"op": "record", "outputs": [0]}, ".outputs[0]", "no output is named 0"),
        ({"op": "record", "outputs": ["counts", "counts"]}, ".outputs", "appears twice"),
        (X | {"op": "depolarize", "params": [1.2]}, ".params[0]", "from 0 to 1; received 1.2"),
        (X | {"op": "amplitude_damp", "params": ["-1/10"]}, ".params[0]", "received -0.1"),
        (X | {"op": "pauli_channel", "params": [0.5, 0.4, 0.3]}, ".params", "add up to 1.2"),
        (X | {"op": "bit_flip", "params": [0.1], "inverse": True}, ".inverse", "bit_flip does not take"),
        (X | {"op": "dephase", "params": [0.1], "controls": [1]}, ".controls", "dephase does not take"),
        (X | {"op": "kraus", "matrices": []}, ".matrices", "at least 1"),
        (X | {"op": "kraus", "matrices": [[[1, 0], [0, 0.5]]]}, ".matrices", "total probability"),
        (X | {"op": "kraus", "matrices": [[[1e308, 0], [1e308, 1]]]}, ".matrices", "total probability"),
        (X | {"op": "kraus", "matrices": [[[1, 0], [0, 1]], [[0, 0], [0]]]}, ".matrices[1][1]", "expected 2 values"),
        (X | {"op": "matrix", "matrix": [[1, 0], [0, 1e19]]}, ".matrix", "Scale"),
        (X | {"op": "matrix", "matrix": [[1, 0], [0, 1]], "inverse": True}, ".inverse", "does not take"),
        (X | {"op": "diagonal_operator", "values": [1, [1.7e308, 1.7e308]]}, ".values", "Scale"),
        (X | {"op": "diagonal_operator", "values": [1, 1], "side": "top"}, ".side", "'left' or 'right'"),
        (X | {"op": "superoperator", "matrix": [[1, 0], [0, 1]]}, ".matrix", "expected 4 rows for 1 qubit"),
        ({"op": "set_amplitudes", "start": 3, "values": [1, 1]}, "", "end at index 4"),
        ({"op": "set_amplitudes", "values": []}, ".values", "nothing to write"),
        ({"op": "combine", "weight": 1e19}, ".weight", "Scale"),
        ({"op": "combine", "terms": [{"qureg": "vector", "coeff": 1}]}, ".terms[0].coeff", "qureg, weight"),
    ],
)
def test_invalid_ops(op, place, text):
    assert_refused(with_ops(X, op), f"circuit.ops[1]{place}", text)


@pytest.mark.parametrize(
    ("name", "field", "most"), [("unitary", "matrix", 10), ("matrix", "matrix", 10), ("kraus", "matrices", 5)]
)
def test_matrices_have_a_widest_size(name, field, most):
    op = {"op": name, "qubits": list(range(most + 1)), field: [[]]}
    assert_refused({"circuit": {"num_qubits": 11, "ops": [op]}}, "circuit.ops[0].qubits", f"at most {most}")


@pytest.mark.parametrize(
    ("output", "place", "text"),
    [
        ("counts", "", "received 'counts'"),
        ({}, ".type", "required"),
        ({"type": "histogram"}, ".type", "unknown output type 'histogram'"),
        ({"type": ["counts"]}, ".type", "unknown output type"),
        ({"type": "counts", "shot": 5}, ".shot", "Did you mean 'shots'?"),
        ({"type": "counts", "shots": 0}, ".shots", "received 0"),
        ({"type": "counts", "qubits": []}, ".qubits", "at least 1"),
        ({"type": "counts", "clbits": [0]}, ".clbits", "no clbit 0"),
        ({"type": "samples", "qubits": [0], "clbits": [0]}, "", "both"),
        ({"type": "probabilities", "qubits": [0], "indices": [0]}, "", "both"),
        ({"type": "probabilities", "qubits": [2]}, ".qubits", "no qubit 2"),
        ({"type": "probabilities", "qubits": [0, 0]}, ".qubits", "appears twice"),
        ({"type": "amplitudes", "indices": [0, 4]}, ".indices[1]", "0 to 3"),
        ({"type": "amplitudes", "indices": [10**30]}, ".indices[0]", "0 to 3"),
        ({"type": "expectation"}, ".observable", "required"),
        ({"type": "variance", "observable": [{"pauli": "Z0", "coeff": [0, 1]}]}, ".observable", "has a variance"),
        ({"type": "most_likely", "k": 0}, ".k", "received 0"),
        ({"type": "density_matrix", "indices": [[0, 0], [1, 4]]}, ".indices[1]", "0 to 3"),
        ({"type": "density_matrix", "indices": [[0]]}, ".indices[0]", "at least 2"),
        ({"type": "density_matrix", "indices": [[0, 0]], "qubits": [0]}, "", "both"),
        ({"type": "purity", "qubits": [0]}, ".qubits", "unknown field"),
        ({"type": "fidelity"}, ".qureg", "required"),
        ({"type": "fidelity", "qureg": "vector", "norm": "max"}, ".norm", "unknown field"),
    ],
)
def test_invalid_outputs(output, place, text):
    assert_refused(with_output(output), f"outputs.o{place}", text)


@pytest.mark.parametrize(
    ("term", "place", "text"),
    [
        ({"pauli": "Q0"}, "[0].pauli", "'Q0'"),
        ({"pauli": "Z2"}, "[0].pauli", "no qubit 2"),
        ({"pauli": "Z0 X0"}, "[0].pauli", "appears twice"),
        ({"pauli": "Z0", "qubits": [0]}, "[0]", "received the fields"),
        ({"coeff": 1}, "[0]", "received the fields"),
        ({"diagonal": [1, 1]}, "[0]", "received the fields"),
        ({"diagonal": [1, 1], "qubits": [2]}, "[0].qubits", "no qubit 2"),
        ({"diagonal": [1, 1, 1], "qubits": [0]}, "[0].diagonal", "expected 2 values"),
        ({"pauli": "Z0", "coeff": [1e308, 1e308]}, "[0].coeff", "Scale"),
        ({"diagonal": [1, 1e308], "qubits": [0]}, "[0].diagonal", "Scale"),
        ({"matrix": [[0, 1e308], [1e308, 0]], "qubits": [0]}, "[0].matrix", "Scale"),
        ({"pauli": "Z0", "coeff": [0, 1e-20]}, "", "not Hermitian"),
        ({"matrix": [[0, 1], [0, 0]], "qubits": [0]}, "", "not Hermitian"),
        ({"diagonal": [1, [0, 1]], "qubits": [0]}, "", '"complex": true'),
    ],
)
def test_invalid_observables(term, place, text):
    assert_refused(with_output({"type": "expectation", "observable": [term]}), f"outputs.o.observable{place}", text)


def test_a_matrix_term_has_at_most_six_qubits():
    term = {"matrix": np.eye(2).tolist(), "qubits": list(range(7))}
    request = with_output({"type": "expectation", "observable": [term]}) | {"circuit": {"num_qubits": 7, "ops": []}}
    assert_refused(request, "outputs.o.observable[0].qubits", "at most 6")


@pytest.mark.parametrize("name", ["", ".", "..", "a/b", "a\nb", "\0", "n" * 129])
def test_output_names_must_survive_in_a_url(name):
    detail = refusal({"circuit": EMPTY, "outputs": {name: {"type": "counts"}}}).detail
    assert detail.startswith("outputs[") and "URL" in detail and detail.isprintable()


@pytest.mark.parametrize(
    ("request_", "place", "text"),
    [
        ([], "request", "object"),
        ({}, "circuit", "required"),
        ({"circut": EMPTY}, "circut", "Did you mean 'circuit'?"),
        ({"circuit": {}}, "circuit", "qasm alone"),
        ({"circuit": {"ops": []}}, "circuit", "qasm alone"),
        ({"circuit": EMPTY | {"qasm": ""}}, "circuit", "qasm alone"),
        ({"circuit": EMPTY | {"num_qubits": 0}}, "circuit.num_qubits", "received 0"),
        ({"circuit": EMPTY, "shots": 5}, "shots", "unknown field"),
        ({"circuit": EMPTY, "precision": "half"}, "precision", "'single' or 'double'"),
        ({"circuit": EMPTY, "method": "mps"}, "method", "'statevector'"),
        ({"circuit": EMPTY, "seed": -1}, "seed", "received -1"),
        ({"circuit": EMPTY, "seed": 2**63}, "seed", "less than"),
        ({"circuit": EMPTY, "timeout_s": 0}, "timeout_s", "greater than 0"),
        ({"circuit": EMPTY, "timeout_s": math.inf}, "timeout_s", "received inf"),
        ({"circuit": EMPTY, "name": "n" * 1000}, "name", "256"),
    ],
)
def test_invalid_requests(request_, place, text):
    assert_refused(request_, place, text)


@pytest.mark.parametrize("body", [b"", b'{"circuit": ', b"{} {}", b"\xff\xfe{\0}\0", b'"\\ud800"', b"[" * 100_000])
def test_malformed_json(body):
    assert refusal(body).code == "invalid_json"


def test_a_flood_of_unknown_fields_is_only_counted():
    assert "20,000 unknown" in refusal({"circuit": EMPTY} | {f"f{index}": 0 for index in range(20_000)}).detail
