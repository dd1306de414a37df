"""API keys, and the guard on a service that has none."""

import pytest

from tests.service.support import BELL_JOB, assert_problem, open_api, submit

FIRST_KEY, SECOND_KEY = "first-test-key", "second-test-key"
FIRST, SECOND = ({"Authorization": f"Bearer {key}"} for key in (FIRST_KEY, SECOND_KEY))


@pytest.fixture
def keyed_api(redis_url, scripted):
    with open_api(redis_url, keys=(FIRST_KEY, SECOND_KEY)) as api:
        yield api


def test_every_route_but_the_health_checks_needs_a_key(keyed_api):
    routes = keyed_api.get("/openapi.json").json()["paths"]
    responses = {(method, path): keyed_api.request(method, path) for path in routes for method in routes[path]}

    open_routes = {path: answer.status_code for (_, path), answer in responses.items() if answer.status_code != 401}
    assert open_routes == {"/healthz": 200, "/readyz": 200}
    assert_problem(responses["get", "/v1/info"], 401, "missing_key")
    assert responses["get", "/v1/info"].headers["www-authenticate"] == "Bearer"


@pytest.mark.parametrize("key", [FIRST_KEY[:-1], FIRST_KEY + "x", f"{FIRST_KEY},{SECOND_KEY}", "clé"])
def test_a_wrong_key_is_refused_and_not_echoed(keyed_api, key):
    response = keyed_api.get("/v1/info", headers={"Authorization": f"Bearer {key}".encode()})
    assert key not in assert_problem(response, 401, "invalid_key")


def test_each_key_sees_only_its_own_jobs(keyed_api, scripted):
    same_idempotency_key = {"Idempotency-Key": "k"}
    first = submit(keyed_api, headers=FIRST | same_idempotency_key)
    second = submit(keyed_api, headers=SECOND | same_idempotency_key)

    for call in ("GET {}", "DELETE {}", "POST {}/cancel", "GET {}/results/p"):
        response = keyed_api.request(*call.format(f"/v1/jobs/{first}").split(), headers=SECOND)
        assert_problem(response, 404, "job_not_found")
    assert [job["id"] for job in keyed_api.get("/v1/jobs", headers=SECOND).json()["items"]] == [second]
    assert scripted.queue() == [first, second]


def test_keys_reach_neither_the_disk_nor_the_log(keyed_api, tmp_path, caplog):
    caplog.set_level("DEBUG")
    job_id = submit(keyed_api, headers=FIRST)

    on_disk = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert job_id.encode() in on_disk
    assert FIRST_KEY.encode() not in on_disk and FIRST_KEY not in caplog.text


def test_with_keys_any_host_is_served(keyed_api):
    assert keyed_api.get("/v1/info", headers=FIRST | {"Host": "lab.example"}).status_code == 200


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:8000", "127.0.0.1:1", "127.8.9.10", "[::1]:8000"])
def test_without_keys_loopback_is_served(live_api, host):
    assert live_api.get("/v1/info", headers={"Host": host, "Origin": f"http://{host}"}).status_code == 200


@pytest.mark.parametrize("host", ["lab.example", "localhost.example", "127.0.0.1.example", "localhost:1@a.example", ""])
def test_without_keys_a_foreign_host_is_refused(live_api, host):
    assert_problem(live_api.get("/v1/info", headers={"Host": host}), 403, "foreign_host")


@pytest.mark.parametrize("origin", ["https://lab.example", "http://127.0.0.1:3000", "null"])
def test_without_keys_a_foreign_origin_is_refused(live_api, origin):
    assert_problem(live_api.post("/v1/jobs", json=BELL_JOB, headers={"Origin": origin}), 403, "foreign_origin")
