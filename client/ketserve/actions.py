"""Checks the ops that do not become operators."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ketserve.circuit import Clbits
from ketserve.context import Context
from ketserve.problems import Problem, at, plural, show, suggestion
from ketserve.program import Collapse, Combine, Condition, Measure, Record, Reset, SetAmplitudes
from ketserve.schema import OpRequest
from ketserve.steps import Action
from ketserve.values import WrittenComplex, check_magnitudes, read_numbers


class Site(NamedTuple):
    """One op of a request, whose `qubits` and `when` are already checked."""

    request: OpRequest
    when: Condition | None
    place: str
    state_qubits: int
    clbits: Clbits
    context: Context


ActionReader = Callable[[Site], Action]


def _one_for_each_qubit(site: Site, entries: Sequence[int], noun: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    qubits = site.request["qubits"]
    if len(entries) != len(qubits):
        raise Problem(
            f"expected {plural(len(qubits), noun)}, one for each qubit; received {show(entries)}.", f"{noun}s"
        )
    return tuple(qubits), tuple(entries)


def measure(site: Site) -> Measure:
    qubits, clbits = _one_for_each_qubit(site, site.request.get("clbits", site.request["qubits"]), "clbit")
    site.clbits.use(clbits, "clbits")
    return Measure(qubits, clbits, when=site.when)


def reset(site: Site) -> Reset:
    return Reset(tuple(site.request["qubits"]), when=site.when)


def collapse(site: Site) -> Collapse:
    return Collapse(*_one_for_each_qubit(site, site.request["outcomes"], "outcome"), site.place, when=site.when)


def normalize(site: Site) -> Collapse:
    return Collapse((), (), site.place, when=site.when)


def set_amplitudes(site: Site) -> SetAmplitudes:
    start, values = site.request.get("start", 0), check_magnitudes(read_numbers(site.request["values"]), "values")
    if not len(values):
        raise Problem("there is nothing to write. Give 1 value or more.", "values")
    # How many entries there are is known only once the method is.
    site.context.furthest_write = max(site.context.furthest_write, (start + len(values), site.place))
    return SetAmplitudes(start, values, when=site.when)


def combine(site: Site) -> Combine:
    weights: dict[str, complex] = {}
    for index, term in enumerate(site.request.get("terms", ())):
        qureg, place = term["qureg"], f"terms[{index}]"
        with at(f"{place}.qureg"):
            if qureg == site.context.own_qureg:
                raise Problem(f"{show(qureg)} is the job's own qureg. Give its factor as the op's weight instead.")
            site.context.require_same_kind(qureg, site.state_qubits, f"{site.place}.{place}", "combining with")
        weights[qureg] = weights.get(qureg, 0) + _weight(term.get("weight", 1), f"{place}.weight")
    return Combine(_weight(site.request.get("weight", 1), "weight"), tuple(weights.items()), when=site.when)


def _weight(written: WrittenComplex, place: str) -> complex:
    return complex(check_magnitudes(read_numbers([written]), place)[0])


def record(site: Site) -> Record:
    known = site.context.output_names
    names = []
    for index, name in enumerate(site.request["outputs"]):
        if not isinstance(name, str) or name not in known:
            remedy = "Define it under the job's outputs"
            raise Problem(
                f"no output is named {show(name)}.{suggestion(str(name), known)} {remedy}.", f"outputs[{index}]"
            )
        names.append(name)
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise Problem(f"{show(name)} appears twice. List each output once.", "outputs")
    return Record(tuple(names), {}, when=site.when)
