"""A host is cut off from Redis: its packets vanish, and neither end is told."""

import errno
import socket
from concurrent.futures import ThreadPoolExecutor

from prometheus_client.parser import text_string_to_metric_families

from tests.cluster.lab import worker_id
from tests.cluster.work import SECONDS_OF_LAYERS, assert_turned, turn_qureg, turned_job
from tests.service.qureg_support import create, describe, get
from tests.service.support import assert_problem, eventually, listed, read, submit, submit_each

_CALLERS = 50
"""More than an API has connections to Redis."""
_SMALL_CALL_BYTES = 1000


def count_completed(api):
    samples = (
        sample for family in text_string_to_metric_families(api.get("/metrics").text) for sample in family.samples
    )
    return sum(sample.value for sample in samples if sample.labels.get("status") == "completed")


def test_a_cut_drops_packets_without_a_word(lab):
    def connect():
        with lab.hosts["spare"].entered(), socket.socket() as connection:
            connection.settimeout(1)
            return connection.connect_ex((lab.hosts["redis"].address, 6380))

    with lab.cut_off("spare"):
        assert connect() == errno.EAGAIN
    eventually(lambda: connect() == 0)


def test_a_worker_is_cut_off_in_mid_job(lab):
    qureg = create(lab.front)
    assert_turned(lab.front, submit(lab.front, turn_qureg(qureg, 0.1)), 0.1)
    completed_before = count_completed(lab.front)
    interrupted = lab.start_running_on("large", turned_job(1, SECONDS_OF_LAYERS))

    with lab.cut_off("large"):
        on_qureg = [submit(lab.back, turn_qureg(qureg, angle)) for angle in (0.2, 0.4)]
        stateless = {interrupted: 1} | dict(zip(submit_each(lab.back, [turned_job(2)] * 4), [2] * 4, strict=True))
        done = [assert_turned(lab.front, job_id, angle) for job_id, angle in stateless.items()]

        assert set(map(lab.host_of, stateless)) == {"small"}
        assert lab.live_workers() == {worker_id("small")}
        assert [read(lab.front, job_id)["status"] for job_id in on_qureg] == ["queued"] * 2
        assert_problem(get(lab.front, qureg), 503, "no_worker")

    # Before it goes on, the worker offers its own result of the interrupted job.
    for job_id, angle in zip(on_qureg, (0.3, 0.7), strict=True):
        assert_turned(lab.back, job_id, angle)
    assert describe(lab.front, qureg)["version"] == 3
    assert [read(lab.back, job_id) for job_id in stateless] == done
    assert count_completed(lab.back) == completed_before + len(stateless) + len(on_qureg)
    eventually(lambda: lab.live_workers() == {worker_id("small"), worker_id("large")})


def list_at_once(api):
    with ThreadPoolExecutor(_CALLERS) as pool:
        return {response.status_code for response in pool.map(lambda _: api.get("/v1/jobs"), range(_CALLERS))}


def test_an_api_is_cut_off(lab):
    assert list_at_once(lab.back) == {200}
    before = lab.sockets_to_redis("back")

    with lab.cut_off("back"):
        assert_turned(lab.front, accepted := submit(lab.front, turned_job(1)), 1)
        assert lab.back.get("/healthz").status_code == 200
        assert_problem(lab.back.post("/v1/jobs", json=turned_job(2)), 503, "no_redis")
        # A closed socket that still held the job would deliver it after the heal.
        assert max(lab.sockets_to_redis("back").values(), default=0) < _SMALL_CALL_BYTES
        assert_problem(lab.back.get("/readyz"), 503, "no_redis")
        # Redis may have dropped its ends, so no idle connection may pass for sound, least of all the subscription.
        eventually(lambda: not before.keys() & lab.sockets_to_redis("back"))
        stale = {client["id"] for client in lab.connections_from("back")}

    def is_subscribed_again():
        return any(client["sub"] == "1" and client["id"] not in stale for client in lab.connections_from("back"))

    eventually(is_subscribed_again)
    assert list_at_once(lab.back) == {200}
    assert listed(lab.back) == [accepted]
    assert_turned(lab.back, submit(lab.front, turned_job(2, layers=100)), 2)
