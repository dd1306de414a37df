"""Reads qsim's text format: the number of qubits, then a line for each gate, as `time name qubits parameters`."""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ketserve import matrices
from ketserve.circuit import Circuit, CircuitBuilder, Clbits
from ketserve.limits import LONG_TEXT, Limits
from ketserve.noise_rules import NoiseRules, add_channels, add_noisy_action, controlled_name
from ketserve.ops import OPS_BY_NAME
from ketserve.problems import Budget, Problem, check_limit, not_supported, plural, show, suggestion
from ketserve.program import Measure
from ketserve.scanner import NUMBER, plain_lines
from ketserve.sizing import check_qubit_count
from ketserve.values import Complexes, bit_mask, control_bits

_PLAIN_NUMBER = re.compile(rf"[-+]?{NUMBER}")
_STATEMENT = re.compile(r"#.*|([^\s#;][^\n#;]*+)")
_STARTS_A_WORD = np.array([bytes([byte]).isalnum() for byte in range(256)])
_MOST_DIGITS = 18
_MOST_WORDS = 128
"""More than any valid statement has."""
_SCRIPT_WORDS = {"noise", "if", "repeat", "do", "int", "float", "const", "println", "discard", "histogram"}


class _Gate(NamedTuple):
    op: str
    num_qubits: int
    num_params: int = 0
    convert: Callable[[Sequence[float]], Sequence[float]] | None = None
    """From qsim's parameters to the op's."""
    fields: dict[str, list[Complexes]] | None = None


def _square_root(generator: Complexes) -> _Gate:
    """The principal root of a matrix that squares to the identity, which has Cirq's phase."""
    return _Gate("unitary", 1, fields={"matrix": [((1 + 1j) * matrices.IDENTITY + (1 - 1j) * generator) / 2]})


GATES = {
    **{name: _Gate(name, 1) for name in ("h", "x", "y", "z", "s", "t")},
    **{name: _Gate(name, 1, 1) for name in ("rx", "ry", "rz")},
    "p": _Gate("global_phase", 0, 1),
    "id1": _Gate("id", 1),
    "x_1_2": _Gate("sx", 1),
    "y_1_2": _square_root(matrices.Y),
    "hz_1_2": _square_root((matrices.X + matrices.Y) * math.sqrt(0.5)),
    "rxy": _Gate("r", 1, 2, lambda angles: angles[::-1]),
    "id2": _Gate("id", 2),
    "cz": _Gate("cz", 2),
    "cnot": _Gate("cx", 2),
    "cx": _Gate("cx", 2),
    "sw": _Gate("swap", 2),
    "is": _Gate("iswap", 2),
    "fs": _Gate("fsim", 2, 2),
    "cp": _Gate("cp", 2, 1, lambda angles: [-angles[0]]),
}


def read_qsim(text: str, budget: Budget, rules: NoiseRules | None) -> Circuit:
    source = plain_lines(text)
    if len(source) > LONG_TEXT:
        _check_statement_count(source, budget.limits)
    reader, offset = None, 0
    try:
        for found in _STATEMENT.finditer(source):
            if found[1]:
                offset, words = found.start(), found[1].split(maxsplit=_MOST_WORDS)
                if reader is None:
                    reader = _Reader(_qubit_count(words), budget, rules)
                else:
                    reader.read(words)
        if reader is None:
            raise Problem("the text is empty. Start it with the number of qubits.")
    except Problem as problem:
        line = source.count("\n", 0, offset) + 1
        code = "invalid_qsim" if problem.code == "invalid_request" else problem.code
        raise Problem(f"line {line}: {problem.message}", code=code) from None
    return reader.finish()


def _check_statement_count(source: str, limits: Limits) -> None:
    """Refuses at once what would take many seconds to read. The first statement is no op."""
    if source.count("\n") > limits.max_ops:
        text = np.frombuffer(b"\n" + source.encode(errors="replace"), np.uint8)
        firsts = text[1:][text[:-1] == ord("\n")]
        check_limit(limits, "max_ops", int(np.count_nonzero(_STARTS_A_WORD[firsts])) - 1)


def _is_whole(word: str) -> bool:
    return word.isdigit() and word.isascii() and len(word) <= _MOST_DIGITS


def _qubit_count(words: list[str]) -> int:
    if len(words) > 1 or not _is_whole(words[0]) or not int(words[0]):
        raise Problem(f"the first line must hold only the number of qubits, 1 or more; received {show(words)}.")
    check_qubit_count(int(words[0]))
    return int(words[0])


