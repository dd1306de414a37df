"""Requests that would take for ever to expand only pass these tests if they are counted first."""

import pytest

from ketserve import InvalidRequest
from ketserve.jobs import check_job
from ketserve.limits import Limits
from ketserve.sizing import MAX_QUBITS
from tests.client.helpers import HEADER, refusal
from tests.random_circuits import as_pairs

EYE = [[int(row == column) for column in range(8)] for row in range(8)]
MOST_COUNTS = {"o": {"type": "counts", "shots": 10**7}}
H = {"op": "h", "qubits": [0]}
RECORD = {"op": "record", "outputs": ["o"]}
TROTTER = {"op": "trotter", "params": [1], "observable": [{"pauli": "X0"}]}


def request(*ops, num_qubits=3, outputs=None, **circuit):
    return {"circuit": {"num_qubits": num_qubits, "ops": list(ops), **circuit}, "outputs": outputs or {}}


def program(text):
    return {"circuit": {"qasm": HEADER + text}}


def chain(length, body, calls):
    """Gates of which each calls the one before it, and a call of the last."""
    definitions = "".join(f"gate g{level + 1} a {{ {f'g{level} a;' * calls} }}" for level in range(length))
    return program(f"gate g0 a {{ {body} }} {definitions} qreg q[1]; g{length} q;")


def loops(depth, count, *ops):
    for _ in range(depth):
        ops = [{"op": "repeat", "count": count, "ops": list(ops)}]
    return ops[0]


def angle(text):
    return request({"op": "rx", "qubits": [0], "params": [text]})


def observable(*terms):
    return {"e": {"type": "expectation", "observable": list(terms)}}


@pytest.mark.parametrize(
    ("oversized", "limit"),
    [
        (request(num_qubits=MAX_QUBITS + 1), f"limit is {MAX_QUBITS}"),
        (request(num_qubits=10**30), f"limit is {MAX_QUBITS}"),
        (program("qreg a[20]; qreg b[20];"), f"limit is {MAX_QUBITS}"),
        (program("qreg q[999999999999999999];"), f"limit is {MAX_QUBITS}"),
        (program("creg c[999999999999];"), "max_clbits"),
        (request(num_clbits=10**30), "max_clbits"),
        (request({"op": "measure", "qubits": [0], "clbits": [10**30]}), "max_clbits"),
        (chain(60, "x a;", 2), "max_ops"),
        (chain(60, "", 2), "max_expansion_steps"),
        (chain(20, f"rx({'1+' * 1000}1) a;", 2), "max_expansion_steps"),
        (chain(2000, "x a;", 1), "max_nesting"),
        (request(TROTTER | {"steps": 10**400}), "max_ops"),
        (request(TROTTER | {"order": 10**400}), "max_ops"),
        (request(loops(1, 10**400)), "max_ops"),
        (request(loops(1, 0, loops(1, 10**400, H))), "max_ops"),
        (request(loops(1, 0, TROTTER | {"steps": 10**9})), "max_ops"),
        (request(loops(3, 1000, H)), "max_ops"),
        (request(loops(1, 10_000, TROTTER | {"steps": 1000})), "max_ops"),
        (request(loops(1, 10**6, RECORD), num_qubits=10, outputs={"o": {"type": "amplitudes"}}), "max_result_bytes"),
        (request(num_qubits=13, outputs={"o": {"type": "density_matrix"}}), "max_result_bytes"),
        (request(num_qubits=30, outputs={"o": {"type": "most_likely", "k": 10**8}}), "max_result_bytes"),
        (request(H | {"when": {"clbits": [10**30], "equals": 0}}), "max_clbits"),
        (request(H | {"when": {"expr": "c[999999999999]"}}), "max_clbits"),
        (request(H | {"when": {"expr": "!" * 100_000}}), "max_nesting"),
        (request(H | {"when": {"expr": "c[0]^" * 100_000}}), "max_expression_terms"),
        (angle("(" * 100_000), "max_nesting"),
        (angle("-" * 100_000), "max_nesting"),
        (angle("1**" * 100_000), "max_nesting"),
        (angle("1+" * 100_000), "max_expression_terms"),
        (program("qreg q[1]; rx" + "(" * 100_000), "max_nesting"),
        (program("qreg q[1]; x q" + ",q" * 100_000), "max_list_length"),
        (program("".join(f"creg c{index}[0];" for index in range(5000))), "max_list_length"),
        (request(outputs={"o": {"type": "counts", "shots": 10**30}}), "max_shots"),
        (request({"op": "measure", "qubits": [0], "clbits": [4095]}, outputs=MOST_COUNTS), "max_shot_bytes"),
        (request(loops(1, 14, {"op": "record", "outputs": ["o"]}), outputs=MOST_COUNTS), "max_shot_bytes"),
        (request(num_qubits=26, outputs={"o": {"type": "amplitudes"}}), "max_result_bytes"),
        (request(num_qubits=MAX_QUBITS, outputs={"o": {"type": "probabilities"}}), "max_result_bytes"),
        (request(num_qubits=30, outputs={n: {"type": "samples", "shots": 10**7} for n in "ab"}), "max_result_bytes"),
        (request(num_qubits=30, outputs={n: {"type": "counts", "shots": 10**7} for n in "ab"}), "max_result_bytes"),
    ],
)
def test_the_defaults_refuse(oversized, limit):
    error = refusal(oversized)
    assert error.code == "limit_exceeded" and limit in error.detail and len(error.detail) < 300


