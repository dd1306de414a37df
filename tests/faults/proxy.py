"""Stands between one role and Redis, and holds, delays or loses the calls that a test chooses."""

import hashlib
import re
import socket
import threading
import time
from contextlib import suppress
from functools import cache
from importlib.resources import files
from urllib.parse import unquote

from ketserve_store.scripts import script_source
from tests.service.support import PATIENCE_S

REQUEST, REPLY = "request", "reply"
"""Redis has not seen a call that is stopped at its request, and has carried out one that is stopped at its reply."""


@cache
def script_names():
    text = "".join(file.read_text("utf-8") for file in (files("ketserve_store") / "lua").iterdir())
    names = re.findall(r"^local function (\w+)", text, re.MULTILINE)
    return {hashlib.sha1(script_source(name).encode()).hexdigest().encode(): name for name in names}


class Hold:
    """Stops one call until the test says what becomes of it."""

    def __init__(self, call, moment):
        self.awaited = self._wanted = call, moment
        self.reached, self._decided = threading.Event(), threading.Event()
        self._passes = False

    def wait(self):
        assert self.reached.wait(PATIENCE_S), f"no {self._wanted} came"

    def release(self):
        self._passes = True
        self._decided.set()

    def drop(self):
        self._decided.set()

    def passes(self):
        self.reached.set()
        self._decided.wait()
        return self._passes


class Proxy:
    def __init__(self, path, redis_url):
        self.url = f"unix://{path}"
        self._redis_path = unquote(redis_url.removeprefix("unix://"))
        self._listener = socket.create_server(str(path), family=socket.AF_UNIX)
        self._lock, self._is_audible = threading.Lock(), threading.Event()
        self._holds = []
        self.heal()
        threading.Thread(target=self._accept, daemon=True).start()

    def hold(self, call, moment):
        """`call` is the name of a script, or a command in capitals."""
        self._holds.append(hold := Hold(call, moment))
        return hold

    def fall_silent(self):
        """As a broken network does: nothing is refused, and what was sent arrives after `heal`."""
        self._is_audible.clear()

    def heal(self):
        self.loses_reply = lambda call: False
        self.delay_s = lambda call: 0
        """A delayed request reaches Redis after its connection has broken, and so perhaps after its own repeat."""
        for hold in self._holds:
            hold.release()
        self._holds = []
        self._is_audible.set()

    def close(self):
        self.heal()
        _hang_up(self._listener)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=[self._listener.accept()[0]], daemon=True).start()

    def _relay(self, caller):
        unanswered = []
        with caller, socket.socket(socket.AF_UNIX) as redis, caller.makefile("rb") as requests, suppress(OSError):
            redis.connect(self._redis_path)
            replies = threading.Thread(target=self._relay_replies, args=[redis, caller, unanswered], daemon=True)
            replies.start()
            with suppress(OSError, ValueError):
                while self._relay_request(*_read_request(requests), caller, redis, unanswered):
                    pass
            _hang_up(redis)
            replies.join()

    def _relay_request(self, call, request, caller, redis, unanswered):
        if not self._passes(call, REQUEST):
            return False
        if delay_s := self.delay_s(call):
            _hang_up(caller)
            time.sleep(delay_s)
        unanswered[:] = [call]
        redis.sendall(request)
        return True

    def _relay_replies(self, redis, caller, unanswered):
        with suppress(OSError):
            while reply := redis.recv(1 << 20):
                call = unanswered.pop() if unanswered else None
                if reply.startswith(b"-NOSCRIPT") or (call == "BLMOVE" and not reply.startswith(b"$")):
                    call = None  # Redis did nothing.
                if not self._passes(call, REPLY) or (call and self.loses_reply(call)):
                    break
                caller.sendall(reply)
        _hang_up(caller)

    def _passes(self, call, moment):
        self._is_audible.wait()
        with self._lock:
            hold = next((hold for hold in self._holds if hold.awaited == (call, moment)), None)
            if hold:
                hold.awaited = None
        return not hold or hold.passes()


def _read_request(stream):
    """The call's name and its bytes. Raises ValueError at the stream's end."""
    lines = [stream.readline()]
    for _ in range(int(lines[0][1:])):
        lines.append(stream.readline())
        lines.append(stream.read(int(lines[-1][1:]) + 2))
    command = lines[2].strip().decode()
    return script_names()[lines[4].strip()] if command == "EVALSHA" else command, b"".join(lines)


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
