import subprocess
from contextlib import ExitStack, contextmanager, suppress

import pytest
import redis

from ketserve_cli.redis_server import redis_program
from ketserve_store import quregs
from tests.service.api_processes import MIB, api_process
from tests.service.support import KEY, ScriptedWorker, SteppedWorker, eventually, open_api, serving, worker_process


class RedisProcess:
    def __init__(self, program, url):
        self.url = url
        self._command = program.command
        self._client = redis.Redis.from_url(url)
        self.start()

    def start(self):
        self._process = subprocess.Popen(self._command)
        eventually(self._answers, self._process)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def _answers(self):
        with suppress(redis.RedisError):
            return self._client.ping()


@contextmanager
def running_redis(data_dir):
    with redis_program(data_dir) as (program, url):
        server = RedisProcess(program, url)
        try:
            yield server
        finally:
            server.kill()


@contextmanager
def redis_with_a_worker(data_dir):
    with (
        running_redis(data_dir) as server,
        open_api(server.url) as api,
        worker_process(api, server.url, "--memory-limit", "1GiB"),
    ):
        yield server.url, api


@pytest.fixture(scope="session")
def live_api(tmp_path_factory):
    """An API with a real CPU worker, shared by the tests that leave both as they found them."""
    with redis_with_a_worker(tmp_path_factory.mktemp("redis")) as (_, api):
        yield api


@pytest.fixture(scope="module")
def shared_redis_url(tmp_path_factory):
    with redis_with_a_worker(tmp_path_factory.mktemp("redis")) as (url, _):
        yield url


@pytest.fixture
def start_api(shared_redis_url):
    with ExitStack() as stack:
        yield lambda *options: stack.enter_context(api_process(shared_redis_url, *options))


@pytest.fixture(scope="module")
def capped(shared_redis_url):
    with api_process(shared_redis_url, "--max-check-bytes", 640 * MIB) as api:
        yield api


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """A client of `ketserve serve`, which needs a key."""
    with serving(tmp_path_factory.mktemp("data"), KETSERVE_API_KEYS=KEY) as served:
        served.api.headers["Authorization"] = f"Bearer {KEY}"
        yield served.api


@pytest.fixture
def redis_server(tmp_path):
    with running_redis(tmp_path / "redis") as server:
        yield server


@pytest.fixture
def redis_url(redis_server):
    return redis_server.url


@pytest.fixture
def stored(redis_url):
    with redis.Redis.from_url(redis_url) as client:
        yield client


@pytest.fixture
def api(redis_url):
    """An API on an empty Redis, with no worker."""
    with open_api(redis_url) as client:
        yield client


@pytest.fixture
def scripted(redis_url, monkeypatch):
    monkeypatch.setattr(quregs, "_CREATION_WAIT_S", 0)  # This worker may look idle for the whole test.
    return ScriptedWorker(redis_url)


@pytest.fixture
def stepped(redis_url, scripted):
    return SteppedWorker(redis_url)


@pytest.fixture
def tidy_api(live_api):
    """The shared service, for a test that creates quregs."""
    yield live_api
    for qureg in live_api.get("/v1/quregs").json()["items"]:
        live_api.delete(f"/v1/quregs/{qureg['id']}")
