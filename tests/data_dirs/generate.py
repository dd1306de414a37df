"""Makes the fixture of a release: a small data directory that every later release must open.

    python -m tests.data_dirs.generate [CHECKOUT]

It runs a real `serve` from this checkout, or from another, and writes fixtures/VERSION.zip. Run it for each release,
and never again for one that is out. The archive holds `data/`, and `record.json` with what the service answered and
the plain ops from which a reference can work out each result.
"""

import json
import os
import shutil
import socket
import sys
import tempfile
import tomllib
from pathlib import Path

import redis

from tests import reference
from tests.service.qureg_support import copy_of, create, describe, gate, job_on, upload
from tests.service.support import PATIENCE_S, QASM_HEADER, ROOT, eventually, finished, long_job, read, serving

FIXTURES = Path(__file__).parent / "fixtures"
KEYS = ("first-fixture-key", "second-fixture-key")
QUBITS = 3

_CENTURY_S = 100 * 365 * 86_400
_LIFETIMES = [f"--{name}-s={_CENTURY_S}" for name in ("retention", "max-queue", "default-ttl", "max-ttl")]
_SOURCE_ROOTS = ("client", "app", "store", "worker", "kernels")
_LARGEST_BYTES = 256 << 10
_OUTPUTS = {"p": {"type": "probabilities"}, "counts": {"type": "counts", "shots": 100, "qubits": [0, 1, 2]}}
_DAMPING = gate("amplitude_damp", 1, params=[0.25])


def turns(angle):
    return [gate("ry", 0, params=[angle]), gate("cx", 0, 2), gate("u", 1, params=[0.7, angle, 0.2]), gate("ch", 1, 0)]


def job_of(ops, **fields):
    return {"circuit": {"num_qubits": QUBITS, "ops": ops}, "outputs": _OUTPUTS, **fields}


class Tenant:
    """Calls the service with one key, and notes the ops behind each job's points and each qureg."""

    def __init__(self, api, key):
        self._api, self._key = api, key
        self._points, self._histories, self._repeats = {}, {}, []

    @property
    def api(self):
        self._api.headers["Authorization"] = f"Bearer {self._key}"
        return self._api

    def post(self, path, request):
        headers = {"Content-Type": "application/json", "Idempotency-Key": f"request {len(self._repeats)}"}
        call = {"url": path, "content": json.dumps(request), "headers": headers}
        answer = self.api.post(**call).raise_for_status().json()
        ids = [item["id"] for item in answer.get("items", [answer])]
        self._repeats.append({"call": call, "ids": ids})
        return ids

    def submit(self, request, *points):
        (job_id,) = self.post("/v1/jobs", request)
        self._points[job_id] = points
        return job_id

    def submit_batch(self, circuits):
        ids = self.post("/v1/batches", {"defaults": {"seed": 7}, "jobs": [job_of(ops) for ops in circuits]})
        self._points |= {job_id: [ops] for job_id, ops in zip(ids, circuits, strict=True)}
        return ids

    def submit_each_kind(self, angle):
        ops, swept = turns(angle), [gate("rx", 2, params=["2*t"])]
        text = f"{QASM_HEADER}qreg q[3]; h q[1]; cry({angle}) q[1],q[2];"
        arrays = {"outputs": _OUTPUTS | {"amplitudes": {"type": "amplitudes"}}, "name": "état"}
        return [
            self.submit(job_of(ops, **arrays), ops),
            self.submit(job_of(ops, precision="single"), ops),
            self.submit(job_of([*ops, _DAMPING], method="density_matrix"), [*ops, _DAMPING]),
            self.submit(job_of([], circuit={"qasm": text}), [gate("h", 1), gate("cry", 1, 2, params=[angle])]),
            self.submit(
                job_of(ops + swept, sweep={"t": [0.25, 0.5]}), *([*ops, gate("rx", 2, params=[t])] for t in (0.5, 1))
            ),
            *self.submit_batch([turns(angle + step) for step in (1, 2, 3)]),
        ]

    def create(self, **fields):
        (qureg,) = self.post("/v1/quregs", {"num_qubits": QUBITS, **fields})
        self._histories[qureg] = []
        return qureg

    def copy(self, source):
        qureg = create(self.api, QUBITS, initial_state=copy_of(source))
        self._histories[qureg] = list(self._histories[source])
        return qureg

    def upload(self, qureg, ops):
        upload(self.api, qureg, reference.simulate(QUBITS, ops))
        self._histories[qureg] = list(ops)

    def apply(self, qureg, ops):
        self._histories[qureg] += ops
        return self.submit(job_on(qureg, *ops, num_qubits=QUBITS, outputs=_OUTPUTS), list(self._histories[qureg]))

    def measure(self, qureg):
        job = finished(self.api, self.submit(job_on(qureg, gate("measure", 0), num_qubits=QUBITS)))
        outcome = int(job["clbits"])
        projector = [[1 - outcome, 0], [0, outcome]]
        self._histories[qureg].append(gate("unitary", 0, matrix=projector))  # The reference takes any matrix.

    def record(self):
        return {
            "jobs": [{"answer": read(self.api, job_id), "points": points} for job_id, points in self._points.items()],
            "quregs": [{"answer": describe(self.api, qureg), "ops": ops} for qureg, ops in self._histories.items()],
            "repeats": self._repeats,
        }


