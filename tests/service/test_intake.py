"""Oversized, slow and stalled requests, against a real API process and its checkers."""

import asyncio
import http.client
import json
import os
import re
import select
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil
import pytest

from benchmarks import oversized
from ketserve.sizing import MAX_DENSITY_QUBITS, MAX_QUBITS
from ketserve_api.intake import SHORT_BYTES, TINY_BYTES
from ketserve_api.shares import Shares, TimeShares
from tests.service.conftest import running_redis
from tests.service.support import (
    BELL_JOB,
    PATIENCE_S,
    assert_problem,
    background,
    complete,
    data_dir_of,
    eventually,
    is_alive,
    ketserve_command,
    listed,
    open_api,
    submit,
    worker_process,
)

MIB = 1 << 20


def long_sums(count):
    """Each takes some milliseconds to check."""
    return oversized.program("qreg q[1];" + "".join(f"rx({'1+' * 4000}{last}) q;" for last in range(count)))


def padded_bell(size_bytes):
    return json.dumps(BELL_JOB).encode().ljust(size_bytes)


def headers_of(key, media_type=oversized.JSON):
    return {"Authorization": f"Bearer {key}", "Content-Type": media_type}


class Api(NamedTuple):
    process: subprocess.Popen
    client: httpx.Client

    def checkers(self):
        return [child for child in psutil.Process(self.process.pid).children() if is_alive(child)]

    def post(self, body, key="a", media_type=oversized.JSON, path="/v1/jobs"):
        return self.client.post(path, content=body, headers=headers_of(key, media_type))

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.client.base_url.port, timeout=PATIENCE_S)

    def begin(self, body, stated_bytes=None, key="a", media_type=oversized.JSON, call="POST /v1/jobs"):
        """Sends a request, or only the start of one, without reading the answer."""
        connection = self.connect()
        length = {"Content-Length": str(stated_bytes or len(body))}
        connection.request(*call.split(), body, headers_of(key, media_type) | length)
        return closing(connection)

    def freeze_idle_checker(self):
        """The next check then lasts for as long as the test likes."""
        assert self.post(padded_bell(2 * TINY_BYTES)).status_code == 202
        (checker,) = self.checkers()
        checker.suspend()
        eventually(lambda: checker.status() == psutil.STATUS_STOPPED)
        return checker


@pytest.fixture(scope="module")
def shared_redis_url(tmp_path_factory):
    with (
        running_redis(tmp_path_factory.mktemp("redis")) as server,
        open_api(server.url) as api,
        worker_process(api, server.url, "--memory-limit", "1GiB"),
    ):
        yield server.url


@contextmanager
def api_process(redis_url, *options):
    settings = {"REDIS_URL": redis_url, "DATA_DIR": str(data_dir_of(redis_url)), "API_KEYS": "a,b"}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        variables = {f"KETSERVE_{name}": value for name, value in settings.items()}
        command = ketserve_command("api", "--listen-fd", listener.fileno(), *options, **variables)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with (
            background(**command, pass_fds=[listener.fileno()]) as process,
            httpx.Client(base_url=url, headers=headers_of("a"), timeout=PATIENCE_S, trust_env=False) as client,
        ):
            client.get("/healthz")
            api = Api(process, client)
            try:
                yield api
            finally:
                with suppress(psutil.NoSuchProcess):
                    for checker in api.checkers():
                        checker.resume()


@pytest.fixture
def start(shared_redis_url):
    with ExitStack() as stack:
        yield lambda *options: stack.enter_context(api_process(shared_redis_url, *options))


@pytest.fixture(scope="module")
def capped(shared_redis_url):
    with api_process(shared_redis_url, "--max-check-bytes", 640 * MIB) as api:
        yield api


def status_and_code(connection):
    response = connection.getresponse()
    return response.status, json.loads(response.read()).get("code")


