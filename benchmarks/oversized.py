"""Requests that are over a limit or meant to do harm, and some inside the limits that are slow to check."""

import json
from collections.abc import Callable
from itertools import islice, permutations
from typing import Any, NamedTuple

from ketserve.expressions import FUNCTIONS, INFIXES
from ketserve.limits import Limits

JSON, QASM = "application/json", "application/qasm"
HEADER = 'OPENQASM 2.0;\ninclude "qelib1.inc";\n'
_FULL = Limits().max_body_bytes - 100
_TOO_MANY = Limits().max_ops + 1


class Case(NamedTuple):
    name: str
    make_body: Callable[[], bytes]
    mention: str = ""
    """What the refusal's detail must say."""
    media_type: str = JSON
    path: str = "/v1/jobs"


def encode(request: object) -> bytes:
    return json.dumps(request, separators=(",", ":")).encode()


def job(*ops: dict[str, Any], num_qubits: int = 2, **fields: Any) -> bytes:
    return encode({"circuit": {"num_qubits": num_qubits, "ops": ops}, **fields})


def many_ops(count: int) -> bytes:
    op = b'{"op":"h","qubits":[0]}'
    return b'{"circuit":{"num_qubits":2,"ops":[' + (op + b",") * (count - 1) + op + b"]}}"


def program(text: str) -> bytes:
    return (HEADER + text).encode()


def doubling(levels: int, body: str = "rx(t) a;") -> bytes:
    """Each gate calls the one before it twice, with different arguments."""
    gates = "".join(f"gate g{level + 1}(t) a{{g{level}(t) a;g{level}(-t) a;}}" for level in range(levels))
    return program(f"gate g0(t) a{{{body}}}{gates}qreg q[1];g{levels}(1) q;")


def _angle(text: str) -> bytes:
    return job({"op": "rx", "qubits": [0], "params": [text]})


def _batch_of_forms() -> bytes:
    texts = [f"{name}(t)" for name in FUNCTIONS] + [f"t{sign}{other}" for sign in INFIXES for other in "t2"]
    circuit = {"num_qubits": 1, "ops": [{"op": "rx", "qubits": [0], "params": [text]} for text in texts]}
    return encode(
        {"defaults": {"circuit": circuit}, "jobs": [{"parameters": {"t": t / 20_000}} for t in range(1, 10_001)]}
    )


def _many_rules() -> bytes:
    triples = list(islice(permutations(range(24), 3), 10_000))
    rules = [{"after": ["ccx"], "qubits": qubits, "op": "depolarize", "params": [0.01]} for qubits in triples]
    return job(*({"op": "ccx", "qubits": qubits} for qubits in triples[:2000]), num_qubits=24, noise=rules)


REFUSED = (
    Case("a body over the limit", lambda: b" " * (_FULL + 101), "max_body_bytes"),
    Case("128 MiB of `[[[`", lambda: b"[" * _FULL, "max_json_marks"),
    Case("128 MiB of `0,0,0`", lambda: b'{"sweep":{"t":[' + b"0," * (_FULL // 2) + b"0]}}", "max_json_marks"),
    Case("128 MiB of `{},{}`", lambda: b'{"noise":[' + b"{}," * (_FULL // 3) + b"{}]}", "max_json_marks"),
    Case("1 MiB of `[[[`", lambda: b"[" * (1 << 20), "recursion limit"),
    Case("5 million ops in JSON", lambda: many_ops(5_000_000), "max_ops"),
    Case("one op too many in JSON", lambda: many_ops(_TOO_MANY), "max_ops"),
    Case("one op too many in QASM", lambda: program("qreg q[1];\n" + "h q[0];\n" * _TOO_MANY), "max_ops", QASM),
    Case("one op too many in qsim", lambda: encode({"circuit": {"qsim": "1\n" + "h 0\n" * _TOO_MANY}}), "max_ops"),
    Case("128 MiB of `;;;`", lambda: b";" * _FULL, "max_ops", QASM),
    Case("60 doubling definitions", lambda: doubling(60), "max_ops", QASM),
    Case("60 doubling definitions of nothing", lambda: doubling(60, ""), "max_expansion_steps", QASM),
    Case("a repeat of 10^30", lambda: job({"op": "repeat", "count": 10**30, "ops": []}), "max_ops"),
    Case("a million parentheses in JSON", lambda: _angle("(" * 10**6), "max_nesting"),
    Case("a million parentheses in QASM", lambda: program("qreg q[1];rx" + "(" * 10**6), "max_nesting", QASM),
    Case("`9**9**9**9`", lambda: _angle("9**9**9**9"), "no finite real value"),
    Case("`1e999999999`", lambda: program("qreg q[1];rx(1e999999999) q;"), "too large", QASM),
    Case("a number of a million digits", lambda: b'{"seed":' + b"9" * 10**6 + b"}", "out of range"),
    Case("a register of 10^17 qubits", lambda: program(f"qreg q[{10**17}];"), "limit is 35", QASM),
    Case("a register of 10^17 clbits", lambda: program(f"creg c[{10**17}];"), "max_clbits", QASM),
    Case("an include of a file", lambda: program('include "pyproject.toml";'), "only qelib1.inc", QASM),
    Case("36 qubits", lambda: job(num_qubits=36), "limit is 35"),
    Case("10^12 shots", lambda: job(outputs={"c": {"type": "counts", "shots": 10**12}}), "max_shots"),
    Case("a grid of 10^12 points", lambda: job(sweep=[{name: [0] * 1000} for name in "abcd"]), "max_sweep_points"),
    Case("2^30 amplitudes", lambda: job(num_qubits=30, outputs={"a": {"type": "amplitudes"}}), "max_result_bytes"),
    Case("a timeout of a year", lambda: job(timeout_s=3e7), "max_timeout_s"),
)
SLOW = (
    Case("21 doubling definitions: 2 million ops", lambda: doubling(21), media_type=QASM),
    Case("21 doubling definitions of nothing", lambda: doubling(21, ""), media_type=QASM),
    Case("10,000 noise rules on 2,000 distinct ops", _many_rules),
    Case("27 forms of expression in each of 10,000 jobs", _batch_of_forms, path="/v1/batches"),
)