@pytest.mark.parametrize(
    ("fitting", "limit", "amount"),
    [
        (request(H, H, H), "max_ops", 3),
        (program("qreg q[3]; creg c[3]; h q; h q; rccx q[0],q[1],q[2]; barrier q; measure q -> c;"), "max_ops", 12),
        (chain(3, "x a;", 2), "max_ops", 8),
        (request(loops(1, 5, H, {"op": "bit_flip", "qubits": [0, 1], "params": [0]})), "max_ops", 16),
        (request(loops(64, 1, H)), "max_nesting", 64),
        (request({"op": "kraus", "qubits": [0, 1, 2], "matrices": [EYE]}), "max_table_entries", 16**3),
        (program("qreg q[1]; creg c[5]; if(c==1) x q; if(c==2) x q; if (c==1) x q;"), "max_expansion_steps", 10),
        (chain(3, "x a;", 1), "max_nesting", 4),
        (request(outputs={name: {"type": "counts"} for name in "abc"}), "max_outputs", 3),
        (request(outputs=observable({"pauli": "Z0"}, {"matrix": EYE, "qubits": [0, 1, 2]})), "max_terms", 65),
        (
            request(
                {"op": "unitary", "qubits": [0, 1, 2], "matrix": EYE},
                {"op": "diagonal", "qubits": [0], "values": as_pairs([1, 1j])},
                outputs=observable({"diagonal": [1, 2, 3, 4], "qubits": [0, 1]}),
            ),
            "max_table_entries",
            70,
        ),
    ],
)
def test_a_limit_admits_its_own_value_and_no_more(fitting, limit, amount):
    check_job(fitting, Limits(**{limit: amount}))
    assert f"the limit is {amount - 1:,} ({limit})" in refusal(fitting, **{limit: amount - 1}).detail


def test_endless_nesting_is_refused_in_either_form():
    assert refusal(request(loops(150, 1, H))).code == "invalid_json"
    with pytest.raises(InvalidRequest, match="nested too deeply"):
        check_job(request(loops(1000, 1, H)))


def test_the_body_is_limited():
    assert "max_body_bytes" in refusal(request(), max_body_bytes=10).detail


@pytest.mark.parametrize(
    "large",
    [
        request(TROTTER | {"steps": 1_000_000}),
        request(num_qubits=25, outputs={"o": {"type": "amplitudes"}}),
        request(num_qubits=MAX_QUBITS, outputs={"o": {"type": "counts", "shots": 10**7}}),
    ],
)
def test_the_defaults_admit_real_use(large):
    assert check_job(large).num_qubits == large["circuit"]["num_qubits"]
