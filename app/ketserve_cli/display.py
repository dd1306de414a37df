"""Shows a completed job as text for people."""

import heapq
from collections.abc import Sequence

from ketserve.problems import plural
from ketserve.results import Job, Result

_MOST_ROWS = 32
_BAR_WIDTH = 40
_NEGLIGIBLE = 1e-12


def describe_job(job: Job) -> str:
    assert job.backend is not None and job.results is not None, "only a completed job has results"
    lines = [
        f"Ran {plural(job.num_qubits, 'qubit')} in {job.timings.run_s:.4f} s on {job.backend.name} "
        f"({job.backend.device}, {job.backend.precision} precision, seed {job.seed})"
    ]
    for name, result in job.results.items():
        lines += ["", name, *(f"  {row}" for row in _rows(result))]
    return "\n".join(lines)


def _rows(result: Result) -> list[str]:
    match result.value:
        case None:
            return [f"{result.dtype} array of shape {result.shape}, too large to show. Save it with --save-dir."]
        case dict(counts):
            return _histogram(list(counts), list(counts.values()), [f"{count:,}" for count in counts.values()])
        case list(samples) if result.dtype == "uint8":
            return [*map(str, samples[:_MOST_ROWS]), *_more(len(samples) - _MOST_ROWS)]
        case list(entries) if result.dtype:
            numbers = [complex(*entry) if isinstance(entry, tuple) else float(entry) for entry in entries]
            labels = [f"[{index}]" for index in range(len(numbers))]
            return _histogram(labels, [abs(number) for number in numbers], [f"{number:.6f}" for number in numbers])
        case [float(real), float(imaginary)]:
            return [f"{complex(real, imaginary):.12g}"]
        case number:
            return [f"{number:.12g}"]


def _histogram(labels: Sequence[str], sizes: Sequence[float], texts: Sequence[str]) -> list[str]:
    """The largest entries, in the order of their labels. A long list leaves out its zeros."""
    rows = [row for row, size in enumerate(sizes) if size > _NEGLIGIBLE or len(sizes) <= _MOST_ROWS]
    shown = heapq.nlargest(_MOST_ROWS, rows, key=sizes.__getitem__)
    shown.sort(key=lambda row: (len(labels[row]), labels[row]))
    label_width, text_width = (max((len(column[row]) for row in shown), default=0) for column in (labels, texts))
    scale = _BAR_WIDTH / max(*sizes, _NEGLIGIBLE)
    lines = [
        f"{labels[row]:>{label_width}}  {texts[row]:>{text_width}}  {'#' * round(sizes[row] * scale)}" for row in shown
    ]
    return [*map(str.rstrip, lines), *_more(len(sizes) - len(shown))]


def _more(count: int) -> list[str]:
    return [f"and {count:,} more. Show them all with --json."] if count > 0 else []
