import cirq
import numpy as np
import pytest
from qiskit import QuantumCircuit, qasm2
from qiskit.circuit.library import RC3XGate
from qiskit.circuit.random import random_circuit
from qiskit.quantum_info import Statevector

from ketserve import InvalidRequest
from ketserve.jobs import read_qasm_job
from ketserve.limits import Limits
from ketserve.ops import OPS
from ketserve.output_types import Shots
from tests.client import interpreter
from tests.client.helpers import HEADER, final_state, qasm_job, refusal
from tests.random_circuits import random_state


def assert_read_as_qiskit_reads(text):
    circuit = qasm2.loads(text, custom_instructions=qasm2.LEGACY_CUSTOM_INSTRUCTIONS)
    start = random_state(np.random.default_rng(0), circuit.num_qubits)
    np.testing.assert_allclose(final_state(qasm_job(text), start), Statevector(start).evolve(circuit).data, atol=1e-10)


def assert_same_up_to_phase(received, expected):
    assert abs(np.vdot(received, expected)) == pytest.approx(1, abs=1e-9)


@pytest.mark.parametrize("op", [op for op in OPS if op.qelib], ids=lambda op: op.name)
def test_each_included_gate(op):
    params = ",".join(["2", "0.3", "-1.1", "pi/5"][: len(op.params)])
    operands = ",".join(f"q[{qubit}]" for qubit in [3, 0, 4, 1, 2][: op.num_qubits])
    assert_read_as_qiskit_reads(f"{HEADER}qreg q[5];" + f"{op.name}({params}) {operands};" * 3)


@pytest.mark.parametrize(
    "program",
    [
        "qreg q[2]; U(0.3,-0.2+1,4) q[0]; CX q[0],q[1];",
        "qreg b[2]; qreg a[1]; qreg c[2]; ry(1) b; cx a[0],c; cx b,c; ccx b,a[0],c; h a; cy b,c; barrier a,b[0];",
        "qreg q[1]; rx(-2^2+2^3^0.1-2^-1) q; rz(1-2-3/4/5*6) q; ry(sin(1)*cos(.2)/tan(3.)+ln(2)-exp(1E-1)+sqrt(2)) q;",
        "gate one(a,b) p,q { rx(a/b) q; cx p,q; } gate two(a) p,q { one(a,-2) q,p; barrier p; one(1,a^2) p,q; }"
        "qreg q[2]; two(0.4) q[0],q[1]; two(0.5) q[0],q[1];",
        "gate idle() a { } qreg q[1]; idle q; idle() q[0]; x() q[0];",
        "opaque unused(a) p,q; qreg q[1]; h q;",
        "qreg q[1]; qreg none[0]; h none; h q;",
        "qreg q[1]; u3(1,2,3) q[0]; u3( -1.5e-1, .2 ,3. ) q[0]; u3(1,(2),3) q[0]; u3(1,(2),3)q[0];",
    ],
)
def test_programs_read_as_in_qiskit(program):
    assert_read_as_qiskit_reads(HEADER + program)


@pytest.mark.parametrize("seed", range(6))
def test_qiskit_exports(seed):
    circuit = random_circuit(5, 10, max_operands=4, seed=seed)
    circuit.mcx([0, 1, 2, 3], 4)
    circuit.append(RC3XGate(), [4, 2, 0, 1])
    circuit.delay(10, 0)
    expected = Statevector(circuit).data
    circuit.measure_all()
    job = qasm_job(qasm2.dumps(circuit))
    assert_same_up_to_phase(final_state(job), expected)
    assert job.registers == {"meas": [0, 1, 2, 3, 4]}


def test_a_qiskit_export_with_a_matrix():
    circuit = QuantumCircuit(2)
    circuit.unitary(cirq.testing.random_unitary(4, random_state=1), [1, 0])
    assert_same_up_to_phase(final_state(qasm_job(qasm2.dumps(circuit))), Statevector(circuit).data)


@pytest.mark.parametrize("seed", range(6))
def test_cirq_exports(seed):
    qubits = cirq.LineQubit.range(4)
    gates = [cirq.H, cirq.X**0.5, cirq.Y**0.3, cirq.T, cirq.I, cirq.CZ**0.7, cirq.ISWAP, cirq.CNOT, cirq.SWAP]
    gates += [cirq.CCZ, cirq.CSWAP, cirq.FSimGate(0.3, 0.9), cirq.PhasedXPowGate(phase_exponent=0.2, exponent=0.4)]
    circuit = cirq.testing.random_circuit(qubits, 12, 0.9, {gate: gate.num_qubits() for gate in gates}, seed)
    expected = circuit.final_state_vector(qubit_order=qubits[::-1], dtype=np.complex128)
    circuit.append(cirq.measure(*qubits, key="result"))
    assert_same_up_to_phase(final_state(qasm_job(circuit.to_qasm(qubit_order=qubits))), expected)


