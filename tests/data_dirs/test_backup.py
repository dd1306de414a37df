"""The two ways to back up that docs/operations.md gives, each restored under another path and host name."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from threading import Event

import numpy as np
import psutil
import redis

from tests.service.qureg_support import assert_close, create, describe, gate, job_on, state_of, upload
from tests.service.support import PATIENCE_S, eventually, finished, read_manual, serving, submit

BACK_UP = 'tar -C "$DATA" --exclude=redis.sock -czf "$BACKUP" .'
RESTORE = 'mkdir -m 700 "$DATA" && tar -C "$DATA" -xzf "$BACKUP"'
STEP = 0.01


def run(command, data_dir, backup):
    assert command in read_manual()
    subprocess.run(["env", f"DATA={data_dir}", f"BACKUP={backup}", "sh", "-c", command], check=True)


def state_at(version):
    return np.array([np.cos(version * STEP / 2), np.sin(version * STEP / 2)])


def keep_turning(api, qureg, accepted, should_stop):
    """Each change is one step on. Every third is an upload, which replaces the qureg's file."""
    for version in count(1):
        if should_stop.is_set():
            return
        if version % 3:
            accepted.append((version, submit(api, job_on(qureg, gate("ry", 0, params=[STEP]), num_qubits=1))))
        else:
            upload(api, qureg, state_at(version))


@contextmanager
def frozen(served):
    """A copy made meanwhile is what a file system's snapshot of that instant holds."""
    processes = []
    try:
        while running := [child for child in served.descendants() if child not in processes]:
            for process in running:
                freeze(process)
            processes += running
        yield
    finally:
        for process in filter(psutil.Process.is_running, processes):
            process.resume()


def freeze(process):
    try:
        process.suspend()
        eventually(lambda: process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE))
    except psutil.NoSuchProcess:
        pass


def test_a_snapshot_of_a_busy_service_and_a_copy_of_a_stopped_one_restore_all_that_was_accepted(tmp_path):
    data_dir, accepted, should_stop, backups = tmp_path / "data", [], Event(), {}
    with serving(data_dir, "--worker-id=before") as served, ThreadPoolExecutor() as pool:
        qureg = create(served.api, 1)
        turning = pool.submit(keep_turning, served.api, qureg, accepted, should_stop)
        try:
            eventually(lambda: len(accepted) > 20 or turning.done())
            with redis.Redis(unix_socket_path=str(data_dir / "redis.sock")) as stored:
                stored.bgrewriteaof()
            with frozen(served):
                backups["snapshot"] = list(accepted)
                run(BACK_UP, data_dir, tmp_path / "snapshot.tar.gz")
            eventually(lambda: len(accepted) > 40 or turning.done())
        finally:
            should_stop.set()
        turning.result()
        served.process.terminate()
        assert served.process.wait(PATIENCE_S) == 0
    backups["copy"] = accepted
    run(BACK_UP, data_dir, tmp_path / "copy.tar.gz")

    for name, jobs in backups.items():
        run(RESTORE, tmp_path / name, tmp_path / f"{name}.tar.gz")
        with serving(tmp_path / name, "--worker-id=after") as (_, api):
            assert [(finished(api, job_id)["qureg_version"], job_id) for _, job_id in jobs] == jobs
            assert_close(state_of(api, qureg), state_at(describe(api, qureg)["version"]))
