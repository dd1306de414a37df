"""An OpenQASM program's registers, laid end to end, and the operands that name their bits."""

from typing import NamedTuple

from ketserve.limits import Limits
from ketserve.problems import Problem, check_limit, plural, show
from ketserve.scanner import Scanner, SourceProblem
from ketserve.sizing import check_qubit_count

_MOST_DIGITS = 18
_LONGEST_NAME = 256
"""Register names are repeated in every description of the job."""

Operand = int | range
"""One bit, or a whole register."""


class Register(NamedTuple):
    keyword: str
    bits: range


class Registers:
    def __init__(self) -> None:
        self.sizes = {"qreg": 0, "creg": 0}
        self._by_name: dict[str, Register] = {}

    def declare(self, keyword: str, scanner: Scanner, limits: Limits) -> None:
        if scanner.token in self._by_name:
            raise SourceProblem(f"register {show(scanner.token)} is already declared. Rename one.", scanner.offset)
        if len(scanner.token) > _LONGEST_NAME:
            raise scanner.expected(f"a name of at most {_LONGEST_NAME} characters")
        name = scanner.take_kind("name", "a register's name")
        scanner.expect("[")
        start = self.sizes[keyword]
        self.sizes[keyword] += scanner.take_whole_number(_MOST_DIGITS)
        scanner.expect("]")
        self._by_name[name] = Register(keyword, range(start, self.sizes[keyword]))
        check_qubit_count(self.sizes["qreg"])
        check_limit(limits, "max_clbits", self.sizes["creg"])
        check_limit(limits, "max_list_length", len(self._by_name))

    def read_operand(self, keyword: str, scanner: Scanner) -> Operand:
        offset = scanner.offset
        name = scanner.take_kind("name", f"the name of a {keyword}")
        register = self._by_name.get(name)
        if register is None:
            raise SourceProblem(f"register {show(name)} is not declared. Declare it first with '{keyword}'.", offset)
        if register.keyword != keyword:
            raise SourceProblem(f"{show(name)} is a {register.keyword}, but a {keyword} is needed here.", offset)
        if not scanner.accept("["):
            return register.bits
        index = scanner.take_whole_number(_MOST_DIGITS)
        if index >= len(register.bits):
            extent = f"{plural(len(register.bits), 'bit')}, numbered from 0"
            raise SourceProblem(f"index {index} is outside register {show(name)}, which has {extent}.", offset)
        scanner.expect("]")
        return register.bits[index]

    def classical(self) -> dict[str, list[int]]:
        return {name: list(bits) for name, (keyword, bits) in self._by_name.items() if keyword == "creg"}


def broadcast(operands: list[Operand]) -> list[tuple[int, ...]]:
    """The bits of each application: whole registers advance together, and single bits repeat."""
    sizes = {len(operand) for operand in operands if isinstance(operand, range)}
    if len(sizes) > 1:
        raise Problem(f"whole registers in one statement must be of one size; received sizes {show(sorted(sizes))}.")
    return [
        tuple(operand[index] if isinstance(operand, range) else operand for operand in operands)
        for index in range(max(sizes, default=1))
    ]
