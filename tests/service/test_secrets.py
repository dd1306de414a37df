"""API keys and Redis's password reach no log, file, command line or answer, and workers get no key."""

import socket
import subprocess

import numpy as np
import pytest

from tests.service.qureg_support import create, state_of, upload
from tests.service.support import (
    BELL_JOB,
    PATIENCE_S,
    assert_problem,
    complete,
    eventually,
    ketserve_command,
    serving,
)

KEY, OTHER_KEY, WRONG_KEY = "the-secret-key-in-use", "a-secret-key-held-back", "a-secret-key-of-another-service"
PASSWORD = "the-secret-password"


def secrets_in(text):
    return [secret for secret in (KEY, OTHER_KEY, WRONG_KEY, PASSWORD) if secret in text]


def use_well_and_badly(api):
    """Returns the answers that other keys can get too."""
    api.headers["Authorization"] = f"Bearer {KEY}"
    done, qureg = complete(api, BELL_JOB), create(api)
    upload(api, qureg, np.ones(4, complex))
    state_of(api, qureg)
    assert api.post("/v1/jobs?wait=60", json=BELL_JOB, headers={"Idempotency-Key": KEY}).status_code == 200
    assert api.post("/v1/jobs", json={"qureg": KEY}).status_code == 404
    assert api.post("/v1/jobs", json={"name": "x" * (2 << 20), "key": KEY}).status_code == 422

    for path in (f"/v1/jobs?api_key={KEY}", f"/v1/jobs/{KEY}", f"/v1/quregs/{KEY}/state", f"/{KEY}/v1/jobs"):
        assert api.get(path).is_client_error
    for header in (KEY, f"Basic {KEY}", f"Bearer {WRONG_KEY}", f"Bearer Bearer {KEY}"):
        assert api.get("/v1/jobs", headers={"Authorization": header}).status_code == 401
    for malformed in (f"GET /?key={KEY}\r\nBearer {KEY}", f"GET / HTTP/1.1\r\nAuthorization Bearer {KEY}"):
        with socket.create_connection((api.base_url.host, api.base_url.port), PATIENCE_S) as connection:
            connection.sendall(f"{malformed}\r\n\r\n".encode())
            assert connection.recv(12).endswith(b"400")
    return done["id"], [api.get(path).text for path in ("/metrics", "/v1/info", "/openapi.json")]


@pytest.mark.parametrize("is_redis_given", [False, True], ids=["its own Redis", "a Redis with a password"])
def test_a_service_at_debug_level_keeps_its_secrets(request, tmp_path, capfd, is_redis_given):
    variables = {"KETSERVE_API_KEYS": f"{KEY},{OTHER_KEY}", "KETSERVE_API_KEY": KEY, "KETSERVE_LOG_LEVEL": "debug"}
    if is_redis_given:
        server, stored = map(request.getfixturevalue, ("redis_server", "stored"))
        stored.config_set("requirepass", PASSWORD)
        variables["KETSERVE_REDIS_URL"] = server.url.replace("://", f"://:{PASSWORD}@")

    with serving(tmp_path / "data", **variables) as served:
        job_id, answers = use_well_and_badly(served.api)
        children = served.descendants()
        (worker,) = (child for child in children if "worker" in child.cmdline())
        assert not secrets_in(repr([child.cmdline() for child in children]))
        assert secrets_in(repr(worker.environ())) == [PASSWORD] * is_redis_given
        if is_redis_given:
            server.kill()
            answers.append(assert_problem(served.api.post("/v1/jobs", json=BELL_JOB), 503, "no_redis"))
            eventually(lambda: "ketserve_redis_up 0" in served.api.get("/metrics").text)
        served.process.terminate()
        served.process.wait(PATIENCE_S)

    log = "".join(capfd.readouterr())
    on_disk = "".join(path.read_text("latin-1") for path in tmp_path.rglob("*") if path.is_file())
    assert job_id in log and job_id in on_disk
    assert [secrets_in(text) for text in (log, on_disk, repr(answers))] == [[], [], []]


@pytest.mark.parametrize("command", ["serve", "api", "worker"])
@pytest.mark.parametrize(
    "url",
    [f"http://:{PASSWORD}@127.0.0.1", f"redis://:{PASSWORD}", f"redis://:{PASSWORD}/x@127.0.0.1"],
    ids=["scheme", "no host", "slash"],
)
def test_a_malformed_redis_url_is_refused_without_its_password(command, url):
    settings = ketserve_command(command, KETSERVE_REDIS_URL=url)
    ended = subprocess.run(**settings, capture_output=True, timeout=PATIENCE_S)
    assert ended.returncode == 2 and "--redis-url" in ended.stderr
    assert not secrets_in(ended.stdout + ended.stderr)
