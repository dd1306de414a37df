"""What /metrics says, as Prometheus's own parser reads it."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from ketserve.sizing import job_bytes
from tests.service.qureg_support import create
from tests.service.support import BELL_JOB, ScriptedWorker, open_api, read, read_manual, submit, submit_each


def families(api):
    response = api.get("/metrics")
    assert response.status_code == 200 and response.headers["content-type"].startswith("text/plain; version=0.0.4")
    return list(text_string_to_metric_families(response.text))


def scrape(api):
    """Each sample's value, by its short name followed by its labels' values in the order of their names."""
    return {
        (sample.name.removeprefix("ketserve_"), *(sample.labels[name] for name in sorted(sample.labels))): sample.value
        for family in families(api)
        for sample in family.samples
    }


def test_queues_and_memory_are_reported_for_each_worker(api, stepped):
    create(api, 17)
    stepped.drain()
    submit_each(api, [BELL_JOB] * 4)
    stepped.take()
    expected = {
        "up": 1,
        "queued_jobs": 3,
        "running_jobs": 1,
        "quregs": 1,
        "memory_bytes": 1 << 30,
        "qureg_bytes": 2 << 20,
        "job_bytes": job_bytes(2, "double"),
    }

    found = scrape(api)
    assert {name: found[f"worker_{name}", "cpu", "scripted"] for name in expected} == expected
    assert (found["jobs_pending", "queued"], found["jobs_pending", "running"]) == (3, 1)
    assert found["worker_queue_age_seconds", "cpu", "scripted"] > 0
    stepped.store.end_lease()
    assert scrape(api)["worker_up", "cpu", "scripted"] == 0


def test_a_real_worker_measures_its_devices_free_memory(live_api):
    (free_bytes,) = (value for key, value in scrape(live_api).items() if key[0] == "worker_device_free_bytes")
    assert free_bytes >= 1 << 30


def test_every_api_counts_the_same_endings_and_times(api, redis_url, scripted):
    create(api)
    scripted.store.complete([], 1)
    ids = submit_each(api, [BELL_JOB] * 3)
    restarted = ScriptedWorker(redis_url)
    restarted.store.fail(restarted.take(), "timeout", "The qureg's creation is no job, so it is not counted.")
    restarted.complete(restarted.take())
    restarted.store.fail(restarted.take(), "timeout", "Too slow.")
    api.post(f"/v1/jobs/{ids[2]}/cancel")
    timings = [read(api, job_id)["timings"] for job_id in ids]
    api.delete(f"/v1/jobs/{ids[0]}")

    with open_api(redis_url) as other:
        found = scrape(other)
    ended = {key[1:]: value for key, value in found.items() if key[0] == "jobs_ended_total"}
    assert ended == {("", "completed"): 1, ("timeout", "failed"): 1, ("", "cancelled"): 1}
    assert found[("jobs_interrupted_total",)] == 1
    for name, count in (("queue", 3), ("run", 2)):
        seconds = [one[f"{name}_s"] for one in timings if one[f"{name}_s"] is not None]
        assert found[(f"job_{name}_seconds_count",)] == len(seconds) == count
        assert found[(f"job_{name}_seconds_sum",)] == pytest.approx(sum(seconds), abs=1e-5)
        for bound in (0.25, 0.5):
            assert found[f"job_{name}_seconds_bucket", str(bound)] == sum(one <= bound for one in seconds)


def test_requests_are_counted_by_route_and_never_by_path(api, scripted):
    read(api, submit(api))
    for path in ("/v1/jobs/one", "/v1/jobs/another", '/no"where'):
        api.get(path)
    counts = {key[1:]: value for key, value in scrape(api).items() if key[0] == "http_request_seconds_count"}
    assert counts == {("submit_job", "202"): 1, ("get_job", "200"): 1, ("get_job", "404"): 2, ("none", "404"): 1}


def test_it_answers_while_redis_is_down(api, redis_server):
    assert scrape(api)[("redis_up",)] == 1
    redis_server.kill()
    found = scrape(api)
    assert found[("redis_up",)] == 0 and ("jobs_pending", "queued") not in found


def test_the_manual_names_every_metric(api, scripted):
    names = {family.name for family in families(api) if family.name.startswith("ketserve_")}
    assert [name for name in sorted(names) if name not in read_manual()] == []
