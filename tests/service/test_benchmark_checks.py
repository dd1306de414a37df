"""The service's benchmarks can tell a right answer from a wrong one."""

import numpy as np
import pytest

from benchmarks.small_circuits import OUTPUTS, SHOTS, random_circuit
from tests import reference


def exact_answer(circuit, output, rng):
    state = reference.simulate(circuit.num_qubits, circuit.ops)
    chances = np.abs(state) ** 2
    values = {
        "counts": {f"{index:b}": count for index, count in enumerate(rng.multinomial(SHOTS, chances / chances.sum()))},
        "expectation": reference.expectation(state, OUTPUTS["expectation"]["observable"]).real,
        "probabilities": chances.tolist(),
    }
    return {"status": "completed", "results": {output: {"value": values[output]}}}


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize(("num_qubits", "num_gates"), [(2, 10), (5, 30), (10, 100)])
def test_a_circuits_own_answer_passes_and_most_others_do_not(output, num_qubits, num_gates):
    rng = np.random.default_rng(0)
    circuits = [random_circuit(rng, num_qubits, num_gates) for _ in range(20)]
    answers = [exact_answer(circuit, output, rng) for circuit in circuits]
    assert all(circuit.agrees_with(answer) for circuit, answer in zip(circuits, answers, strict=True))
    assert sum(circuit.agrees_with(answer) for circuit, answer in zip(circuits[1:], answers, strict=False)) <= 4
