"""The API's side of its checker processes. A thread would not do, because a check holds the GIL."""

import asyncio
import logging
import os
import pickle
import signal
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from anyio.to_thread import run_sync

from ketserve.errors import InvalidRequest, KetserveError
from ketserve_api import checker
from ketserve_api.settings import ServiceLimits
from ketserve_store.errors import Unavailable

log = logging.getLogger(__name__)

_PIECE_BYTES = 1 << 20
_MOST_BYTES_ON_LOOP = 1 << 16
_EXIT_WAIT_S = 5
# Each BLAS thread would count against the cap on memory, and Rust can deadlock printing a backtrace without any.
_SETTINGS = {"OPENBLAS_NUM_THREADS": "1", "RUST_BACKTRACE": "0"}


class Checkers:
    """Has as many processes as there have been checks at once. Its callers bound that."""

    def __init__(self, limits: ServiceLimits) -> None:
        self._limits = limits
        self._idle: list[Process] = []
        self._ending: set[asyncio.Task[Any]] = set()

    async def keep_one_ready(self) -> None:
        if not self._idle:
            self._idle.append(await self._start())

    async def aclose(self) -> None:
        while self._idle:
            self._end(self._idle.pop())
        await asyncio.gather(*self._ending)

    async def run(self, check: Callable[[bytes], object], body: bytearray) -> tuple[Any, int]:
        """The check's result, and the size of that. Cancelling this ends the process."""
        self._idle = [process for process in self._idle if process.returncode is None]
        process = self._idle.pop() if self._idle else await self._start()
        is_reusable = False
        try:
            # Its own timer counts only processor time, which a process that hangs does not use.
            async with asyncio.timeout(60 + 4 * self._limits.max_check_s):
                answer, has_grown = await _ask(process, pickle.dumps(check), body)
            is_reusable = not has_grown
        except TimeoutError:
            raise self._explain_exit(None) from None
        except (asyncio.IncompleteReadError, ConnectionError):
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), _EXIT_WAIT_S)
            raise self._explain_exit(process.returncode) from None
        finally:
            if is_reusable:
                self._idle.append(process)
            else:
                self._end(process)
        await self.keep_one_ready()
        result = pickle.loads(answer) if len(answer) <= _MOST_BYTES_ON_LOOP else await run_sync(pickle.loads, answer)
        if not isinstance(result, Exception):
            return result, len(answer)
        try:
            raise result
        finally:
            del result  # Its traceback holds this frame, and such a cycle would keep the body in memory.

    async def _start(self) -> Process:
        # It reads what strangers send, so it gets no keys or passwords.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("KETSERVE_")}
        caps = str(self._limits.max_check_bytes), str(self._limits.max_check_s)
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", checker.__name__, *caps),
            stdin=PIPE,
            stdout=PIPE,
            env=environment | _SETTINGS,
        )

    def _end(self, process: Process) -> None:
        if process.returncode is None:
            # Process.kill would also try to reap it, in a race with asyncio's own watcher.
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)
        # Its pipes close only once they have been read to their ends.
        self._ending.add(task := asyncio.create_task(process.communicate()))
        task.add_done_callback(self._ending.discard)

    def _explain_exit(self, status: int | None) -> KetserveError:
        if status == -signal.SIGPROF:
            excess = f"{self._limits.max_check_s:,} s of processor time (max_check_s)"
        elif status in (checker.OUT_OF_MEMORY, -signal.SIGABRT):  # Rust aborts when an allocation fails.
            excess = f"{self._limits.max_check_bytes:,} bytes of memory (max_check_bytes)"
        else:
            log.warning("A checker process %s", "hung" if status is None else f"ended with status {status}")
            return Unavailable(
                "check_interrupted",
                "The process that checked this request was stopped, perhaps because the machine ran out of memory. "
                "Nothing was accepted. Try again, or send a smaller request.",
            )
        return InvalidRequest("limit_exceeded", f"Checking this request takes over {excess}. Send a smaller one.")


async def _ask(process: Process, check: bytes, body: bytearray) -> tuple[bytearray, bool]:
    """In pieces, since copying a whole body or answer at once would hold up other requests."""
    assert process.stdin and process.stdout
    process.stdin.write(checker.QUESTION.pack(len(check), len(body)) + check + body[:_PIECE_BYTES])
    for start in range(_PIECE_BYTES, len(body), _PIECE_BYTES):
        await process.stdin.drain()
        process.stdin.write(body[start : start + _PIECE_BYTES])
    size, has_grown = checker.ANSWER.unpack(await process.stdout.readexactly(checker.ANSWER.size))
    answer = bytearray()
    while len(answer) < size:
        answer += await process.stdout.readexactly(min(size - len(answer), _PIECE_BYTES))
    return answer, has_grown
