"""Shows a completed job as text for people."""

import heapq
from collections.abc import Mapping, Sequence
from typing import Any

from ketserve.problems import plural
from ketserve.results import Job, Result

_MOST_ROWS = 32
_MOST_GRID_ROWS = 4
_BAR_WIDTH = 40
_NEGLIGIBLE = 1e-12

OutputRequest = Mapping[str, Any]


def describe_job(job: Job, requests: Mapping[str, OutputRequest]) -> str:
    """A result does not say whether a pair is a complex number or two records, so this needs the outputs asked for."""
    assert job.backend is not None and job.results is not None, "only a completed job has results"
    method = " as a density matrix" if job.backend.method == "density_matrix" else ""
    lines = [
        f"Ran {plural(job.num_qubits, 'qubit')}{method} in {job.timings.run_s:.4f} s on {job.backend.name} "
        f"({job.backend.device}, {job.backend.precision} precision, seed {job.seed})"
    ]
    if job.qureg is not None:
        lines.append(f"Qureg {job.qureg} is at version {job.qureg_version}")
    if job.clbits is not None:
        lines.append(f"Measured {job.clbits}")
    for name, result in job.results.items():
        lines += ["", name, *_indented(_result_rows(result, requests.get(name, {"type": "counts"})))]
    return "\n".join(lines)


def _result_rows(result: Result, request: OutputRequest) -> list[str]:
    value: Any = result.value
    if value is None:
        return [f"{result.dtype} array of shape {result.shape}, too large to show. Save it with --save-dir."]
    if value == []:
        return ["never recorded"]
    if _depth(value) == _depth_of_one(request):
        return _rows(value, request)
    lines = []
    for number, entry in enumerate(value[:_MOST_ROWS]):
        rows = _rows(entry, request)
        lines += [f"record {number}: {rows[0]}"] if len(rows) == 1 else [f"record {number}:", *_indented(rows)]
    return lines + _more(len(value) - _MOST_ROWS)


def _depth(value: object) -> int:
    return 1 + _depth(value[0]) if isinstance(value, list) else 0


def _depth_of_one(request: OutputRequest) -> int:
    """How deeply the lists of one evaluation are nested. Records add a level."""
    if request["type"] == "density_matrix":
        return 2 if "indices" in request else 3
    depths = {"amplitudes": 2, "probabilities": 1, "samples": 1, "inner_product": 1}
    return depths.get(request["type"], int(request.get("complex", False)))


def _rows(value: Any, request: OutputRequest) -> list[str]:
    match request["type"]:
        case "counts":
            labels, counts = zip(*sorted(value.items()), strict=True)
            return _histogram(labels, counts, [f"{count:,}" for count in counts])
        case "most_likely":
            return _number_rows(list(value), list(value.values()))
        case "samples":
            return [*value[:_MOST_ROWS], *_more(len(value) - _MOST_ROWS)]
        case "density_matrix" if "indices" not in request:
            return _matrix_rows(value)
        case "probabilities" | "amplitudes" | "density_matrix":
            indices = request.get("indices", range(len(value)))
            return _number_rows([str(index if isinstance(index, list) else [index]) for index in indices], value)
        case _:
            return [f"{_number(value):z.12g}"]


def _number(entry: float | list[float]) -> float | complex:
    return complex(*entry) if isinstance(entry, list) else entry


def _matrix_rows(matrix: list[list[list[float]]]) -> list[str]:
    """A small matrix as a grid, and a larger one as its largest entries."""
    if len(matrix) <= _MOST_GRID_ROWS:
        return ["  ".join(f"{_number(entry): z.6f}" for entry in row) for row in matrix]
    labels = [str([row, column]) for row in range(len(matrix)) for column in range(len(matrix))]
    return _number_rows(labels, [entry for row in matrix for entry in row])


def _number_rows(labels: Sequence[str], entries: Sequence[float | list[float]]) -> list[str]:
    numbers = list(map(_number, entries))
    return _histogram(labels, [abs(number) for number in numbers], [f"{number:z.6f}" for number in numbers])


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
