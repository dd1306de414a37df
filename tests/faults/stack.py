"""Redis, APIs and workers as separate processes, which a test may kill, pause and start again."""

import itertools
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import redis

from ketserve_cli.listening import local_url
from ketserve_cli.redis_server import redis_program
from tests.faults.cues import Cues
from tests.faults.model import User
from tests.faults.proxy import Proxy
from tests.service.support import PATIENCE_S, eventually, is_alive, ketserve_command, serving


class Role:
    def __init__(self, name, log_file, proxy=None, **command):
        self.name, self.log_file, self.proxy = name, log_file, proxy
        self.process, self._command = None, command
        log_file.touch()

    @property
    def is_running(self):
        return bool(self.process) and self.process.poll() is None

    def start(self):
        if not self.is_running:
            with self.log_file.open("a") as log:
                self.process = subprocess.Popen(**self._command, stdout=log, stderr=log)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def terminate(self):
        self.process.terminate()
        return self.process.wait(PATIENCE_S)

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        if self.process:
            self.process.send_signal(signal.SIGCONT)


class Retrying(httpx.HTTPTransport):
    """A careful caller: gives each POST an idempotency key, and repeats a request, at any API, until it is answered."""

    def __init__(self, urls):
        super().__init__()
        self._ports = itertools.cycle([httpx.URL(url).port for url in urls])
        self.repeats = 0

    def handle_request(self, request):
        if request.method == "POST":
            request.headers.setdefault("Idempotency-Key", uuid.uuid4().hex)
        deadline = time.monotonic() + PATIENCE_S
        while True:
            request.url = request.url.copy_with(port=next(self._ports))
            try:
                response = super().handle_request(request)
                outcome = response.read()
                if response.status_code != 503:
                    return response
            except httpx.TransportError as error:
                outcome = error
            assert time.monotonic() < deadline, f"{request} was never answered: {outcome}"
            self.repeats += 1
            time.sleep(0.05)


def open_client(url, transport=None):
    return httpx.Client(base_url=url, transport=transport, timeout=PATIENCE_S, trust_env=False)


class Stack:
    """Each API and worker reaches Redis through a proxy of its own. Nothing runs until it is started."""

    def __init__(self, folder, exits):
        self._folder, self._exits = folder, exits
        self._sockets = Path(exits.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))  # Their paths must be short.
        self.data_dir, self.cues = folder / "data", Cues(folder / "cues")
        program, self._redis_url = exits.enter_context(redis_program(self.data_dir))
        self.stored = exits.enter_context(redis.Redis.from_url(self._redis_url))
        self.roles, self.apis, self.workers, self.urls = [], [], [], []
        self.redis = self._add(Role("redis", folder / "redis.log", args=program.command))

    def add_api(self):
        listener = self._exits.enter_context(socket.create_server(("127.0.0.1", 0), backlog=1024))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.urls.append(local_url(listener))
        arguments = "api", "--listen-fd", listener.fileno()
        self.apis.append(self._add_ketserve(f"api-{len(self.apis)}", arguments, pass_fds=[listener.fileno()]))

    def add_worker(self, device):
        name = f"worker-{len(self.workers)}"
        arguments = "worker", "--worker-id", name, "--device", device, "--drain-s", 3
        self.workers.append(self._add_ketserve(name, arguments))

    def client(self, api=0):
        """Makes each request once."""
        return self._exits.enter_context(open_client(self.urls[api]))

    def careful_client(self, apis=1):
        return self._exits.enter_context(open_client(self.urls[0], Retrying(self.urls[:apis])))

    def start(self, *roles):
        """Returns once every worker that runs has joined."""
        for role in roles:
            role.start()
        with open_client(self.urls[0], Retrying(self.urls[:1])) as api:
            running = {worker.name for worker in self.workers if worker.is_running}
            eventually(lambda: running <= {worker["id"] for worker in api.get("/v1/info").json()["workers"]})

    def worker_with(self, pid):
        return next(worker for worker in self.workers if worker.process and worker.process.pid == pid)

    def state_files(self):
        return list(self.data_dir.glob("states/*/*"))

    def take_tracebacks(self):
        """The logs that show an exception which nothing expected. All start afresh."""
        logs = {role.name: role.log_file.read_text() for role in self.roles}
        for role in self.roles:
            role.log_file.write_text("")
        return "".join(f"{name}:\n{log[-5000:]}" for name, log in logs.items() if "Traceback" in log)

    def _add_ketserve(self, name, arguments, **settings):
        proxy = self._exits.enter_context(closing(Proxy(self._sockets / name, self._redis_url)))
        shared = "--redis-url", proxy.url, "--data-dir", self.data_dir
        command = ketserve_command(*arguments, *shared, **self.cues.variables)
        return self._add(Role(name, self._folder / f"{name}.log", proxy, **command, **settings))

    def _add(self, role):
        self._exits.callback(role.kill)
        self.roles.append(role)
        return role


@contextmanager
def open_stack(folder, apis=1, workers=1, device="cpu"):
    with ExitStack() as exits:
        stack = Stack(folder, exits)
        for _ in range(apis):
            stack.add_api()
        for _ in range(workers):
            stack.add_worker(device)
        yield stack


def children(served, role):
    """The processes of a role under `serve`: `api`, `worker` or `redis`."""
    found = []
    for child in psutil.Process(served.process.pid).children():
        with suppress(psutil.NoSuchProcess):
            if is_alive(child) and (role in child.cmdline() or (role == "redis" and "-server" in child.name())):
                found.append(child)
    return found


@contextmanager
def serving_with_cues(folder, data_dir, device="cpu"):
    """`ketserve serve`, whose client is a careful one."""
    cues = Cues(folder / f"cues-{uuid.uuid4().hex}")
    with serving(data_dir, "--device", device, **cues.variables) as served:
        url = served.api.base_url
        with open_client(url, Retrying([url])) as api:
            yield served, cues, User(api)