def _qubits(words: list[str]) -> list[int]:
    for word in words:
        if not _is_whole(word):
            raise Problem(f"expected the number of a qubit, but found {show(word)}.")
    return list(map(int, words))


def _angle(word: str) -> float:
    if _PLAIN_NUMBER.fullmatch(word) and math.isfinite(angle := float(word)):
        return angle
    raise Problem(f"expected an angle in radians, as a finite number such as 0.5, but found {show(word)}.")


def _names(name: str, num_controls: int) -> tuple[str, ...]:
    """What noise rules may call a gate: the op that it means, or its name here unless that is another op's."""
    op = GATES[name].op
    controlled = controlled_name(op, num_controls)
    return (op, name) if controlled == op and name not in OPS_BY_NAME else (controlled,)


class _Reader:
    def __init__(self, num_qubits: int, budget: Budget, rules: NoiseRules | None) -> None:
        self._rules = rules
        self._num_qubits = num_qubits
        self._budget = budget
        self._builder = CircuitBuilder()
        self._clbits = Clbits(None, budget.limits)
        self._time = 0
        self._busy_mask = 0
        """The qubits that gates have already used at that time."""

    def finish(self) -> Circuit:
        return self._builder.finish(self._num_qubits, self._clbits.count)

    def read(self, words: list[str]) -> None:
        self._budget.spend("max_ops", 1)
        time = int(words.pop(0)) if _is_whole(words[0]) else None
        controls: list[int] = []
        if words and words[0] == "c":
            end = next((place for place in range(1, len(words)) if not _is_whole(words[place])), len(words))
            controls, words = _qubits(words[1:end]), words[end:]
            if not controls or words[:1] in (["c"], ["m"]):
                raise Problem("'c' takes 1 control qubit or more, and then one gate, as in '0 c 0 1 x 2'.")
        if not words:
            raise Problem("a gate's name is missing. Write a time, a name and qubits, as in '0 h 1'.")
        mask = self._measure(words[1:]) if words[0] == "m" else self._gate(words[0], words[1:], controls)
        if time is not None:
            self._occupy(time, mask)

    def _measure(self, words: list[str]) -> int:
        qubits = _qubits(words)
        if not qubits:
            raise Problem("'m' takes 1 qubit or more.")
        mask = bit_mask(qubits, self._num_qubits, "")
        clbits = range(self._clbits.count, self._clbits.count + len(qubits))
        self._clbits.use(clbits, "")
        match = self._rules.match(("measure", "m"), qubits) if self._rules else None
        add_noisy_action(Measure(tuple(qubits), tuple(clbits)), match, self._builder)
        return mask

    def _gate(self, name: str, words: list[str], controls: list[int]) -> int:
        gate = GATES.get(name)
        if gate is None:
            if name in _SCRIPT_WORDS:
                raise not_supported(f"qsim's statement {name!r}", "Write the circuit as JSON ops")
            raise Problem(
                f"unknown gate {show(name)}.{suggestion(name, GATES)} The gates are {' '.join(GATES)}, c and m."
            )
        if len(words) != gate.num_qubits + gate.num_params:
            wanted = f"{plural(gate.num_qubits, 'qubit')} and {plural(gate.num_params, 'angle')}"
            raise Problem(f"{name!r} takes {wanted}; received {show(words)}.")
        qubits = _qubits(words[: gate.num_qubits])
        mask = bit_mask(qubits, self._num_qubits, "")
        control = control_bits(controls, None, mask, self._num_qubits) if controls else (0, 0)
        params: Sequence[float] = [_angle(word) for word in words[gate.num_qubits :]] if gate.num_params else ()
        if gate.convert:
            params = gate.convert(params)
        match = self._rules and self._rules.match(_names(name, len(controls)), controls + qubits)
        if match:
            add_channels(match.before, self._builder)
        self._builder.add(gate.op, qubits, params, mask | control[0], control, fields=gate.fields)
        if match:
            add_channels(match.after, self._builder)
        return mask | control[0]

    def _occupy(self, time: int, mask: int) -> None:
        if time < self._time:
            raise Problem(f"time {time} comes after time {self._time}. Sort the gates by time.")
        if time > self._time:
            self._time, self._busy_mask = time, 0
        if shared := mask & self._busy_mask:
            raise Problem(f"qubit {shared.bit_length() - 1} already has a gate at time {time}. Give this a later time.")
        self._busy_mask |= mask
