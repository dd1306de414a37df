"""What expires or is deleted gives its memory and its disk back."""

import os
import shutil
from contextlib import suppress
from types import SimpleNamespace

import pytest
import redis

from ketserve_store import compaction
from ketserve_store.compaction import Compactor
from ketserve_store.janitor import sweeping
from tests.service.qureg_support import create, gate, job_on, random_state, state_of, upload
from tests.service.support import BELL_JOB, data_dir_of, eventually, gate_on_each, listed, serving, submit

MIB = 1 << 20
LARGE_RESULT = {"circuit": gate_on_each("h", range(19), 19), "outputs": {"a": {"type": "amplitudes"}}}
"""8 MiB."""


def bytes_in(folder):
    total = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def use_a_bit_of_everything(api, **qureg_fields):
    for number in range(4):
        assert api.post("/v1/jobs?wait=60", json=LARGE_RESULT, headers={"Idempotency-Key": f"{number}"}).is_success
    failing = {"circuit": {"num_qubits": 1, "ops": [gate("collapse", 0, outcomes=[1])]}}
    batch = {"jobs": [BELL_JOB] * 300 + [failing] * 5}
    assert api.post("/v1/batches?wait=60", json=batch, headers={"Idempotency-Key": "batch"}).is_success
    # On an idle worker. Behind a queue, the record of its creation would stay for ten minutes.
    qureg = create(api, 18, headers={"Idempotency-Key": "qureg"}, **qureg_fields)
    upload(api, qureg, random_state(1 << 18))
    submit(api, job_on(qureg, gate("h", 0)))
    state_of(api, qureg)
    submit(api, job_on(qureg, gate("h", 1)))
    api.post(f"/v1/jobs/{submit(api, LARGE_RESULT)}/cancel")
    return qureg


@pytest.mark.parametrize("way", ["expiry", "deletion"])
def test_redis_and_the_disk_return_to_their_starting_size(way, tmp_path):
    expires = way == "expiry"
    with (
        serving(tmp_path, *["--retention-s=2"] * expires) as (_, api),
        redis.Redis(unix_socket_path=str(tmp_path / "redis.sock")) as stored,
    ):

        def keys():
            """The first two appear a moment after the start, and the others are a few bytes for each API key."""
            lasting = (
                b"rq:worker",
                b"ketserve:workers_watch",
                b"ketserve:sequence:",
                b"ketserve:metrics",
                b"ketserve:folder",
            )
            return {key for key in stored.scan_iter() if not key.startswith(lasting)}

        def data_bytes():
            memory = stored.info("memory")
            return memory["used_memory"] - memory["used_memory_scripts"] - memory["mem_clients_normal"]

        first_keys, first_bytes, first_log = keys(), data_bytes(), (tmp_path / "redis.log").read_text()
        qureg = use_a_bit_of_everything(api, **{"ttl_s": 5} if expires else {})
        if not expires:
            assert data_bytes() > 32 * MIB and bytes_in(tmp_path) > 36 * MIB
            api.delete(f"/v1/quregs/{qureg}")
            for job_id in listed(api, "limit=1000"):
                api.delete(f"/v1/jobs/{job_id}")

        eventually(lambda: keys() == first_keys)
        eventually(lambda: data_bytes() < first_bytes + 2 * MIB)
        eventually(lambda: not any(tmp_path.glob("states/*/*")))
        eventually(lambda: bytes_in(tmp_path) < 12 * MIB)
        assert stored.info("persistence")["aof_rewrites"] >= 1
        assert (tmp_path / "redis.log").read_text() == first_log


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(compaction, "time", clock := SimpleNamespace(now=0, monotonic=lambda: clock.now))
    return clock


@pytest.fixture
def bloated(stored):
    stored.set("gone", bytes(16 * MIB))
    stored.delete("gone")
    stored.set("kept", "this")
    stored.connection_pool.disconnect()  # Redis keeps a client's buffer for a while.
    return stored


def rewrites(stored):
    eventually(lambda: not stored.info("persistence")["aof_rewrite_in_progress"])
    return stored.info("persistence")["aof_rewrites"]


def test_a_rewrite_keeps_the_data_and_is_not_repeated(bloated, redis_server, clock):
    compactor = Compactor(bloated, data_dir := data_dir_of(redis_server.url))
    for clock.now in (0, 1000, 2000):
        compactor.compact_if_due()
        assert rewrites(bloated) == 1
    eventually(lambda: bytes_in(data_dir) < MIB)
    redis_server.kill()
    redis_server.start()
    assert bloated.get("kept") == b"this"


def test_a_file_that_is_mostly_live_data_is_left_alone(stored, tmp_path):
    stored.set("kept", os.urandom(16 * MIB))
    Compactor(stored, tmp_path).compact_if_due()
    assert rewrites(stored) == 0


def test_no_rewrite_starts_while_rewrites_are_turned_off(bloated, tmp_path, clock):
    compactor = Compactor(bloated, tmp_path)
    for clock.now, percentage in ((0, 0), (1000, 100)):
        bloated.config_set("auto-aof-rewrite-percentage", percentage)
        compactor.compact_if_due()
        assert rewrites(bloated) == bool(percentage)


def test_a_rewrite_waits_for_room_and_says_so_ever_more_rarely(bloated, redis_url, clock, monkeypatch, caplog):
    compactor = Compactor(bloated, data_dir_of(redis_url))
    with monkeypatch.context() as full_disk:
        full_disk.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=MIB))
        for clock.now in range(100):
            compactor.compact_if_due()
    assert (rewrites(bloated), caplog.text.count("free bytes of disk")) == (0, 7)
    clock.now = 1000
    compactor.compact_if_due()
    assert rewrites(bloated) == 1


@pytest.mark.parametrize("command", ["bgrewriteaof", "config"])
def test_a_redis_that_denies_a_command_is_asked_only_once(command, bloated, redis_url, tmp_path, clock):
    bloated.execute_command("ACL", "SETUSER", "limited", "on", ">secret", "~*", "+@all", f"-{command}")
    with redis.Redis.from_url(redis_url, username="limited", password="secret") as limited:
        compactor = Compactor(limited, tmp_path)
        for clock.now in (0, 1000, 2000):
            compactor.compact_if_due()
    assert (rewrites(bloated), bloated.info("errorstats")["errorstat_NOPERM"]["count"]) == (0, 1)


def test_the_states_of_a_wiped_redis_are_reported_once_and_kept(redis_url, stored, tmp_path, caplog):
    (orphan := tmp_path / "states/earlier/state").parent.mkdir(parents=True)
    orphan.write_bytes(b"amplitudes")
    stored.set("ketserve:folder", "present")
    (tmp_path / "states/present").mkdir()
    with sweeping(redis_url, tmp_path, 0.01):
        for _ in range(2):
            (litter := tmp_path / "states/present/litter").write_bytes(b"held by nothing")
            eventually(lambda: not litter.exists())
    assert orphan.read_bytes() == b"amplitudes"
    assert [str(orphan.parent) in message for message in caplog.messages] == [True]