@pytest.mark.parametrize(
    "program",
    [
        HEADER + "gate h a { x a; } qreg q[1]; h q;",
        'gate h a { U(pi,0,pi) a; } include "qelib1.inc"; qreg q[1]; h q;',
        HEADER + "qreg q[1]; z q; gate z a { x a; } z q;",
        HEADER + "gate X a { x a; } gate iswap(pi) x { X x; rz(pi) x; } qreg x[1]; iswap(0) x;",
    ],
)
def test_a_programs_own_names_win(program):
    assert final_state(qasm_job(program)).tolist() == [0, 1]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_files_read_the_same_however_they_were_saved(line_end, encoding):
    text = f"// état; x q[0];\n{HEADER}qreg\tq [ 2 ] ;;\nx // h\n q[1]; // end".replace("\n", line_end)
    for job in (read_qasm_job(text.encode(encoding), Limits()), qasm_job(text.encode(encoding).decode())):
        assert final_state(job).tolist() == [0, 0, 1, 0]


def test_registers_are_laid_end_to_end():
    job = qasm_job(HEADER + "qreg p[1]; creg b[1]; qreg q[2]; creg a[2]; creg z[1]; measure q -> a; measure p -> b;")
    assert (job.num_qubits, job.num_clbits, job.registers) == (3, 4, {"b": [0], "a": [1, 2], "z": [3]})
    assert job.outputs == {"counts": Shots("counts", 1024, (0, 1, 2, 3), True)}
    assert job.program().measured == {0: 0, 1: 1, 2: 2}


@pytest.mark.parametrize(
    ("statements", "read"),
    [
        ("x q; reset q[0]; measure q -> c;", 2),
        ("h q; reset q; reset q; measure q -> c;", 0),
        ("x q[1]; measure q -> c; if(c==2) x q[0]; if (c == 1) x q[1]; measure q -> c;", 3),
        ("x q; if(c==0) measure q -> c;", 3),
        ("x q; measure q[0] -> c[0]; if(c==1) reset q; measure q -> c;", 0),
        ("x q[0]; measure q -> c; if(c[0]==1) x q[1]; measure q -> c;", 3),
        (f"if(c==4) x q; if(c=={2**70}) x q; measure q -> c;", 0),
        ("gate g a, b { x a; cx a, b; } x q; x q; if(c==1) x q; if(c==1) x q; if(c==1) x q; g q[0], q[1];", 3),
        ("x q; measure q -> c; reset q; x q[0]; if(c==0) reset q; if(c==0) reset q; measure q -> c;", 1),
    ],
)
def test_reset_and_conditions(statements, read):
    ending = "" if "measure" in statements else "measure q -> c;"
    job = qasm_job(f"{HEADER}qreg q[2]; creg c[2]; {statements}{ending}")
    assert interpreter.run(job, np.diag([1.0, 0, 0, 0]), for_shots=True)[-1][read] == pytest.approx(1)


@pytest.mark.parametrize(
    ("statement", "text"),
    [
        ("if(q==1) x q;", "a creg is needed"),
        ("if(c=1) x q;", "expected '=='"),
        ("if(c==-1) x q;", "whole number"),
        ("if(c==1) barrier q;", "a gate call, 'measure' or 'reset'"),
        ("if(c==1) if(c==1) x q;", "a gate call, 'measure' or 'reset'"),
        ("if(c==1) rx q;", "takes 1 parameter"),
        ("if(c==1);", "expected a statement"),
        ("reset c;", "a qreg is needed"),
        ("reset(1) q;", "the name of a qreg"),
        ("gate g a { reset a; }", "a gate call, a barrier"),
    ],
)
def test_invalid_resets_and_conditions(statement, text):
    error = refusal({"circuit": {"qasm": f"{HEADER}qreg q[1]; creg c[1]; reset q; if(c==1) x q;\n{statement}"}})
    assert error.code == "invalid_qasm" and "line 4," in error.detail and text in error.detail