def _do_finished_work(first, second):
    """Returns a qureg with only a journal, one with a file and a journal, and a density matrix."""
    first.submit_each_kind(0.4)
    first.submit(job_of([gate("collapse", 0, outcomes=[1])]))
    first.api.post(f"/v1/jobs/{first.submit(long_job(20))}/cancel")
    journalled, saved = first.create(), first.create(precision="single")
    first.apply(journalled, turns(1.1))
    first.measure(journalled)
    first.copy(journalled)
    first.upload(saved, turns(2.2))
    first.apply(saved, turns(0.3))

    mixed = second.create(kind="density_matrix")
    second.submit(job_of(turns(0.9)), turns(0.9))
    finished(second.api, second.apply(mixed, [*turns(1.7), _DAMPING]))
    return journalled, saved, mixed


def _compact(data_dir):
    """Leaves out RQ's note of the worker, which names the host and would expire within minutes."""
    with redis.Redis(unix_socket_path=str(data_dir / "redis.sock")) as stored:
        stored.delete(*stored.keys("rq:worker:*"))
        stored.bgrewriteaof()
        eventually(lambda: not stored.info("persistence")["aof_rewrite_in_progress"])


def generate(checkout, folder):
    data_dir, sources = folder / "data", os.pathsep.join(str(checkout / root) for root in _SOURCE_ROOTS)
    variables = {"KETSERVE_API_KEYS": ",".join(KEYS), "PYTHONPATH": sources}
    with serving(data_dir, "--worker-id=fixture", "--memory-limit=1GiB", *_LIFETIMES, **variables) as served:
        first, second = tenants = [Tenant(served.api, key) for key in KEYS]
        journalled, saved, mixed = _do_finished_work(first, second)
        (worker,) = (child for child in served.descendants() if "worker" in child.cmdline())
        worker.suspend()  # What follows stays queued, and lands in the incremental part of the append-only file.
        _compact(data_dir)
        first.submit_each_kind(1.3)
        first.apply(journalled, turns(0.6))
        first.apply(saved, turns(0.8))
        second.apply(mixed, [_DAMPING, *turns(0.5)])
        record = {key: tenant.record() for key, tenant in zip(KEYS, tenants, strict=True)}
        served.process.terminate()
        worker.kill()
        assert served.process.wait(PATIENCE_S) == 0
    (data_dir / "redis.log").unlink()
    (folder / "record.json").write_text(json.dumps(record))

    content = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert len(content) < _LARGEST_BYTES
    for private in (f"\n{socket.gethostname()}", folder, checkout, sys.prefix):
        assert os.fsencode(private) not in content, private


def release_of(checkout):
    return tomllib.loads((checkout / "pyproject.toml").read_text())["project"]["version"]


if __name__ == "__main__":
    source = Path(*sys.argv[1:] or [ROOT]).resolve()
    with tempfile.TemporaryDirectory() as temporary:
        generate(source, Path(temporary))
        print(shutil.make_archive(str(FIXTURES / release_of(source)), "zip", temporary))
