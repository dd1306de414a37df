"""A user who works out, with the reference simulator, what every answer of the service must be."""

import time
from dataclasses import dataclass, field

import numpy as np

from tests.faults.cues import named
from tests.reference import simulate
from tests.service.qureg_support import (
    as_pairs,
    assert_close,
    combine,
    copy_of,
    create,
    describe,
    gate,
    get,
    npy_bytes,
    put,
    random_state,
    state_of,
)
from tests.service.support import download, finished

QUBITS = 4
LARGE_QUBITS = 17
"""Their amplitudes are stored in several pieces."""
TOLERANCE = 1e-9
STATE = {"state": {"type": "amplitudes"}}


@dataclass
class Qureg:
    id: str
    state: np.ndarray
    version: int = 0
    created_at: float = field(default_factory=time.time)


@dataclass
class Job:
    request: dict
    qureg: Qureg | None = None
    other: Qureg | None = None
    """The qureg that it reads."""
    id: str | None = None
    cancel_answer: str | None = None
    proper_end: str = "completed"

    @property
    def name(self):
        return self.request["name"]


class User:
    """Check the jobs on a qureg in the order posted. A job that did not complete must have had no effect."""

    def __init__(self, api, seed=0):
        self.api, self.rng = api, np.random.default_rng(seed)
        self.quregs, self.ended = [], {}

    def gates(self, num_qubits=QUBITS):
        """Applying these twice, or not at all, gives another state."""
        first, second, third = self.rng.permutation(num_qubits)[:3].tolist()
        turns = [gate("u", qubit, params=self.rng.uniform(0.3, 2.8, 3).tolist()) for qubit in (first, third)]
        return [*turns, gate("cx", first, second), gate("cx", third, first)]

    def job(self, qureg=None, cue="plain", num_qubits=QUBITS, measures=False):
        measurement = [gate("measure", int(self.rng.integers(QUBITS)), clbits=[0])] if measures else []
        circuit = {"num_qubits": num_qubits, "ops": [*measurement, *self.gates(num_qubits)]}
        request = {"name": named(cue), "circuit": circuit, "outputs": STATE}
        return Job(request | ({"qureg": qureg.id} if qureg else {}), qureg)

    def large_job(self, cue="plain"):
        return self.job(cue=cue, num_qubits=LARGE_QUBITS)

    def doomed_job(self, qureg):
        """Fails after it has changed the state."""
        job = self.job(qureg)
        job.request["circuit"]["ops"] += [gate("reset", 0), gate("collapse", 0, outcomes=[1])]
        job.proper_end = "impossible_outcome"
        return job

    def job_from(self, other, qureg=None):
        job = self.job(qureg)
        job.other, job.request["initial_state"] = other, copy_of(other.id)
        return job

    def combination(self, qureg, other, cue="plain"):
        """Only for quregs with no job pending, since its weights come from their states."""
        job, weight = self.job(qureg, cue), 1 / np.linalg.norm(qureg.state + other.state / 2)
        job.other = other
        job.request["circuit"]["ops"].insert(0, combine(weight, other.id, weight / 2))
        return job

    def post(self, job, wait=0):
        job.id = self._post("/v1/jobs", job.request, wait)["id"]
        return job

    def post_batch(self, jobs, wait=0):
        items = self._post("/v1/batches", {"jobs": [job.request for job in jobs]}, wait)["items"]
        for job, item in zip(jobs, items, strict=True):
            job.id = item["id"]
        return jobs

    def cancel(self, job):
        response = self.api.post(f"/v1/jobs/{job.id}/cancel")
        assert response.status_code == 200, f"lost: {job.name}: {response.text}"
        job.cancel_answer = response.json()["status"]
        return job.cancel_answer

    def check(self, job):
        """Waits for the job's end, and returns `completed`, `cancelled` or the code of its failure."""
        response = self.api.get(f"/v1/jobs/{job.id}?wait=5")
        assert response.status_code == 200, f"lost: {job.name}: {response.text}"
        found = response.json() if response.json()["finished_at"] else finished(self.api, job.id)
        assert found["name"] == job.name
        assert found["status"] == job.cancel_answer if job.cancel_answer else found["status"] != "cancelled", found
        if found["status"] == "completed":
            self._check_result(job, found)
        else:
            assert found["results"] is None
        self.ended[job.id] = found | {"results": None}
        return found["error"]["code"] if found["error"] else found["status"]

    def assert_completed(self, *jobs):
        assert [self.check(job) for job in jobs] == ["completed"] * len(jobs)

    def run(self, job):
        self.assert_completed(self.post(job))

    def create(self, near=None):
        state, place = random_state(1 << QUBITS, self.rng), {"near": near.id} if near else {}
        given = {"type": "amplitudes", "values": as_pairs(state)}
        self.quregs.append(Qureg(create(self.api, QUBITS, initial_state=given, **place), state))
        return self.quregs[-1]

    def copy(self, source):
        started = time.time()
        self.quregs.append(Qureg(create(self.api, QUBITS, initial_state=copy_of(source.id)), source.state, 0, started))
        return self.quregs[-1]

    def upload(self, qureg):
        """An upload has no idempotency key. With `if_version`, the repeat of one that took effect is refused."""
        state = random_state(1 << QUBITS, self.rng)
        response = put(self.api, qureg.id, npy_bytes(state), if_version=qureg.version)
        assert response.status_code == 204 or response.json()["code"] == "version_conflict", response.text
        qureg.state, qureg.version = state, qureg.version + 1

    def delete(self, qureg):
        assert self.api.delete(f"/v1/quregs/{qureg.id}").status_code in (204, 404)  # A repeat gets 404.
        self.quregs.remove(qureg)

    def is_lost(self, qureg):
        response = get(self.api, qureg.id)
        return response.status_code == 409 and response.json()["code"] == "qureg_lost"

    def check_qureg(self, qureg):
        assert_close(state_of(self.api, qureg.id), qureg.state, TOLERANCE)
        assert describe(self.api, qureg.id)["version"] == qureg.version

    def _post(self, path, body, wait):
        response = self.api.post(path, json=body, params={"wait": wait})
        assert response.status_code in (200, 202), response.text
        return response.json()

    def _check_result(self, job, found):
        state, result = _state_after(job, found["clbits"]), found["results"]["state"]
        given = download(self.api, result) if result["value"] is None else np.array(result["value"]) @ [1, 1j]
        if job.qureg:
            job.qureg.state, job.qureg.version = state, job.qureg.version + 1
            assert found["qureg_version"] == job.qureg.version, f"lost or doubled before {job.name}"
        assert np.abs(given - state).max() < TOLERANCE, f"wrong: {job.name}"


