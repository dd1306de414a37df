"""Runs programs on a density matrix for each value of the clbits, as plainly as their description allows."""

from collections import defaultdict
from functools import reduce
from itertools import product

import numpy as np

from ketserve.jobs import CheckedJob
from ketserve.operators import Kind
from ketserve.program import Apply, Latch, Measure, Record, Reset
from tests.client.helpers import apply_operator, gather

_PAULIS = {"I": np.eye(2), "X": np.eye(2)[::-1], "Y": np.array([[0, -1j], [1j, 0]]), "Z": np.diag([1, -1])}


def stored_program(job):
    return CheckedJob.from_bytes(job.to_bytes()).program()


def outline(job):
    """Each instruction's type, with a question mark if it has a condition, and an Apply's number of operators."""
    return [
        f"{type(step).__name__}{len(step.operators.kinds) if isinstance(step, Apply) else ''}{'?' * bool(step.when)}"
        for step in stored_program(job).instructions
    ]


def _kraus_set(kind, width, data):
    if kind == Kind.KRAUS:
        return data[1 : 1 + int(data[0].real) * 4**width].reshape(-1, 4**width)
    words = list(product("IXYZ" if kind == Kind.DEPOLARIZE else "IZ", repeat=width))
    chances = [1 - data[0]] + [data[0] / (len(words) - 1)] * (len(words) - 1)
    return [
        np.sqrt(p) * reduce(np.kron, map(_PAULIS.get, word)).ravel() for p, word in zip(chances, words, strict=True)
    ]


def apply(step, rho):
    operators, identity = step.operators, np.eye(len(rho), dtype=complex)
    for at, kind in enumerate(operators.kinds):
        targets = operators.targets[operators.target_starts[at] : operators.target_starts[at + 1]].tolist()
        tables = [operators.data[operators.data_starts[at] :]]
        if kind >= Kind.KRAUS:
            kind, tables = Kind.MATRIX, _kraus_set(kind, len(targets), tables[0])
        is_active = np.arange(len(rho)) & operators.control_masks[at] == operators.control_values[at]
        matrices = [
            np.array([apply_operator(kind, targets, table, column) for column in identity]).T for table in tables
        ]
        matrices = [np.where(is_active[:, None], matrix, identity) for matrix in matrices]
        rho = sum(matrix @ rho @ (identity if step.left_only else matrix.conj().T) for matrix in matrices)
    return rho


def measure(bits, rho, qubits, clbits):
    """Each outcome's clbits and unnormalised state."""
    for outcome in range(1 << len(qubits)):
        kept = gather(np.arange(len(rho)), qubits) == outcome
        read = {clbit: outcome >> place & 1 for place, clbit in enumerate(clbits)}
        yield tuple(read.get(clbit, bit) for clbit, bit in enumerate(bits)), rho * np.outer(kept, kept)


def reset(rho, qubits):
    for qubit in qubits:
        (_, zero), (_, one) = measure((), rho, [qubit], [])
        flipped = np.arange(len(rho)) ^ 1 << qubit
        rho = zero + one[np.ix_(flipped, flipped)]
    return rho


def advance(branches, successors):
    merged = defaultdict(float)
    for bits, rho in branches.items():
        for new_bits, new_rho in successors(bits, rho):
            if new_rho.any():
                merged[new_bits] += new_rho
    return merged


def clbit_chances(branches, num_clbits, measured=()):
    for clbit in measured:
        branches = advance(branches, lambda bits, rho, clbit=clbit: measure(bits, rho, [measured[clbit]], [clbit]))
    chances = np.zeros(1 << num_clbits)
    for bits, rho in branches.items():
        chances[sum(bit << place for place, bit in enumerate(bits[:num_clbits]))] += rho.trace().real
    return chances


def _successors(step, bits, rho, for_shots):
    holds = step.when is None or step.when.holds(lambda clbit: np.array([bits[clbit]])).all()
    match step:
        case Latch(clbit):
            return [((*bits[:clbit], int(holds), *bits[clbit + 1 :]), rho)]
        case Apply() if holds:
            return [(bits, apply(step, rho))]
        case Measure(qubits, clbits, is_final) if holds and (for_shots or not is_final):
            return measure(bits, rho, qubits, clbits)
        case Reset(qubits) if holds:
            return [(bits, reset(rho, qubits))]
    return [(bits, rho)]


def run(job, rho, for_shots=False):
    """At each record and at the end: the chances of the clbits for shots, and otherwise the average state."""
    program, seen = stored_program(job), []
    branches = {(0,) * program.num_clbits: rho}
    for step in [*program.instructions, Record((), program.measured)]:
        if isinstance(step, Record):
            seen.append(clbit_chances(branches, job.num_clbits, step.measured) if for_shots else sum(branches.values()))
        branches = advance(branches, lambda bits, rho, step=step: _successors(step, bits, rho, for_shots))
    return seen
