"""A service spread over test hosts, set up as docs/cluster.md says."""

import secrets
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import quote

import httpx
import redis

from ketserve_cli.redis_server import find_redis_server
from tests.cluster.network import TransportFrom, network, run
from tests.service.support import KEY, PATIENCE_S, background, eventually, ketserve_command, long_job, start_running

APIS = ("front", "back")
BUDGETS = {"small": "512MiB", "large": "1GiB", "spare": "512MiB"}
"""The hosts for workers. Only `large` fits 24 qubits in double precision."""


def make_certificate(directory, name, *options):
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", directory / f"{name}.key"]
    run("openssl", "req", "-x509", *key, "-subj", f"/CN={name}", "-out", directory / f"{name}.crt", *options)
    return directory / f"{name}.crt"


def make_authority(directory, name):
    return make_certificate(directory, name, "-addext", "keyUsage=critical,keyCertSign")


def worker_id(host_name):
    return f"{host_name}-cpu0"


def status_of(api, path):
    with suppress(httpx.ConnectError):
        return api.get(path).status_code


class Lab:
    def __init__(self, hosts, directory, stack):
        self.hosts, self.directory, self._stack = hosts, directory, stack
        self.password = secrets.token_hex(24)
        self.workers = {}
        self.stored = self._start_redis()
        self.front, self.back = (self._start_api(name) for name in APIS)
        eventually(lambda: status_of(self.front, "/v1/info") == status_of(self.back, "/v1/info") == 200)

    def redis_url(self, name="redis.test", authority="ca", password=None):
        trusted = f"?ssl_ca_certs={quote(str(self.directory / authority))}.crt" if authority else ""
        return f"rediss://:{password or self.password}@{name}:6380{trusted}"

    @contextmanager
    def process(self, host_name, log_name, *arguments, redis_url=None):
        shared = {"REDIS_URL": redis_url or self.redis_url(), "DATA_DIR": str(self.directory / "data"), "API_KEYS": KEY}
        variables = {f"KETSERVE_{name}": value for name, value in shared.items()}
        command = ketserve_command(*arguments, "--log-level", "debug", **variables, NUMBA_NUM_THREADS="1")
        command["args"] = self.hosts[host_name].command(*command["args"])
        with (self.directory / f"{log_name}.log").open("w") as log, background(**command, stderr=log) as process:
            yield process

    def log(self, name):
        return (self.directory / f"{name}.log").read_text()

    def start_worker(self, name, host_name=None):
        """On another host it is given the id that it would have on its own."""
        arguments = ["worker", "--device", "cpu", "--memory-limit", BUDGETS[name], "--drain-s", 0]
        arguments += ["--worker-id", worker_id(name)] if host_name else []
        self.workers[name] = self._stack.enter_context(self.process(host_name or name, name, *arguments))

    def stop_worker(self, name):
        (process := self.workers.pop(name)).terminate()
        assert process.wait(PATIENCE_S) == 0

    def kill_worker(self, name):
        (process := self.workers.pop(name)).kill()
        process.wait()

    def have_workers(self, *names):
        for name in self.workers.keys() - names:
            self.stop_worker(name)
        for name in names - self.workers.keys():
            self.start_worker(name)
        eventually(lambda: self.live_workers() == set(map(worker_id, names)))

    def live_workers(self):
        assert all(process.poll() is None for process in self.workers.values()), "a worker exited"
        return {worker["id"] for worker in self.front.get("/v1/info").json()["workers"]}

    def host_of(self, job_id):
        """Where the job is queued, runs or ran."""
        return self.stored.hget(f"ketserve:job:{job_id}", "worker").decode().removesuffix(worker_id(""))

    def occupy_every_worker(self):
        """The job that each host runs, which will not end by itself."""
        jobs = {self.host_of(job): job for job in [start_running(self.front, long_job(21)) for _ in self.workers]}
        assert jobs.keys() == self.workers.keys()
        return jobs

    def start_running_on(self, name, job):
        blockers = self.occupy_every_worker()
        self.front.delete(f"/v1/jobs/{blockers.pop(name)}")
        job_id = start_running(self.front, job)
        for blocker in blockers.values():
            self.front.delete(f"/v1/jobs/{blocker}")
        assert self.host_of(job_id) == name
        return job_id

    @contextmanager
    def cut_off(self, name):
        """From Redis, but not from the users."""
        self.hosts[name].isolate()
        try:
            yield
        finally:
            self.hosts[name].isolate(False)

    def connections_from(self, name):
        address = f"{self.hosts[name].address}:"
        return [client for client in self.stored.client_list() if client["addr"].startswith(address)]

    def sockets_to_redis(self, name):
        """The bytes that each of the host's sockets has yet to deliver, by its address. Closed ones count too."""
        listing = run(*self.hosts[name].command("ss", "-Htn", "dst", self.hosts["redis"].address))
        return {local: int(unsent) for _, _, unsent, local, _ in map(str.split, listing.splitlines())}

    def clear(self):
        for kind in ("jobs", "quregs"):
            for item in self.front.get(f"/v1/{kind}?limit=1000").json()["items"]:
                self.front.delete(f"/v1/{kind}/{item['id']}")

    def _start_redis(self):
        directory, host = self.directory, self.hosts["redis"]
        signed = "-CA", make_authority(directory, "ca"), "-CAkey", directory / "ca.key"
        uses = "-addext", "subjectAltName=DNS:redis.test", "-addext", "basicConstraints=CA:FALSE"
        make_certificate(directory, "redis", *signed, *uses)
        settings = {
            "port": 0,
            "tls-port": 6380,
            "tls-cert-file": "redis.crt",
            "tls-key-file": "redis.key",
            "tls-auth-clients": "no",
            "requirepass": self.password,
            "appendonly": "yes",
            "appendfsync": "always",
            "maxmemory": "1gb",
            "maxmemory-policy": "noeviction",
            "unixsocket": directory / "redis.sock",  # For the tests to look through.
            "logfile": "redis.log",
        }
        (directory / "redis.conf").write_text("".join(f'{name} "{value}"\n' for name, value in settings.items()))
        command = host.command(find_redis_server(), "./redis.conf")
        process = self._stack.enter_context(background(args=command, cwd=directory, stdout=subprocess.DEVNULL))
        eventually(settings["unixsocket"].exists, process)
        host.isolate()
        return self._stack.enter_context(
            redis.Redis(unix_socket_path=str(settings["unixsocket"]), password=self.password)
        )

    def _start_api(self, name):
        self._stack.enter_context(self.process(name, name, "api", "--host", "0.0.0.0"))
        return self._stack.enter_context(self.client_of(name))

    def client_of(self, host_name, port=8000):
        return httpx.Client(
            base_url=f"http://{self.hosts[host_name].address}:{port}",
            transport=TransportFrom(self.hosts["user"]),
            headers={"Authorization": f"Bearer {KEY}"},
            timeout=PATIENCE_S,
            trust_env=False,
        )


@contextmanager
def running_lab(directory):
    with network(["user", "redis", *APIS, *BUDGETS], directory) as hosts, ExitStack() as stack:
        yield Lab(hosts, directory, stack)
