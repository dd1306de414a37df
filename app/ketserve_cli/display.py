"""Shows a completed job as text for people."""

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from ketserve.problems import plural
from ketserve.results import Job, Result

_MOST_ROWS = 32
_MOST_GRID_ROWS = 4
_MOST_NAMES_IN_LABEL = 3
_BAR_WIDTH = 40
_NEGLIGIBLE = 1e-12

OutputRequest = Mapping[str, Any]
_Axis = str | Mapping[str, Any]
"""What the lists at one depth run over: a noun, or the swept values of some parameters."""


def describe_job(job: Job, request: Mapping[str, Any]) -> str:
    """A result does not say whether a pair is a complex number or two records, so this needs the job's request."""
    assert job.backend is not None and job.results is not None, "only a completed job has results"
    method = " as a density matrix" if job.backend.method == "density_matrix" else ""
    lines = [
        f"Ran {plural(job.num_qubits, 'qubit')}{method} in {job.timings.run_s:.4f} s on {job.backend.name} "
        f"({job.backend.device}, {job.backend.precision} precision, seed {job.seed})"
    ]
    if job.backend.trajectories is not None:
        lines.append(f"Estimated from {job.backend.trajectories:,} trajectories, ± one standard error")
    if job.qureg is not None:
        lines.append(f"Qureg {job.qureg} is at version {job.qureg_version}")
    if job.clbits is not None:
        lines.append(f"Measured {job.clbits}")
    sweep = request.get("sweep") or []
    axes = sweep if isinstance(sweep, list) else [sweep]
    for name, result in job.results.items():
        output = request.get("outputs", {}).get(name, {"type": "counts"})
        lines += ["", name, *_indented(_result_rows(result, output, axes))]
    return "\n".join(lines)


def _result_rows(result: Result, request: OutputRequest, sweep: Sequence[_Axis]) -> list[str]:
    if result.value is None:
        return [f"{result.dtype} array of shape {result.shape}, too large to show. Save it with --save-dir."]
    if 0 in (shape := _shape(result.value)):
        return ["never recorded"]
    observables = ["observable"] if "observables" in request else []
    is_recorded = len(shape) > len(sweep) + len(observables) + _depth_of_one(request)
    axes = [*sweep, *(["record"] if is_recorded else []), *observables]
    if not axes:
        return _rows(result.value, result.stderr, request)
    lines = []
    for labels, value, stderr in islice(_evaluations(axes, result.value, result.stderr), _MOST_ROWS):
        label, rows = ", ".join(labels), _rows(value, stderr, request)
        lines += [f"{label}: {rows[0]}"] if len(rows) == 1 else [f"{label}:", *_indented(rows)]
    return lines + _more(math.prod(shape[: len(axes)]) - _MOST_ROWS)


def _shape(value: object) -> list[int]:
    return [len(value), *_shape(value[0] if value else None)] if isinstance(value, list) else []


def _evaluations(axes: Sequence[_Axis], value: Any, stderr: Any) -> Iterator[tuple[list[str], Any, Any]]:
    """Each with its label along every axis, its value and its standard error."""
    if not axes:
        yield [], value, stderr
        return
    for index, entry in enumerate(value):
        for labels, inner, error in _evaluations(axes[1:], entry, stderr and stderr[index]):
            yield [_label(axes[0], index), *labels], inner, error


def _label(axis: _Axis, index: int) -> str:
    if isinstance(axis, str):
        return f"{axis} {index}"
    if len(axis) > _MOST_NAMES_IN_LABEL:
        return f"point {index}"
    return ", ".join(f"{name}={values[index]:zg}" for name, values in axis.items())


def _depth_of_one(request: OutputRequest) -> int:
    """How deeply the lists of one evaluation are nested."""
    if request["type"] == "density_matrix":
        return 2 if "indices" in request else 3
    depths = {"amplitudes": 2, "probabilities": 1, "samples": 1, "inner_product": 1}
    return depths.get(request["type"], int(request.get("complex", False)))


def _rows(value: Any, stderr: Any, request: OutputRequest) -> list[str]:
    match request["type"]:
        case "counts":
            labels, counts = zip(*sorted(value.items()), strict=True)
            return _histogram(labels, counts, [f"{count:,}" for count in counts])
        case "most_likely" | "gradient":
            return _number_rows(list(value), list(value.values()), stderr and list(stderr.values()))
        case "samples":
            return [*value[:_MOST_ROWS], *_more(len(value) - _MOST_ROWS)]
        case "density_matrix" if "indices" not in request:
            return _matrix_rows(value, stderr)
        case "probabilities" | "amplitudes" | "density_matrix":
            indices = request.get("indices", range(len(value)))
            return _number_rows(
                [str(index if isinstance(index, list) else [index]) for index in indices], value, stderr
            )
        case _:
            return [f"{_number(value):z.12g}" if stderr is None else f"{_number(value):z.6g} ± {stderr:.2g}"]


def _number(entry: float | list[float]) -> float | complex:
    return complex(*entry) if isinstance(entry, list) else entry


def _matrix_rows(matrix: list[list[list[float]]], stderr: list[list[float]] | None) -> list[str]:
    """A small exact matrix as a grid, and any other as its largest entries."""
    if len(matrix) <= _MOST_GRID_ROWS and not stderr:
        return ["  ".join(f"{_number(entry): z.6f}" for entry in row) for row in matrix]
    labels = [str([row, column]) for row in range(len(matrix)) for column in range(len(matrix))]
    errors = [error for row in stderr or () for error in row]
    return _number_rows(labels, [entry for row in matrix for entry in row], errors)


def _number_rows(
    labels: Sequence[str], entries: Sequence[float | list[float]], errors: Sequence[float] | None
) -> list[str]:
    numbers = list(map(_number, entries))
    texts = [f"{number:z.6f}" + (f" ± {errors[row]:.6f}" if errors else "") for row, number in enumerate(numbers)]
    return _histogram(labels, [abs(number) for number in numbers], texts)


def _histogram(labels: Sequence[str], sizes: Sequence[float], texts: Sequence[str]) -> list[str]:
    """The largest entries, in the order given. A long list leaves out its zeros."""
    rows = [row for row, size in enumerate(sizes) if size > _NEGLIGIBLE or len(sizes) <= _MOST_ROWS]
    shown = sorted(heapq.nlargest(_MOST_ROWS, rows, key=sizes.__getitem__))
    label_width, text_width = (max((len(column[row]) for row in shown), default=0) for column in (labels, texts))
    scale = _BAR_WIDTH / max(*sizes, _NEGLIGIBLE)
    lines = [
        f"{labels[row]:>{label_width}}  {texts[row]:>{text_width}}  {'#' * round(sizes[row] * scale)}" for row in shown
    ]
    return [*map(str.rstrip, lines), *_more(len(sizes) - len(shown))]


def _indented(rows: list[str]) -> list[str]:
    return [f"  {row}" for row in rows]


def _more(count: int) -> list[str]:
    return [f"and {count:,} more. Show them all with --json."] if count > 0 else []