def peak_bytes(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10


def is_asked(checker):
    """Whether a request waits in its pipe."""
    with os.fdopen(os.open(f"/proc/{checker.pid}/fd/0", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        return is_readable(pipe)


def is_readable(source):
    return bool(select.select([source], [], [], 0)[0])


def test_info_states_the_limits(capped):
    limits = capped.client.get("/v1/info").json()["limits"]
    assert (limits["max_qubits"], limits["max_density_matrix_qubits"]) == (MAX_QUBITS, MAX_DENSITY_QUBITS)
    assert limits["max_check_bytes"] == 640 * MIB


@pytest.mark.parametrize("case", oversized.REFUSED, ids=lambda case: case.name)
def test_a_refusal_fits_under_a_memory_cap(capped, case):
    response = capped.post(case.make_body(), "b", case.media_type, case.path)
    assert response.status_code in (413, 422) and case.mention in response.json()["detail"]
    assert peak_bytes(capped.process.pid) < 320 * MIB


@pytest.mark.parametrize(
    "make_body",
    [partial(oversized.many_ops, 2_000_000), lambda: b'{"sweep":{"t":[' + b"0," * 30_000_000 + b"0]}}"],
    ids=["ops", "numbers"],
)
def test_a_check_that_outgrows_its_memory_is_refused(capped, make_body):
    assert "max_check_bytes" in assert_problem(capped.post(make_body()), 422, "limit_exceeded")
    assert capped.post(padded_bell(MIB)).status_code == 202


def test_a_checker_does_not_stay_large(capped):
    assert_problem(capped.post(oversized.many_ops(300_000).replace(b":2,", b":36,", 1)), 422, "limit_exceeded")
    assert capped.post(padded_bell(100 * MIB)).status_code == 202

    def are_small():
        with suppress(psutil.NoSuchProcess):
            return all(checker.memory_info().rss < 160 * MIB for checker in capped.checkers())

    eventually(are_small)


def test_a_million_gates_run_in_each_format(start):
    api, pairs = start(), 500_000
    circuits = [
        {"num_qubits": 2, "ops": [{"op": "h", "qubits": [1]}] * 2 * pairs + [{"op": "x", "qubits": [0]}]},
        {"qasm": oversized.HEADER + "qreg q[2];\n" + "h q[1];\nh q[1];\n" * pairs + "x q[0];\n"},
        {"qsim": "2\n" + "h 1\nh 1\n" * pairs + "x 0\n"},
    ]
    for circuit in circuits:
        assert complete(api.client, {"circuit": circuit})["results"]["counts"]["value"] == {"01": 1024}


def test_a_check_that_outlasts_its_time_is_refused(start):
    api = start("--max-check-s", 1)
    assert "max_check_s" in assert_problem(api.post(long_sums(4000), "a", oversized.QASM), 422, "limit_exceeded")
    assert api.post(padded_bell(MIB)).status_code == 202


def test_many_large_bodies_wait_outside_the_memory(start):
    api, body = start("--max-body-bytes", 16 * MIB), padded_bell(16 * MIB)
    assert api.post(body).status_code == 202
    before = peak_bytes(api.process.pid)
    with ThreadPoolExecutor(24) as pool:
        # Each of those without a stated length holds its first 4 MiB while it waits.
        answers = pool.map(lambda n: api.post(body if n % 3 else iter([body]), "ab"[n % 2]).status_code, range(24))
        assert list(answers) == [202] * 24
    assert peak_bytes(api.process.pid) - before < 6 * len(body)


def test_one_keys_long_bodies_hold_up_nobody_else(start):
    api = start()
    frozen, long_body = api.freeze_idle_checker(), padded_bell(SHORT_BYTES + 1)
    with api.begin(long_body) as first, ThreadPoolExecutor(4) as pool:
        eventually(lambda: is_asked(frozen))
        waiting = [pool.submit(api.post, long_body) for _ in range(4)]
        for body, key in [(padded_bell(0), "a"), (padded_bell(MIB), "a"), (long_body, "b")]:
            assert api.post(body, key, path="/v1/jobs?wait=60").json()["status"] == "completed"
        assert not any(answer.done() for answer in waiting)

        frozen.resume()
        assert [first.getresponse().status, *(answer.result().status_code for answer in waiting)] == [202] * 5


def test_a_flood_of_slow_short_bodies_is_capped_and_ends_with_its_callers(start):
    api = start("--max-waiting-bodies", 10)
    frozen, slow = api.freeze_idle_checker(), oversized.doubling(10)
    with ExitStack() as flood:
        flood.enter_context(api.begin(slow, media_type=oversized.QASM))
        eventually(lambda: is_asked(frozen))
        for _ in range(9):
            flood.enter_context(api.begin(b"", 2 * TINY_BYTES))
        assert api.post(padded_bell(0), "a").status_code == 202  # By now the API has seen those above.
        assert_problem(api.post(slow, "a", oversized.QASM), 429, "too_many_bodies")
        assert api.post(slow, "b", oversized.QASM).status_code == 202
    eventually(lambda: not is_alive(frozen))
    eventually(lambda: api.post(slow, "a", oversized.QASM).status_code == 202)


def test_a_checker_that_is_killed_gives_503_and_accepts_nothing(start):
    api = start()
    frozen = api.freeze_idle_checker()
    before = listed(api.client, "limit=1")
    with api.begin(padded_bell(MIB)) as connection:
        eventually(lambda: is_asked(frozen))
        frozen.kill()
        assert status_and_code(connection) == (503, "check_interrupted")
    assert listed(api.client, "limit=1") == before
    assert api.post(padded_bell(MIB)).status_code == 202


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM], ids=lambda ending: ending.name)
def test_checkers_end_with_the_api(start, ending):
    api = start()
    busy = api.freeze_idle_checker()
    with api.begin(long_sums(4000), media_type=oversized.QASM):
        eventually(lambda: is_asked(busy))
        assert api.post(padded_bell(MIB)).status_code == 202
        checkers = api.checkers()
        assert len(checkers) == 2
        assert not any(name.startswith("KETSERVE_") for checker in checkers for name in checker.environ())
        spent_s = busy.cpu_times().user
        busy.resume()
        eventually(lambda: busy.cpu_times().user > spent_s + 0.2)
        api.process.send_signal(ending)
        api.process.wait()
        spent_s = []

        def have_ended():
            with suppress(psutil.NoSuchProcess):
                spent_s.append(busy.cpu_times().user)
            return not any(map(is_alive, checkers))

        eventually(have_ended)
        assert max(spent_s, default=0) - min(spent_s, default=0) < 5, "it finished its check first"


def test_stalled_requests_are_ended(start):
    api = start("--max-stall-s", 1)
    with api.begin(b'{"num_qubits": 1}', call="POST /v1/quregs") as creation:
        qureg = json.loads(creation.getresponse().read())["id"]
    with (
        api.begin(b"", 128 * MIB) as silent,
        api.begin(b"{", 100) as cut_short,
        api.begin(b"1, 0\n", 10, media_type="text/csv", call=f"PUT /v1/quregs/{qureg}/state") as upload,
        api.begin(b"", 100, key="unknown") as refused,
        socket.create_connection(("127.0.0.1", api.client.base_url.port), PATIENCE_S) as in_headers,
    ):
        in_headers.sendall(b"POST /v1/jobs HTTP/1.1\r\n")
        assert status_and_code(refused) == (401, "invalid_key")
        with suppress(ConnectionError):
            refused.sock.sendall(b" ")  # This stops uvicorn's own timer.
            assert refused.sock.recv(1) == b""
        assert in_headers.recv(1) == b""
        for connection in (silent, cut_short, upload):
            assert status_and_code(connection) == (408, "upload_stalled")
    # The silent one had most of its key's room.
    with api.begin(padded_bell(65 * MIB)) as connection:
        assert connection.getresponse().status == 202


def begin_chunked(api, size_bytes, **headers):
    """Sends that much of a body, and leaves it open."""
    connection = api.connect()
    connection.putrequest("POST", "/v1/jobs")
    for name, value in (headers_of("a") | {"Transfer-Encoding": "chunked"} | headers).items():
        connection.putheader(name, value)
    connection.endheaders(b"%x\r\n%b\r\n" % (size_bytes, padded_bell(size_bytes)))
    return closing(connection)


def test_a_chunked_body_may_outgrow_a_stated_length(capped):
    with begin_chunked(capped, 100 * MIB, **{"Content-Length": 70 * MIB}) as connection:
        connection.send(b"0\r\n\r\n")
        assert connection.getresponse().status == 202


def test_unfinished_uploads_leave_room_for_their_keys_other_requests(start):
    api = start("--max-stall-s", PATIENCE_S)
    with ExitStack() as unfinished:
        for size_bytes in [16 * MIB, *[MIB] * 8, *[8 * TINY_BYTES] * 30]:
            unfinished.enter_context(begin_chunked(api, size_bytes))
        for size_bytes in (2 * TINY_BYTES, MIB, 2 * SHORT_BYTES):
            assert api.post(padded_bell(size_bytes)).status_code == 202


def test_a_body_that_finds_no_room_and_a_download_that_nobody_reads_are_ended(start):
    api = start("--max-stall-s", 1, "--max-body-bytes", 8 * MIB)
    qureg = api.client.post("/v1/quregs", json={"num_qubits": 22}).json()["id"]

    def open_states():
        return [file for file in psutil.Process(api.process.pid).open_files() if "/states/" in file.path]

    frozen, body = api.freeze_idle_checker(), padded_bell(8 * MIB)
    with api.begin(b"", call=f"GET /v1/quregs/{qureg}/state") as unread, api.begin(body):
        eventually(lambda: is_asked(frozen) and open_states())
        with api.begin(b"", len(body)) as waiting:
            assert status_and_code(waiting) == (429, "too_many_bodies")
        eventually(lambda: not open_states())
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            unread.getresponse().read()


def test_endless_headers_are_not_held(capped):
    with (
        socket.create_connection(("127.0.0.1", capped.client.base_url.port), PATIENCE_S) as connection,
        pytest.raises(ConnectionError),
    ):
        connection.sendall(b"GET /healthz HTTP/1.1\r\nX-Long: " + b"a" * (64 * MIB))


def test_a_trickle_counts_as_a_stall(start):
    with start("--max-stall-s", 1).begin(b"", 10**8) as trickle:
        with suppress(ConnectionError):
            eventually(lambda: trickle.sock.sendall(b" ") or is_readable(trickle.sock))
        assert status_and_code(trickle) == (408, "upload_stalled")


@pytest.mark.parametrize("call", ["POST /v1/jobs", "POST /v1/batches", "GET /v1/jobs/{id}"])
def test_a_caller_who_hangs_up_leaves_no_waiter(api, scripted, call):
    method, path = call.format(id=submit(api)).split()
    body = {"POST /v1/jobs": BELL_JOB, "POST /v1/batches": {"jobs": [BELL_JOB]}}.get(call)
    waiters = api.app.state.service.store._waiters._events
    seen = []

    async def ask_and_leave():
        messages = [{"type": "http.request", "body": json.dumps(body).encode() if body else b""}]

        async def receive():
            while not messages and not waiters:
                await asyncio.sleep(0.01)
            return messages.pop() if messages else {"type": "http.disconnect"}

        async def send(message):
            seen.append(message.get("status"))

        headers = [(b"host", b"127.0.0.1"), (b"content-type", b"application/json")]
        scope = {"type": "http", "method": method, "path": path, "query_string": b"wait=60", "headers": headers}
        await api.app(scope, receive, send)

    api.portal.call(ask_and_leave)
    assert seen[0] == 400 and not waiters
    assert len(scripted.queue()) == 1 + bool(body)


def test_a_key_that_has_used_its_time_gets_more_later(monkeypatch):
    now = [100.0]
    for clock in ("monotonic", "thread_time"):
        monkeypatch.setattr(time, clock, lambda: now[0])
    shares, spent = TimeShares(0.25, 2.5), 0
    for _ in range(1000):
        if shares.has_some("a"):
            with shares.spending("a"):
                now[0] += 1
            spent += 1
        else:
            assert shares.has_some("b")
            now[0] += 1
    assert 250 <= spent <= 254


def test_shares_serve_keys_in_turn_and_survive_cancels():
    async def scenario():
        shares, order, release = Shares(2, 3), [], asyncio.Event()

        async def use(owner, amount):
            async with shares.holding(owner, amount):
                order.append((owner, amount))
                await release.wait()

        asks = [("a", 2), ("a", 2), ("a", 2), ("b", 2), ("c", 2), ("d", 1)]
        tasks = [asyncio.create_task(use(*ask)) for ask in asks]
        await asyncio.sleep(0)
        assert order == [("a", 2)]  # The last would fit, but must not overtake.
        tasks.pop(3).cancel()
        release.set()
        await asyncio.gather(*tasks)
        assert order == [("a", 2), ("c", 2), ("d", 1), ("a", 2), ("a", 2)]
        async with shares.holding("b", 2), shares.holding("a", 1):
            pass

    asyncio.run(asyncio.wait_for(scenario(), PATIENCE_S))
