"""Hamiltonians, as sums of Pauli strings."""

from collections.abc import Iterator
from itertools import combinations, islice, pairwise, product
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from ketserve.values import Reals


class Term(NamedTuple):
    weight: float
    letters: dict[int, str]


def weights_of(terms: list[Term]) -> Reals:
    return np.array([term.weight for term in terms])


def as_output(terms: list[Term], kind: str = "expectation") -> dict[str, Any]:
    strings = (" ".join(f"{letter}{qubit}" for qubit, letter in term.letters.items()) for term in terms)
    observable = [{"coeff": term.weight, "pauli": string} for term, string in zip(terms, strings, strict=True)]
    return {"type": kind, "observable": observable}


def heisenberg(width: int) -> list[Term]:
    """XX, YY and ZZ on each bond of an open chain."""
    return [Term(1.0, dict.fromkeys(bond, letter)) for bond in pairwise(range(width)) for letter in "XYZ"]


def all_zz(width: int, rng: Generator) -> list[Term]:
    return [Term(rng.normal(), dict.fromkeys(pair, "Z")) for pair in combinations(range(width), 2)]


def random_weight_4(width: int, rng: Generator) -> list[Term]:
    supports = (rng.permutation(width)[:4].tolist() for _ in range(200))
    return [Term(rng.normal(), {qubit: "XYZ"[rng.integers(3)] for qubit in qubits}) for qubits in supports]


def molecular(width: int, rng: Generator, count: int) -> list[Term]:
    """The shape of a molecule's Hamiltonian under the Jordan-Wigner mapping, with random weights.

    It has every Z and ZZ. Excitations on random orbitals make up the count: a fifth single, the rest double.
    """
    terms = [Term(rng.normal(), {qubit: "Z"}) for qubit in range(width)] + all_zz(width, rng)
    singles = list(islice(_single_excitations(width, rng), max(count - len(terms), 0) // 5))
    doubles = islice(_double_excitations(width, rng), max(count - len(terms) - len(singles), 0))
    return terms + [Term(0.1 * rng.normal(), letters) for letters in (*singles, *doubles)]


def _shuffled_orbitals(width: int, count: int, rng: Generator) -> list[list[int]]:
    orbitals: list[list[int]] = rng.permutation(list(combinations(range(width), count))).tolist()
    return orbitals


def _hop(first: int, last: int, ends: str) -> dict[int, str]:
    return {first: ends[0], **dict.fromkeys(range(first + 1, last), "Z"), last: ends[1]}


def _single_excitations(width: int, rng: Generator) -> Iterator[dict[int, str]]:
    """Each hop comes alone, and times the occupation of every other orbital."""
    for (first, last), ends in product(_shuffled_orbitals(width, 2, rng), ("XX", "YY")):
        yield (hop := _hop(first, last, ends))
        for other in sorted(set(range(width)) - {first, last}):
            yield {qubit: hop.get(qubit, "Z") for qubit in sorted(hop.keys() ^ {other})}


def _double_excitations(width: int, rng: Generator) -> Iterator[dict[int, str]]:
    """With real orbitals, six strings act on each four."""
    all_ends = "XXXX", "XXYY", "XYYX", "YXXY", "YYXX", "YYYY"
    for orbitals, ends in product(_shuffled_orbitals(width, 4, rng), all_ends):
        yield _hop(orbitals[0], orbitals[1], ends[:2]) | _hop(orbitals[2], orbitals[3], ends[2:])
