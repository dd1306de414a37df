import cirq
import numpy as np
import pytest

from ketserve.jobs import check_job
from ketserve.qsim import GATES
from tests.client.helpers import final_state, refusal
from tests.client.interpreter import outline
from tests.random_circuits import random_state

A, B = 0.7, -1.9
CIRQ_GATES = {
    "p": ([A], cirq.GlobalPhaseGate(np.exp(1j * A))),
    "id1": ([], cirq.I),
    **{name: ([], getattr(cirq, name.upper())) for name in ("h", "x", "y", "z", "s", "t", "cz", "cnot", "cx")},
    **{name: ([A], getattr(cirq, name)(A)) for name in ("rx", "ry", "rz")},
    "x_1_2": ([], cirq.X**0.5),
    "y_1_2": ([], cirq.Y**0.5),
    "hz_1_2": ([], cirq.PhasedXPowGate(phase_exponent=0.25, exponent=0.5)),
    "rxy": ([A, B], cirq.PhasedXPowGate(phase_exponent=A / np.pi, exponent=B / np.pi, global_shift=-0.5)),
    "id2": ([], cirq.IdentityGate(2)),
    "sw": ([], cirq.SWAP),
    "is": ([], cirq.ISWAP),
    "fs": ([A, B], cirq.FSimGate(A, B)),
    "cp": ([A], cirq.cphase(-A)),
}
CLEAN = "3\n0 h 0\n0 y_1_2 1\n1 c 0 rx 2 0.5\n2 m 1\n"


def qsim_job(text):
    return check_job({"circuit": {"qsim": text}})


@pytest.mark.parametrize("name", GATES)
@pytest.mark.parametrize("controls", [[], [3, 1]])
def test_gates_are_cirqs(name, controls):
    angles, gate = CIRQ_GATES[name]
    qubits, wires = [2, 0][: gate.num_qubits()], cirq.LineQubit.range(4)
    words = [0, *(["c", *controls] if controls else []), name, *qubits, *angles]
    operation = gate.on(*(wires[qubit] for qubit in qubits)).controlled_by(*(wires[qubit] for qubit in controls))
    start = random_state(np.random.default_rng(1), 4)
    received = final_state(qsim_job("4\n" + " ".join(map(str, words))), start)
    np.testing.assert_allclose(received, cirq.Circuit(operation).unitary(wires[::-1]) @ start, atol=1e-12)


def test_measurements_fill_successive_clbits():
    job = qsim_job("3\n0 m 1\n1 x 1\n1 m 2 0\n2 m 1")
    assert (job.num_clbits, outline(job), job.program().measured) == (4, ["Measure", "Apply1"], {1: 2, 2: 0, 3: 1})


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" ", " \t").replace("\n", " \n\n  "),
        "# A title; 7\n" + CLEAN.replace("\n", " # 0 x 0\n"),
        CLEAN.replace("0.5", "+5e-1").rstrip(),
        "3; h 0; y_1_2 1\nc 0 rx 2 .5; m 1",
    ],
)
def test_the_layout_does_not_matter(text):
    assert qsim_job(text).to_bytes() == qsim_job(CLEAN).to_bytes()


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("6 hh 0", "Did you mean 'h'?"),
        ("6 H 0", "unknown gate 'H'"),
        ("-1 h 0", "unknown gate '-1'"),
        ("6", "name is missing"),
        ("6 h 3", "no qubit 3"),
        ("6 h -1", "found '-1'"),
        ("6 h ²", "number of a qubit"),
        ("6 h " + "9" * 5000, "number of a qubit"),
        ("6 h 0 1", "takes 1 qubit and 0 angles"),
        ("6 fs 0 1 0.5", "takes 2 qubits and 2 angles"),
        ("6 cz 1 1", "appears twice"),
        ("6 rx 0 nan", "found 'nan'"),
        ("6 rx 0 1e999", "finite"),
        ("6 rx 0 0,5", "found '0,5'"),
        ("6 m", "1 qubit or more"),
        ("6 m 1 1", "appears twice"),
        ("6 c x 0", "1 control qubit or more"),
        ("6 c 0 m 1", "then one gate"),
        ("6 c 0", "name is missing"),
        ("6 c 0 x 0", "also acts on it"),
        ("4 h 1", "Sort the gates"),
        ("5 c 0 h 1", "qubit 0 already has a gate at time 5"),
    ],
)
def test_errors_name_their_line(line, text):
    error = refusal({"circuit": {"qsim": f"3\r\n\r\n# note\n5 h 0\n{line}\n"}})
    assert error.code == "invalid_qsim" and error.detail.startswith("circuit.qsim: line 5: ") and text in error.detail


@pytest.mark.parametrize(
    ("text", "code"),
    [
        *((text, "invalid_qsim") for text in ("", "# 3", "0", "0 h 0", "two")),
        ("36", "limit_exceeded"),
        ("1\nx 0\nx 0\nx 0\nx 0", "limit_exceeded"),
        ("1\nm 0\nm 0\nm 0", "limit_exceeded"),
        ("1\nrepeat 3", "not_supported"),
    ],
)
def test_whole_files_that_are_refused(text, code):
    assert refusal({"circuit": {"qsim": text}}, max_ops=3, max_clbits=2).code == code