def test_a_posted_file_takes_shots_and_seed():
    job = read_qasm_job(b"qreg q[1];", Limits(), shots=77, seed=5)
    assert (job.outputs, job.seed) == ({"counts": Shots("counts", 77, (0,), False)}, 5)
    for options in ({"shots": 0}, {"shots": 10**9}, {"seed": -1}):
        with pytest.raises(InvalidRequest, match=next(iter(options))):
            read_qasm_job(b"qreg q[1];", Limits(), **options)


@pytest.mark.parametrize(
    ("statement", "column", "text"),
    [
        ("foo q[0];", 1, "unknown gate 'foo'"),
        ("H q[0];", 1, "Did you mean 'h'?"),
        ("x q[2];", 3, "index 2 is outside register 'q'"),
        ("x q[-1];", 5, "whole number"),
        ("x q[1.0];", 5, "whole number"),
        (f"x q[{'9' * 5000}];", 5, "at most 18 digits"),
        ("x r[0];", 3, "'r' is not declared"),
        ("x c[0];", 3, "'c' is a creg"),
        ("x q[0] x q[1];", 8, "expected ';', but found 'x'"),
        ("x q[0]", 7, "the end of the text"),
        ("cx q[0],q[0];", 1, "qubit 0 appears twice"),
        ("cx q,q[1];", 1, "qubit 1 appears twice"),
        ("cx q[0];", 1, "takes 2 qubits; received 1"),
        ("x;", 1, "takes 1 qubit; received 0"),
        ("rx q[0];", 1, "takes 1 parameter; received 0"),
        ("rx(1,2) q[0];", 1, "takes 1 parameter; received 2"),
        ("rx(1,) q[0];", 6, "expected a number"),
        ("rx((1) q[0];", 8, "expected ')'"),
        ("rx(1e999) q[0];", 4, "too large"),
        ("rx(nan) q[0];", 4, "unknown name 'nan'"),
        ("rx(1/0) q[0];", 1, "1 / 0 has no finite"),
        ("qreg c[1];", 6, "already declared"),
        (f"qreg {'r' * 300}[1];", 6, "at most 256 characters"),
        ("qreg r[3]; cx q,r;", 12, "sizes [2, 3]"),
        ("measure q -> c[0];", 1, "not one of each"),
        ("measure q[0] -> q[1];", 17, "'q' is a qreg"),
        ("gate g a { g a; }", 12, "unknown gate 'g'"),
        ("gate g a { x b; }", 14, "own qubits"),
        ("gate g a { x a[0]; }", 15, "expected ';'"),
        ("gate g a { rx(t) a; }", 15, "unknown name 't'"),
        ("gate g a { cx a,a; }", 12, "'a' appears twice"),
        ("gate g a { cx a; }", 12, "takes 2 qubits"),
        ("gate g a { measure a -> c; }", 12, "a gate call"),
        ("gate g a { x a;", 16, "'}'"),
        ("gate g(t,t) a { }", 1, "'t' appears twice"),
        ("gate g { }", 8, "a qubit's name"),
        ("gate g a { } gate g a { }", 14, "already defined"),
        ("gate U a { }", 1, "already defined"),
        ("gate g(t) a { rx(1/t) a; } g(0) q;", 28, "1 / 0"),
        ("opaque o a; o q[0];", 13, "opaque"),
        ('include "gates.inc";', 1, "only qelib1.inc"),
        ("OPENQASM 2.0;", 1, "first statement"),
        ("# note", 1, "found '#'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors_name_their_line_and_column(statement, column, text):
    error = refusal({"circuit": {"qasm": f"{HEADER}qreg q[2]; creg c[2]; // one\r\nx q[0];\n{statement}"}})
    assert error.code == "invalid_qasm"
    assert f"line 5, column {column}: " in error.detail and text in error.detail
    assert len(error.detail) < 300


@pytest.mark.parametrize(("program", "text"), [("", "no qubits"), ("qreg q[1]; h q;", 'include "qelib1.inc"')])
def test_incomplete_programs_get_a_remedy(program, text):
    assert text in refusal({"circuit": {"qasm": program}}).detail


@pytest.mark.parametrize(
    ("program", "line"),
    [
        ("OPENQASM 3.0;", 1),
        ('include "stdgates.inc";', 1),
    ],
)
def test_unsupported_statements_are_refused_by_line(program, line):
    error = refusal({"circuit": {"qasm": program}})
    assert error.code == "not_supported" and f"line {line}," in error.detail
