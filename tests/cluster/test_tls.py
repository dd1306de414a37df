"""A role that cannot trust Redis, or that Redis does not let in, says why and does nothing."""

import pytest

from tests.cluster.lab import make_authority, status_of
from tests.service.support import assert_problem, eventually

WRONG_PASSWORD = "not-the-password"


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [
        ({"authority": "another"}, "certificate verify failed"),
        ({"authority": None}, "certificate verify failed"),
        ({"authority": "missing"}, "No such file"),
        ({"name": "redis.alias.test"}, "Hostname mismatch"),
        ({"password": WRONG_PASSWORD}, "invalid username-password pair"),
    ],
    ids=["another authority", "no authority", "no such file", "another name", "another password"],
)
def test_a_wrong_url_is_refused_with_its_reason(shared_lab, mistake, reason):
    lab, url = shared_lab, shared_lab.redis_url(**mistake)
    make_authority(lab.directory, "another")

    with (
        lab.process("spare", "mistaken-api", "api", "--host", "0.0.0.0", redis_url=url) as api,
        lab.process("spare", "mistaken-worker", "worker", "--device", "cpu", redis_url=url) as worker,
        lab.client_of("spare") as client,
    ):
        for name, process in {"mistaken-api": api, "mistaken-worker": worker}.items():
            eventually(lambda name=name: "Redis" in lab.log(name), process)
            assert reason in (log := lab.log(name))
            assert not [secret for secret in (lab.password, WRONG_PASSWORD) if secret in log]
        eventually(lambda: status_of(client, "/healthz"), api)
        assert "redis.test" not in assert_problem(client.get("/readyz"), 503, "no_redis")
        assert not lab.stored.sismember("ketserve:workers", "spare-cpu0")
