"""Hosts on one machine: network namespaces, joined by a bridge in a namespace of its own. None has a route out."""

import ctypes
import os
import shutil
import subprocess
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx

_CLONE_NEWNET = 0x40000000
_PROGRAMS = ("ip", "bridge", "ss", "unshare", "mount", "hostname", "openssl")
# `ip netns exec` gives the command mounts of its own, so the machine's /etc/hosts stays as it is.
_TAKE_NAMES = 'hostname "$1" && mount --bind "$2" /etc/hosts && shift 2 && exec "$@"'


def run(*command, lines=None):
    ended = subprocess.run(list(map(str, command)), input=lines, capture_output=True, text=True)
    assert ended.returncode == 0, f"{ended.args}: {ended.stderr}"
    return ended.stdout


def why_no_hosts():
    if missing := [program for program in _PROGRAMS if not shutil.which(program)]:
        return f"test hosts need {', '.join(missing)}"
    if os.geteuid() != 0:
        return "test hosts need root"
    trial = ["unshare", "--net", "--mount", "--uts", "ip", "link", "add", "type", "veth"]
    if (tried := subprocess.run(trial, capture_output=True, text=True)).returncode:
        return f"test hosts need namespaces: {tried.stderr.strip()}"
    return None


class Host:
    def __init__(self, name, number, prefix, hosts_file):
        self.name, self.address, self.mac = name, f"192.0.2.{number}", f"02:00:00:00:00:{number:02x}"
        self.namespace, self.switch = f"{prefix}-{name}", f"{prefix}-switch"
        self._hosts_file = hosts_file

    def command(self, *arguments):
        """Each program on the way replaces itself, so a signal to the process reaches the last."""
        enter = ["ip", "netns", "exec", self.namespace, "unshare", "--uts", "sh", "-c", _TAKE_NAMES, "sh"]
        return list(map(str, [*enter, self.name, self._hosts_file, *arguments]))

    def isolate(self, is_isolated=True):
        """The bridge drops every packet between two isolated hosts, and tells neither."""
        run("bridge", "-n", self.switch, "link", "set", "dev", self.name, "isolated", "on" if is_isolated else "off")

    @contextmanager
    def entered(self):
        """Sockets that this thread opens meanwhile belong to this host."""
        with Path("/proc/thread-self/ns/net").open() as own, Path("/run/netns", self.namespace).open() as hosts:
            _enter(hosts)
            try:
                yield
            finally:
                _enter(own)


class TransportFrom(httpx.HTTPTransport):
    def __init__(self, host):
        super().__init__()
        self._host = host

    def handle_request(self, request):
        with self._host.entered():
            return super().handle_request(request)


def _enter(namespace_file):
    if ctypes.CDLL(None, use_errno=True).setns(namespace_file.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns failed")


@contextmanager
def network(names, directory):
    """The hosts by name. Each knows every other as NAME.test and as NAME.alias.test."""
    prefix, hosts_file = f"ketserve-{uuid.uuid4().hex[:8]}", directory / "hosts"
    hosts = {name: Host(name, number, prefix, hosts_file) for number, name in enumerate(names, 1)}
    lines = [f"{host.address} {name} {name}.test {name}.alias.test\n" for name, host in hosts.items()]
    hosts_file.write_text("".join(["127.0.0.1 localhost\n", *lines]))
    switch = f"{prefix}-switch"

    with ExitStack() as stack:
        for namespace in (switch, *(host.namespace for host in hosts.values())):
            run("ip", "netns", "add", namespace)
            stack.callback(run, "ip", "netns", "delete", namespace)
        _configure(switch, ["link add name hub up type bridge"])
        for host in hosts.values():
            cable = f"type veth peer name eth0 address {host.mac} netns {host.namespace}"
            _configure(switch, [f"link add name {host.name} up master hub {cable}"])
            # With fixed neighbours, no failed ARP query gives a partition away.
            others = (other for other in hosts.values() if other is not host)
            neighbours = [f"neighbour add {other.address} lladdr {other.mac} dev eth0" for other in others]
            own = ["link set lo up", "link set eth0 up", f"address add {host.address}/24 dev eth0"]
            _configure(host.namespace, own + neighbours)
        yield hosts


def _configure(namespace, commands):
    run("ip", "-n", namespace, "-batch", "-", lines="\n".join(commands))
