"""Reads a job's circuit, in any of its formats, together with its noise rules."""

from collections.abc import Collection
from itertools import islice
from typing import NamedTuple

from ketserve.circuit import Circuit, CircuitBuilder
from ketserve.context import Context, Need
from ketserve.final_measurements import mark_final
from ketserve.formula_table import FinishedTable, FormulaTable
from ketserve.json_circuit import read_ops
from ketserve.noise_bits import has_channels
from ketserve.noise_rules import NoiseRules
from ketserve.problems import Problem, at, plural, show
from ketserve.qasm.reader import read_qasm
from ketserve.qsim import read_qsim
from ketserve.schema import CircuitRequest, JobRequest
from ketserve.steps import Tally, count_actions, count_runs
from ketserve.values import Integers

_MOST_WARNINGS = 20


class ReadCircuit(NamedTuple):
    """All that does not depend on the values of parameters."""

    circuit: Circuit
    """Its formulas have the table's first numbers and no values yet, and its noise is not yet counted."""
    table: FinishedTable
    tally: Tally
    runs: Integers | None
    """How often the op at each position runs, if there are channels or rules."""
    warnings: tuple[str, ...]
    needs: tuple[Need, ...]
    furthest_write: tuple[int, str]


def read_circuit(request: JobRequest, varying_names: frozenset[str], context: Context) -> ReadCircuit:
    """Jobs of a batch that take their circuit and rules from the defaults share one reading."""
    parts = id(request.get("circuit")), id(request.get("noise"))
    key = parts, varying_names, context.own_qureg, context.precision, frozenset(context.output_names)
    read = context.budget.share(key, lambda: _read(request, varying_names, context), "circuit")
    context.needs, context.furthest_write = list(read.needs), read.furthest_write
    return read


def _read(request: JobRequest, varying_names: Collection[str], context: Context) -> ReadCircuit:
    table, shape = FormulaTable(varying_names, context.budget.limits), context.own_shape
    rules = NoiseRules(request["noise"], table, context) if request.get("noise") else None
    with at("circuit"):
        circuit = _read_format(request.get("circuit"), table, rules, context)
        if not shape:
            circuit = circuit._replace(steps=mark_final(circuit.steps))
        elif circuit.num_qubits > shape.num_qubits:
            finding = f"it has {plural(circuit.num_qubits, 'qubit')}, but the qureg has only {shape.num_qubits}"
            raise Problem(f"{finding}. Use a larger qureg.")
        tally = count_actions(circuit.steps)
        # Each record carries its own copy of the final measurements before it.
        context.budget.spend("max_ops", tally.record_ops * len(tally.final_clbits))
    runs, warnings = None, []
    if rules or has_channels(circuit):
        runs = count_runs(circuit.steps, sum(len(group.positions) for group in circuit.groups))
    if rules and runs is not None:
        rules.check_qubits(context.state_qubits(circuit.num_qubits))
        warnings = list(islice(rules.warnings(runs), _MOST_WARNINGS + 1))
        if len(warnings) > _MOST_WARNINGS:
            warnings[-1] = f"noise: only the first {_MOST_WARNINGS} warnings about rules are listed."
    needs = tuple(context.needs)
    return ReadCircuit(circuit, table.finish(), tally, runs, tuple(warnings), needs, context.furthest_write)


def _read_format(
    request: CircuitRequest | None, table: FormulaTable, rules: NoiseRules | None, context: Context
) -> Circuit:
    shape = context.own_shape
    if request is None:
        if not shape:
            raise Problem("this field is required, unless the job is on a qureg.")
        return CircuitBuilder().finish(shape.num_qubits, 0)
    if request.keys() == {"qasm"}:
        with at("qasm"):
            return read_qasm(request["qasm"], context.budget, rules)
    if request.keys() == {"qsim"}:
        with at("qsim"):
            return read_qsim(request["qsim"], context.budget, rules)
    num_qubits = request.get("num_qubits", shape.num_qubits if shape else None)
    if num_qubits is None or request.keys() - {"num_qubits", "num_clbits"} != {"ops"}:
        raise Problem(
            f"give num_qubits and ops, or qasm alone, or qsim alone; received the fields {show(list(request))}."
        )
    return read_ops(request["ops"], num_qubits, request.get("num_clbits"), table, rules, context)
