import numpy as np
import pytest

from ketserve.output_types import Amplitudes, DensityMatrix, MostLikely, Probabilities, Purity, Shots, TotalProbability
from tests import reference
from tests.client.helpers import expectation, ops_job
from tests.random_circuits import as_pairs, random_pauli, random_state

MEASURES = [{"op": "measure", "qubits": [0, 2], "clbits": [3, 0]}, {"op": "x", "qubits": [1]}]


def resolved(output, ops=()):
    return ops_job(3, list(ops), outputs={"o": output}).outputs["o"]


def observable(terms, num_qubits=3, **fields):
    output = {"type": "expectation", "observable": terms, **fields}
    return ops_job(num_qubits, [], outputs={"o": output}).outputs["o"].observables[0]


@pytest.mark.parametrize(
    ("output", "ops", "expected"),
    [
        ({"type": "probabilities"}, [], Probabilities((0, 1, 2), None)),
        ({"type": "probabilities", "qubits": [2, 0]}, [], Probabilities((2, 0), None)),
        ({"type": "amplitudes"}, [], Amplitudes(None)),
        ({"type": "most_likely"}, [], MostLikely(1)),
        ({"type": "most_likely", "k": 10**30}, [], MostLikely(8)),
        ({"type": "density_matrix"}, [], DensityMatrix((0, 1, 2), None)),
        ({"type": "density_matrix", "qubits": [2, 0]}, [], DensityMatrix((2, 0), None)),
        ({"type": "total_probability"}, [], TotalProbability()),
        ({"type": "purity"}, [], Purity()),
        ({"type": "samples"}, [], Shots("samples", 1024, (0, 1, 2), False)),
        ({"type": "counts", "shots": 5}, MEASURES, Shots("counts", 5, (0, 1, 2, 3), True)),
        ({"type": "counts", "clbits": [3, 1]}, MEASURES, Shots("counts", 1024, (3, 1), True)),
        ({"type": "counts", "qubits": [1, 0]}, MEASURES, Shots("counts", 1024, (1, 0), False)),
        ({"type": "counts"}, [{"op": "measure", "qubits": [1]}], Shots("counts", 1024, (0, 1), True)),
        ({"type": "counts"}, [*MEASURES, {"op": "measure", "qubits": [0]}], Shots("counts", 1024, (0, 1, 2, 3), True)),
    ],
)
def test_defaults_are_filled_in(output, ops, expected):
    assert resolved(output, ops) == expected


@pytest.mark.parametrize("kind", ["probabilities", "amplitudes"])
def test_indices_keep_their_order_and_repeats(kind):
    indices = resolved({"type": kind, "indices": [7, 0, 7]}).indices
    assert indices.tolist() == [7, 0, 7] and indices.dtype == np.int64


def test_entries_of_a_density_matrix_are_rows_and_columns():
    assert resolved({"type": "density_matrix", "indices": [[7, 0], [1, 2]]}).indices.tolist() == [[7, 0], [1, 2]]


@pytest.mark.parametrize("name", ["⟨Z₀⟩ at t=1", "a?b#c%2F", "<b>", "...", "n" * 128])
def test_names_are_any_reasonable_text(name):
    assert list(ops_job(1, [], outputs={name: {"type": "counts"}}).outputs) == [name]


@pytest.mark.parametrize("width", range(1, 7))
@pytest.mark.parametrize("hermitian", [True, False])
def test_observables_match_the_reference(width, hermitian):
    rng = np.random.default_rng(width)

    def numbers(*shape):
        return rng.normal(size=(*shape, 2)) @ [1, 0j if hermitian and len(shape) < 2 else 1j]

    qubits, matrix = rng.permutation(7)[:width].tolist(), numbers(1 << width, 1 << width)
    terms = [
        {"matrix": as_pairs(matrix + hermitian * matrix.conj().T), "qubits": qubits},
        *({"diagonal": as_pairs(numbers(1 << width)), "qubits": order} for order in (qubits, qubits, qubits[::-1])),
        *({"pauli": random_pauli(rng, rng.permutation(7)[:weight])} for weight in range(8)),
    ]
    terms = [term | {"coeff": as_pairs(numbers())} for term in terms]
    state = random_state(rng, 7)
    received = expectation(observable(terms, 7, complex=not hermitian), state)
    assert received == pytest.approx(reference.expectation(state, terms), abs=1e-11)


def test_equal_strings_are_merged():
    terms = [{"pauli": "X0 Z2"}, {"pauli": "z2 I1 x0", "coeff": 2}, {"pauli": "Y1"}]
    terms.append({"matrix": [[0, [0, 1]], [[0, -1], 0]], "qubits": [1]})
    assert [column.tolist() for column in observable(terms)[:3]] == [[0b001], [0b100], [3]]


def test_only_the_total_must_be_hermitian():
    ladders = [{"matrix": matrix, "qubits": [0]} for matrix in ([[0, 1], [0, 0]], [[0, 0], [1, 0]])]
    cancelling = [{"diagonal": [[2, 1], [0, -1]], "qubits": [1]}, {"pauli": "Z1", "coeff": [0, -1]}]
    total = observable(ladders + cancelling)
    assert [column.tolist() for column in total[:3]] == [[1], [0], [1]]
    assert total.diagonals[0].values.tolist() == [2, 0]


def test_an_observable_may_be_zero():
    assert [len(column) for column in observable([])] == [0, 0, 0, 0]
