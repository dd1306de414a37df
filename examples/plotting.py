"""One look for the examples' plots."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def plot(file: str, title: str, x_label: str, y_label: str) -> Iterator[Any]:
    """Gives axes to draw on. The background is opaque, so that the picture reads on a dark page too."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 3.6), layout="constrained", facecolor="white")
    axes = figure.subplots()
    axes.set(title=title, xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    yield axes
    figure.savefig(file, dpi=110)
