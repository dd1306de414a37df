"""Tells how far some work has come."""

from collections.abc import Callable

Advance = Callable[[float], None]
"""Takes the share that is done. It is called often, and the share may sometimes fall."""


def part_of(advance: Advance, start: float, stop: float, whole: float) -> Advance:
    """For a piece of the work."""
    return lambda share: advance((start + share * (stop - start)) / whole)
