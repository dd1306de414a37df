"""Jobs whose answers are known, whichever worker runs them and however often it starts again."""

import math

import pytest

from tests.service.qureg_support import gate, job_on
from tests.service.support import finished, on_z

SECONDS_OF_LAYERS = 3000
"""Keeps a core busy for long enough that a test can act while the job runs."""


def turn(angle):
    return gate("ry", 0, params=[angle])


def turned_job(angle, layers=0, num_qubits=16):
    """Entangles every qubit, undoes that, and then turns qubit 0."""
    layer = []
    for qubit in range(num_qubits):
        layer += [gate("u", qubit, params=[0.1 + qubit, 0.7, 0.3]), gate("cx", qubit, (qubit + 7) % num_qubits)]
    undoing = [op | {"inverse": True} for op in reversed(layer)]
    there_and_back = [{"op": "repeat", "count": layers, "ops": ops} for ops in (layer, undoing)]
    return {"circuit": {"num_qubits": num_qubits, "ops": [*there_and_back, turn(angle)]}, "outputs": {"z": on_z()}}


def turn_qureg(qureg, angle):
    return job_on(qureg, turn(angle), outputs={"z": on_z()})


def assert_turned(api, job_id, angle):
    job = finished(api, job_id)
    assert (job["status"], job["error"]) == ("completed", None)
    assert job["results"]["z"]["value"] == pytest.approx(math.cos(angle), rel=0, abs=1e-9)
    return job
