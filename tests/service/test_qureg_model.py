"""Random sequences of operations, cancels and restarts, against plain arrays."""

import numpy as np
import pytest

from ketserve_worker import history
from tests.reference import simulate
from tests.service.qureg_support import (
    CSV,
    as_pairs,
    assert_close,
    combine,
    copy_of,
    create,
    describe,
    gate,
    job_on,
    put,
    random_state,
    state_of,
    upload,
)
from tests.service.support import SteppedWorker, read, submit

QUBITS = 3
SIZE = 1 << QUBITS


class Model:
    """Does each operation both through the API and on arrays. Jobs stay queued until something needs their end."""

    def __init__(self, api, redis_url, kind, seed):
        self.api, self.redis_url, self.kind = api, redis_url, kind
        self.rng, self.worker = np.random.default_rng(seed), SteppedWorker(redis_url)
        self.states, self.versions, self.expected_ends = {}, {}, {}

    def pick(self):
        return str(self.rng.choice(list(self.states)))

    def new_state(self):
        vector = random_state(SIZE, self.rng)
        return vector, np.outer(vector, vector.conj()) if self.kind == "density_matrix" else vector

    def some_gates(self):
        first, second, third = self.rng.permutation(QUBITS).tolist()
        angles = self.rng.uniform(-3, 3, 3).tolist()
        return [gate("u", first, params=angles), gate("cx", first, second), gate("swap", second, third)]

    def transformed(self, state, matrix):
        return matrix @ state @ matrix.conj().T if self.kind == "density_matrix" else matrix @ state

    def evolved(self, state, ops):
        return self.transformed(state, np.transpose([simulate(QUBITS, ops, column) for column in np.eye(SIZE)]))

    def weight(self, state):
        return np.trace(state).real if self.kind == "density_matrix" else np.vdot(state, state).real

    def send(self, qureg, *ops, ends="completed", **fields):
        job_id = submit(self.api, job_on(qureg, *ops, num_qubits=QUBITS, **fields))
        self.expected_ends[job_id] = ends
        return job_id

    def change(self, qureg, state):
        self.states[qureg] = state
        self.versions[qureg] = self.versions.get(qureg, -1) + 1

    def create(self):
        vector, state = self.new_state()
        given = {"type": "amplitudes", "values": as_pairs(vector)}
        self.change(create(self.api, QUBITS, kind=self.kind, initial_state=given), state)

    def copy(self):
        source = self.pick()
        self.change(create(self.api, QUBITS, kind=self.kind, initial_state=copy_of(source)), self.states[source])

    def delete(self):
        if len(self.states) > 2:
            qureg = self.pick()
            assert self.api.delete(f"/v1/quregs/{qureg}").status_code == 204
            del self.states[qureg]

    def apply(self):
        qureg, ops = self.pick(), self.some_gates()
        self.send(qureg, *ops, if_version=self.versions[qureg])
        self.change(qureg, self.evolved(self.states[qureg], ops))

    def start_from_another(self):
        qureg, source, ops = self.pick(), self.pick(), self.some_gates()
        self.send(qureg, *ops, initial_state=copy_of(source))
        self.change(qureg, self.evolved(self.states[source], ops))

    def start_afresh(self):
        qureg, (vector, state) = self.pick(), self.new_state()
        self.send(qureg, initial_state={"type": "amplitudes", "values": as_pairs(vector)})
        self.change(qureg, state)

    def combine(self):
        qureg, other = self.rng.choice(list(self.states), 2, replace=False).tolist()
        mixed = 0.75 * self.states[qureg] + 0.25 * self.states[other]
        scale = self.weight(mixed) ** (-1 if self.kind == "density_matrix" else -0.5)
        self.send(qureg, combine(0.75 * scale, other, 0.25 * scale))
        self.change(qureg, scale * mixed)

    def measure(self):
        qureg, qubit, ops = self.pick(), int(self.rng.integers(QUBITS)), self.some_gates()
        conditional = [op | {"when": {"clbits": [0], "equals": 1}} for op in ops]
        job_id = self.send(qureg, gate("measure", qubit, clbits=[0]), *conditional, seed=int(self.rng.integers(99)))
        self.worker.drain()
        outcome = int(read(self.api, job_id)["clbits"])
        projector = np.diag(np.arange(SIZE) >> qubit & 1 == outcome).astype(float)
        chance = self.weight(self.transformed(self.states[qureg], projector))
        self.change(qureg, self.evolved(self.transformed(self.states[qureg], projector / chance**0.5), ops * outcome))

    def fail(self):
        collapses = [gate("reset", 0), gate("collapse", 0, outcomes=[1])]
        self.send(self.pick(), *self.some_gates(), *collapses, ends="failed")

    def cancel_before_the_commit(self):
        self.worker.drain()
        job_id, stage = self.send(self.pick(), *self.some_gates(), ends="cancelled"), self.worker.store.stage
        self.worker.store.stage = lambda *arguments: self.api.post(f"/v1/jobs/{job_id}/cancel") and stage(*arguments)
        self.worker.drain()
        self.worker.store.stage = stage

    def upload(self):
        qureg, (_, state) = self.pick(), self.new_state()
        if self.rng.random() < 0.5:
            self.worker.during(upload, self.api, qureg, state)
        else:
            text = "".join(f"{entry.real},{entry.imag}\n" for entry in state.ravel("F"))
            assert self.worker.during(put, self.api, qureg, text, CSV).status_code == 204
        self.change(qureg, state)

    def restart(self):
        self.worker = SteppedWorker(self.redis_url)

    def check(self, qureg=None):
        qureg = qureg or self.pick()
        assert_close(self.worker.during(state_of, self.api, qureg), self.states[qureg], 1e-9)
        assert describe(self.api, qureg)["version"] == self.versions[qureg]


@pytest.mark.parametrize("kind", ["statevector", "density_matrix"])
@pytest.mark.parametrize("journal_bytes", [3000, 1 << 20])
def test_any_sequence_matches_the_arrays(api, redis_url, scripted, monkeypatch, kind, journal_bytes):
    monkeypatch.setattr(history, "LARGEST_JOURNAL_BYTES", journal_bytes)
    model = Model(api, redis_url, kind, seed=journal_bytes + len(kind))
    operations = [
        *(model.create, model.copy, model.delete, model.delete, model.apply, model.apply, model.apply),
        *(model.start_from_another, model.start_afresh, model.combine, model.measure, model.measure, model.upload),
        *(model.fail, model.cancel_before_the_commit, model.restart, model.check),
    ]
    model.create()
    model.copy()
    for number in model.rng.integers(len(operations), size=120):
        operations[number]()

    model.restart()
    for qureg in model.states:
        model.check(qureg)
    model.worker.drain()
    assert {job: read(api, job)["status"] for job in model.expected_ends} == model.expected_ends
