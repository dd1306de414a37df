"""`serve` on a small disk of its own, which fills up."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from ketserve_store.disk_room import SPARE_BYTES
from tests.faults.model import QUBITS, audit
from tests.faults.stack import children, serving_with_cues
from tests.service.qureg_support import copy_of, get, npy_bytes, put, random_state
from tests.service.support import BELL_JOB, assert_problem, background, eventually, ketserve_command

MOUNT = 'mount -t tmpfs -o size=320m disk "$0" && echo mounted && read line'


class Disk:
    def __init__(self, path):
        self.path, self.data_dir, self._filler = path, path / "data", path / "filler"

    @property
    def free_bytes(self):
        return shutil.disk_usage(self.path).free

    def fill(self, leaving_bytes):
        with self._filler.open("ab") as filler:
            while (excess := self.free_bytes - leaving_bytes) > 0:
                os.posix_fallocate(filler.fileno(), os.fstat(filler.fileno()).st_size, min(excess, 1 << 20))

    def clear(self):
        self._filler.unlink()


@pytest.fixture
def disk(tmp_path):
    """Mounted in a namespace of its own, so that it needs no root and goes when its process does."""
    if not shutil.which("unshare"):
        pytest.skip("unshare is not installed")
    (place := tmp_path / "disk").mkdir()
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", MOUNT, place]
    with background(args=command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this user may not mount a tmpfs")
        yield Disk(Path(f"/proc/{holder.pid}/root{place}"))


def test_with_no_room_for_states_transfers_fail_and_jobs_go_on(tmp_path, disk):
    with serving_with_cues(tmp_path, disk.data_dir) as (served, _, user):
        qureg, other, api = user.create(), user.create(), served.api
        disk.fill(leaving_bytes=2 * SPARE_BYTES)
        assert_problem(put(api, qureg.id, npy_bytes(random_state(1 << QUBITS))), 503, "disk_full")
        assert_problem(get(api, qureg.id), 503, "disk_full")
        assert_problem(api.post("/v1/quregs", json={"initial_state": copy_of(qureg.id)}), 503, "disk_full")
        assert user.check(user.post(user.combination(qureg, other))) == "disk_full"
        user.run(user.job(qureg))

        disk.clear()
        user.run(user.combination(qureg, other))
        audit(user.api, [user])


def test_results_cannot_fill_the_disk_under_redis(tmp_path, disk):
    with serving_with_cues(tmp_path, disk.data_dir) as (served, _, user):
        qureg, redis = user.create(), children(served, "redis")
        disk.fill(leaving_bytes=SPARE_BYTES + (8 << 20))
        large = user.large_job().request
        while (answer := served.api.post("/v1/jobs?wait=1", json=large)).status_code != 503:
            assert answer.is_success
        assert_problem(answer, 503, "storage_full")

        for job in served.api.get("/v1/jobs").json()["items"]:
            assert served.api.delete(f"/v1/jobs/{job['id']}").status_code == 204
        assert children(served, "redis") == redis
        disk.clear()
        user.run(user.job(qureg))
        audit(user.api, [user])


def test_redis_waits_for_room_on_a_full_disk_and_loses_nothing(tmp_path, disk, capfd):
    with serving_with_cues(tmp_path, disk.data_dir) as (served, cues, user):
        qureg = user.create()
        user.run(user.job(qureg))
        jobs = user.post_batch([user.job(qureg, "hold"), *(user.job(qureg) for _ in range(5))])
        cues.await_run(jobs[0].name)

        disk.fill(leaving_bytes=0)
        cues.release(jobs[0].name)
        eventually(lambda: f"The disk that holds {disk.data_dir} is full" in capfd.readouterr().err)
        assert not children(served, "redis")
        assert_problem(served.api.post("/v1/jobs", json=BELL_JOB), 503, "no_redis")

        disk.clear()
        user.assert_completed(*jobs)
        audit(user.api, [user])


def test_serve_does_not_start_on_a_full_disk(disk):
    disk.fill(leaving_bytes=0)
    command = ketserve_command("serve", "--port", 0, "--data-dir", disk.data_dir)
    ended = subprocess.run(**command, capture_output=True)
    assert ended.returncode == 1 and "is full" in ended.stderr and "Traceback" not in ended.stderr
