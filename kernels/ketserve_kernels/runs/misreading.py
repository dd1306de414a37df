"""Readout error on the bits that shots read from the state."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ketserve.values import Integers, Reals


class Reading(NamedTuple):
    qubit: int
    repeat: int
    """Tells apart the clbits that one qubit is measured into."""


def misread(words: Integers, readings: Mapping[int, Reading], chances: Reals, seed: np.random.SeedSequence) -> None:
    """Flips bits in place. Each reading has its own stream, so that all the outputs that show it agree."""
    for place, reading in readings.items():
        if not (most := chances[reading.qubit].max()):
            continue
        rng = np.random.default_rng(np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, *reading)))
        shots = rng.choice(len(words), rng.binomial(len(words), most), replace=False, shuffle=False)
        word, shift = words[:, place // 64], place % 64
        flips = rng.random(len(shots)) * most < chances[reading.qubit, word[shots] >> shift & 1]
        word[shots] ^= flips.astype(np.int64) << shift
