"""Finds the set of wires on which the most steps can run. It cuts a circuit into stages, and a stage into rounds.

A queue is an array with a row for each step still to run: the wires it moves, the wires it reads, and its number.
"""

from typing import NamedTuple

import numpy as np

from ketserve.values import Integers
from ketserve_kernels.bits import count_bits
from ketserve_kernels.jit import jit_helper

MOVED, READ, NUMBER = range(3)


class Quota(NamedTuple):
    """At most `most` of `wires` may be chosen."""

    wires: int
    most: int


@jit_helper
def _count_runnable(queue: Integers, chosen: int) -> int:
    frozen = watched = count = 0  # Wires that a step left behind moves, and wires that one reads.
    for row in range(len(queue)):
        moved, read = queue[row, MOVED], queue[row, READ]
        if moved & (~chosen | frozen | watched) | read & frozen:
            frozen |= moved
            watched |= read
            if not chosen & ~(frozen | watched):
                break
        elif moved:
            count += 1
    return count


@jit_helper
def _find_frontier(queue: Integers, chosen: int, everything: int, frontier: Integers) -> int:
    """Lists the wires moved by each step that waits only for them to be chosen."""
    frozen = watched = count = 0
    for row in range(len(queue)):
        moved, read = queue[row, MOVED], queue[row, READ]
        waits_for_others = moved & (frozen | watched) | read & frozen
        if waits_for_others or moved & ~chosen:
            if not waits_for_others:
                frontier[count] = moved
                count += 1
            frozen |= moved
            watched |= read
            if not everything & ~(frozen | watched):
                break
    return count


@jit_helper
def choose(queue: Integers, width: int, first: Quota, second: Quota, beam: int) -> tuple[int, int]:
    """The best set of at most `width` wires that a beam search finds, and how many moving steps it runs."""
    everything = 0
    for row in range(len(queue)):
        everything |= queue[row, MOVED]
    sets, gains = np.zeros((width + 1, beam), np.int64), np.zeros((width + 1, beam), np.int64)
    frontier = np.zeros(64, np.int64)
    best = best_gain = 0
    for size in range(width):
        for rank in range(beam if size else 1):
            chosen = sets[size, rank]
            if size and not chosen:
                continue
            for index in range(_find_frontier(queue, chosen, everything, frontier)):
                wider = chosen | frontier[index]
                level = count_bits(wider)
                if level > width or count_bits(wider & first.wires) > first.most:
                    continue
                if count_bits(wider & second.wires) > second.most:
                    continue
                worst, known = 0, False
                for other in range(beam):
                    known |= sets[level, other] == wider
                    if gains[level, other] <= gains[level, worst]:
                        worst = other
                gain = 0 if known else _count_runnable(queue, wider)
                if gain > gains[level, worst]:
                    sets[level, worst], gains[level, worst] = wider, gain
                if gain > best_gain:
                    best, best_gain = wider, gain
    return best, best_gain


@jit_helper
def take(queue: Integers, chosen: int) -> int:
    """Brings the steps that can run on `chosen` to the front, keeping both parts in order, and counts them."""
    left = np.empty((len(queue), 3), np.int64)
    frozen = watched = taken = 0
    for row in range(len(queue)):
        moved, read = queue[row, MOVED], queue[row, READ]
        if moved & (~chosen | frozen | watched) | read & frozen:
            frozen |= moved
            watched |= read
            for column in range(3):
                left[row - taken, column] = queue[row, column]
        else:
            for column in range(3):
                queue[taken, column] = queue[row, column]
            taken += 1
    for row in range(taken, len(queue)):
        for column in range(3):
            queue[row, column] = left[row - taken, column]
    return taken
