"""How the checks of a request say what is wrong, and where."""

import reprlib
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from ketserve.errors import InvalidRequest
from ketserve.limits import Limits

_Part = TypeVar("_Part")
_MOST_CANDIDATES = 4096
_SHORT = reprlib.Repr()
_SHORT.maxlevel = 2
_SHORT.maxstring = 60

_COUNTED = {
    "max_body_bytes": ("bytes in the body", "Send a smaller request"),
    "max_json_marks": ("commas, and opening brackets and braces, in the body", "Send a smaller request"),
    "max_ops": ("ops after expansion", "Shorten the circuit"),
    "max_expansion_steps": ("steps to expand gate definitions, conditions and noise rules", "Simplify them"),
    "max_nesting": ("levels of nesting", "Flatten it"),
    "max_expression_terms": ("terms in one expression", "Simplify it"),
    "max_list_length": ("registers, parameters or operands", "Use fewer"),
    "max_clbits": ("clbits", "Use fewer clbits"),
    "max_table_entries": ("entries in diagonals and wide matrices", "Use fewer or smaller ones"),
    "max_terms": ("observable terms", "Spread the terms over several jobs"),
    "max_sweep_points": ("points", "Spread the points over several requests"),
    "max_sweep_values": ("values of swept parameters", "Spread the points over several requests"),
    "max_formula_steps": ("steps to check the expressions at every point", "Simplify them, or use fewer points"),
    "max_noise_rules": ("names in noise rules", "Use fewer rules"),
    "max_trajectories": ("trajectories", "Spread them over several jobs"),
    "max_batch_jobs": ("jobs", "Spread them over several batches"),
    "max_batch_bytes": ("bytes of defaults in all the jobs", "Use a sweep, or several batches"),
    "max_outputs": ("outputs", "Spread the outputs over several jobs"),
    "max_named_quregs": ("quregs named in one request", "Spread them over several jobs"),
    "max_shots": ("shots", "Spread the shots over several jobs"),
    "max_shot_bytes": ("bytes to hold the shots", "Ask for fewer clbits, shots or records"),
    "max_result_bytes": ("bytes of results", "Ask for fewer qubits, indices, shots, points or records"),
}


class Problem(Exception):
    """A reason to refuse a request. Its place is filled in from the inside out, as it passes each caller."""

    def __init__(self, message: str, place: str = "", code: str = "invalid_request") -> None:
        super().__init__(message)
        self.message = message
        self.place = place
        self.code = code

    def under(self, parent: str) -> "Problem":
        return Problem(self.message, ".".join(filter(None, (parent, self.place))), self.code)


class at:
    """Puts the problems raised inside under a place. It is entered too often to be a generator."""

    def __init__(self, place: str) -> None:
        self._place = place

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Problem):
            raise error.under(self._place) from None


@contextmanager
def refusing() -> Iterator[None]:
    """Turns a problem into the error that callers see."""
    try:
        # The checks refuse whatever overflows, so NumPy need not warn of it.
        with np.errstate(all="ignore"):
            yield
    except Problem as problem:
        detail = f"{problem.place}: {problem.message}" if problem.place else problem.message
        raise InvalidRequest(problem.code, detail) from None


def show(value: object) -> str:
    """A value from a request, escaped and cut short enough for a message."""
    return _SHORT.repr(value)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(name: str, known: Iterable[str]) -> str:
    """A question that offers the nearest known name, with a space before it, or nothing."""
    candidates = islice(known, _MOST_CANDIDATES)
    by_lower_case = {candidate.lower(): candidate for candidate in candidates if len(candidate) <= _SHORT.maxstring}
    nearest = get_close_matches(name[: _SHORT.maxstring].lower(), by_lower_case, n=1)
    return f" Did you mean {show(by_lower_case[nearest[0]])}?" if nearest else ""


def not_supported(feature: str, remedy: str, place: str = "") -> Problem:
    return Problem(f"{feature} is not supported. {remedy}.", place, "not_supported")


def check_limit(limits: Limits, name: str, amount: int) -> None:
    limit = getattr(limits, name)
    if amount > limit:
        things, remedy = _COUNTED[name]
        received = f"{amount:,}" if amount < 10**18 else "10^18 or more"
        raise Problem(f"{received} {things}, but the limit is {limit:,} ({name}). {remedy}.", code="limit_exceeded")


class Budget:
    """Running totals for the limits that apply to a request as a whole, be it one job or a batch."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._spent: dict[str, int] = dict.fromkeys(_COUNTED, 0)
        self._by_earlier_jobs = self._spent.copy()
        self._shared: dict[Hashable, tuple[Any, dict[str, int]]] = {}

    def spend(self, name: str, amount: int) -> None:
        self._spent[name] = total = self._spent[name] + amount
        if total > getattr(self.limits, name):
            check_limit(self.limits, name, self.spent_by_job(name))
            things, limit = _COUNTED[name][0], getattr(self.limits, name)
            finding = f"{total:,} {things} in the jobs so far, but the limit is {limit:,} ({name}) for a whole batch"
            raise Problem(f"{finding}. Spread the jobs over several batches.", code="limit_exceeded")

    def spent_by_job(self, name: str) -> int:
        return self._spent[name] - self._by_earlier_jobs[name]

    def start_job(self) -> None:
        self._by_earlier_jobs = self._spent.copy()

    def share(self, key: Hashable, read: Callable[[], _Part], place: str = "") -> _Part:
        """Reads a part that several jobs have in common only once. Each still pays, as each stores and runs it."""
        if key not in self._shared:
            before, part = self._spent.copy(), read()
            costs = {name: total - before[name] for name, total in self._spent.items() if total > before[name]}
            self._shared[key] = part, costs
            return part
        known: _Part = self._shared[key][0]
        try:
            for name, amount in self._shared[key][1].items():
                self.spend(name, amount)
        except Problem as problem:
            raise problem.under(place) from None
        return known
