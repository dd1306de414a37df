"""Writes docs/ops.md from the op table: python -m tests.client.ops_page"""

from pathlib import Path

from ketserve.op_fields import UNITARY_TOLERANCE
from ketserve.ops import describe_ops

PAGE = Path(__file__).parents[2] / "docs" / "ops.md"

_OPENING = f"""\
<!-- Generated from client/ketserve/ops.py by `python -m tests.client.ops_page`. -->

# Ops

An op is `{{"op": name, "qubits": […], "params": […]}}`, plus the fields listed for it; those in brackets are optional.
Every op also takes `when`. The unitary ones, which are those above `barrier`, take `controls`, `control_values` and
`inverse`. [Circuits](circuits.md) and [Noise and measurement](noise-and-measurement.md) explain the fields, and
`GET /v1/info` returns this table as JSON.

- Gates that Qiskit also has use its matrices, global phase included. In a controlled gate the controls come first.
- Subscripts number an op's own qubits. In a state such as 01, the first qubit is the rightmost bit.
- `unitary`, `diagonal` and `compact_unitary` must be unitary within {UNITARY_TOLERANCE:g}, and are applied as typed.
- The last column marks the gates that OpenQASM programs get from `qelib1.inc`.

| Op | Qubits | Parameters | Fields | Meaning | QASM |
|---|---|---|---|---|---|
"""


def _row(op):
    fields = [f"`{name}`" for name in op["required_fields"]] + [f"[`{name}`]" for name in op["optional_fields"]]
    cells = (
        ", ".join(f"`{name}`" for name in (op["name"], *op["aliases"])),
        {None: "any", 0: "none"}.get(op["num_qubits"], str(op["num_qubits"])),
        ", ".join(op["params"]),
        ", ".join(fields),
        op["summary"],
        "yes" if op["in_qelib1"] else "",
    )
    return f"| {' | '.join(cells)} |\n"


def render():
    return _OPENING + "".join(map(_row, describe_ops()))


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
