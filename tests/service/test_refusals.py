"""Bad requests get the contract's error at submission."""

import pytest

from tests.service.support import BELL, BELL_JOB, QASM_HEADER, assert_problem, gate_on_each, open_api, submit

JSON = {"Content-Type": "application/json"}
QASM = {"Content-Type": "application/qasm"}


@pytest.mark.parametrize(
    ("op", "place"),
    [
        ({"op": "hadamard", "qubits": [0]}, "ops[0].op"),
        ({"op": "x", "qubits": [0], "control": [1]}, "ops[0].control"),
        ({"op": "x", "qubits": [2]}, "ops[0].qubits"),
        ({"op": "cx", "qubits": [1, 1]}, "ops[0].qubits"),
        ({"op": "unitary", "qubits": [0], "matrix": [[1, 1], [0, 1]]}, "ops[0].matrix"),
    ],
)
def test_a_bad_op_is_named(live_api, op, place):
    response = live_api.post("/v1/jobs", json={"circuit": {"num_qubits": 2, "ops": [op]}})
    assert place in assert_problem(response, 422, "invalid_request")


@pytest.mark.parametrize(
    ("body", "headers", "code", "mention"),
    [
        (b'{"circuit": ', JSON, "invalid_json", "line 1"),
        (b"", JSON, "invalid_json", "JSON"),
        (b"\xff\xfe", JSON, "invalid_json", "UTF-8"),
        (b"[" * 100_000, JSON, "invalid_json", "JSON"),
        (
            b'{"circuit":{"num_qubits":1,"ops":[{"op":"p","params":[NaN]}]}}',
            JSON,
            "invalid_request",
            "nan",
        ),
        (QASM_HEADER + "qreg q[1];\nfoo q;", QASM, "invalid_qasm", "line 4"),
    ],
    ids=["cut short", "empty", "not text", "deep", "NaN", "QASM"],
)
def test_a_malformed_body(live_api, body, headers, code, mention):
    assert mention in assert_problem(live_api.post("/v1/jobs", content=body, headers=headers), 422, code)


def test_a_circuit_too_large_for_every_worker_gets_the_sizes_and_a_remedy(live_api):
    detail = assert_problem(
        live_api.post("/v1/jobs", json={"circuit": gate_on_each("h", [0], 26)}), 422, "too_many_qubits"
    )
    assert "1,073,741,824" in detail and "25 qubits in double" in detail and "26 with" in detail


@pytest.mark.parametrize(
    "call",
    [
        "POST /v1/jobs?wait=61",
        "POST /v1/jobs?wait=nan",
        "POST /v1/jobs?shots=5",
        "POST /v1/jobs?wiat=5",
        "GET /v1/jobs/x?wait=-1",
        "GET /v1/jobs?limit=0",
        "GET /v1/jobs?cursor=-inf",
        "GET /v1/jobs?status=done",
    ],
)
def test_a_bad_query_parameter_is_named(live_api, call):
    detail = assert_problem(live_api.request(*call.split(), json=BELL_JOB), 422, "invalid_parameter")
    assert call.partition("?")[2].partition("=")[0] in detail


def test_a_timeout_over_the_limit(live_api):
    response = live_api.post("/v1/jobs", json={"circuit": BELL, "timeout_s": 1e8})
    assert "max_timeout_s" in assert_problem(response, 422, "limit_exceeded")


@pytest.mark.parametrize("headers", [{}, {"Content-Type": "text/plain"}])
def test_a_wrong_content_type(live_api, headers):
    assert_problem(live_api.post("/v1/jobs", content=b"{}", headers=headers), 415, "unsupported_media_type")


def test_unknown_routes_and_methods(live_api):
    assert_problem(live_api.get("/v2/jobs"), 404, "not_found")
    response = live_api.put("/v1/info")
    assert_problem(response, 405, "method_not_allowed")
    assert "GET" in response.headers["allow"]


def test_the_body_limit_holds_with_and_without_a_stated_length(redis_url, scripted):
    with open_api(redis_url, max_body_bytes=200) as api:
        assert_problem(api.post("/v1/jobs", content=b" " * 201, headers=JSON), 413, "body_too_large")
        assert_problem(api.post("/v1/jobs", content=iter([b" " * 150] * 2), headers=JSON), 413, "body_too_large")
        assert scripted.queue() == []
        assert submit(api)


def assert_unavailable(response, code):
    assert_problem(response, 503, code)
    assert int(response.headers["retry-after"]) > 0


def test_without_a_worker(api):
    assert_unavailable(api.post("/v1/jobs", json=BELL_JOB), "no_worker")
    assert_unavailable(api.get("/readyz"), "no_worker")
    assert api.get("/v1/info").json()["workers"] == []


def test_without_redis(api, scripted, redis_server):
    job_id = submit(api)
    redis_server.kill()
    for call in ("POST /v1/jobs", "GET /v1/jobs", f"GET /v1/jobs/{job_id}", "GET /v1/info", "GET /readyz"):
        assert_unavailable(api.request(*call.split(), json=BELL_JOB), "no_redis")
    assert api.get("/healthz").json() == {"status": "ok"}

    redis_server.start()
    assert api.get(f"/v1/jobs/{job_id}").json()["status"] == "queued"


def test_a_flood_of_jobs_leaves_the_queue_room_to_move(api, scripted, stored):
    first = submit(api)
    stored.setrange("ballast", 32 << 20, "x")  # A tenth of an empty Redis is less than the scripts that it must load.
    stored.config_set("maxmemory", int((stored.info("memory")["used_memory"] + (1 << 20)) / 0.9))
    while (response := api.post("/v1/jobs", json=BELL_JOB)).status_code == 202:
        pass

    assert_unavailable(response, "storage_full")
    assert scripted.take().job_id == first


def test_a_full_redis_refuses_new_jobs_but_lets_old_ones_go(api, scripted, stored):
    job_id = submit(api)
    stored.config_set("maxmemory", 1)
    assert_unavailable(api.post("/v1/jobs", json=BELL_JOB), "storage_full")
    assert api.post(f"/v1/jobs/{job_id}/cancel").json()["status"] == "cancelled"
    assert api.delete(f"/v1/jobs/{job_id}").status_code == 204