def _state_after(job, clbits):
    circuit = job.request["circuit"]
    start = job.other if "initial_state" in job.request else job.qureg
    state, (first, *rest) = start and start.state, circuit["ops"]
    if first["op"] == "measure":
        state = state * (np.arange(len(state)) >> first["qubits"][0] & 1 == int(clbits))
        assert np.linalg.norm(state) > TOLERANCE, f"wrong: {job.name} measured what cannot be"
        state = state / np.linalg.norm(state)
    elif first["op"] == "combine":
        state = first["weight"] * state + first["terms"][0]["weight"] * job.other.state
    else:
        rest = circuit["ops"]
    return simulate(circuit["num_qubits"], rest, state)


def list_all(api, path):
    items, query = [], {"limit": 1000}
    while True:
        page = api.get(path, params=query).json()
        items += page["items"]
        if not page["next"]:
            return items
        query["cursor"] = page["next"]


def audit(api, users):
    """The service has each job and qureg of these users once, as they last saw it, and has no others."""
    seen = {job_id: job for user in users for job_id, job in user.ended.items()}
    stored = {job["id"]: job | {"results": None} for job in list_all(api, "/v1/jobs")}
    assert not seen.keys() - stored.keys(), f"lost: {[seen[job_id] for job_id in seen.keys() - stored.keys()]}"
    assert not stored.keys() - seen.keys(), f"doubled: {[stored[job_id] for job_id in stored.keys() - seen.keys()]}"
    assert not (changed := [(job, stored[job_id]) for job_id, job in seen.items() if job != stored[job_id]]), changed

    quregs = {qureg.id for user in users for qureg in user.quregs}
    assert {qureg["id"] for qureg in list_all(api, "/v1/quregs")} == quregs, "a qureg was lost or doubled"
    for user in users:
        for qureg in user.quregs:
            user.check_qureg(qureg)


def remove_everything(api):
    for path in ("/v1/jobs", "/v1/quregs"):
        for item in list_all(api, path):
            api.delete(f"{path}/{item['id']}")
