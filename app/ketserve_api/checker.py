"""A process that checks requests for the API, one at a time, under caps on its memory and time."""

import gc
import os
import pickle
import resource
import select
import signal
import struct
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path

import psutil

import ketserve_api.checks  # noqa: F401  # Loaded now, so that the first request does not wait for it.
from ketserve.errors import KetserveError, QuregsNeeded

QUESTION = struct.Struct("<QQ")
"""The sizes of what follows: a pickled function, and the body to call it with."""
ANSWER = struct.Struct("<Q?")
"""The size of the pickled result or error that follows, and whether the process has grown and should be replaced."""
OUT_OF_MEMORY = 3
_POLL_AGAIN_S = 0.1
_MOST_GROWTH_BYTES = 64 << 20


def main(max_bytes: int, max_s: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_api, daemon=True).start()
    if sys.platform == "linux":  # macOS refuses such a cap.
        _limit_memory(max_bytes)
    # A million ops make no cycles, but looking for some takes a third of the check's time.
    gc.disable()
    gc.freeze()
    process = psutil.Process()
    most_bytes = process.memory_info().rss + _MOST_GROWTH_BYTES
    while header := sys.stdin.buffer.read(QUESTION.size):
        signal.setitimer(signal.ITIMER_PROF, max_s)  # Its signal ends the process, even inside the JSON parser.
        answer = _answer(*map(sys.stdin.buffer.read, QUESTION.unpack(header)))
        gc.collect()
        sys.stdout.buffer.write(ANSWER.pack(len(answer), process.memory_info().rss > most_bytes))
        sys.stdout.buffer.write(answer)
        sys.stdout.buffer.flush()
        del answer


def _answer(check: bytes, body: bytes) -> bytes:
    try:
        return pickle.dumps(pickle.loads(check)(body))
    except (KetserveError, QuregsNeeded) as error:
        return pickle.dumps(error)
    except MemoryError:
        raise
    except Exception:
        return pickle.dumps(RuntimeError(f"In a checker:\n{traceback.format_exc()}"))


def _exit_with_api() -> None:
    poll = select.poll()
    poll.register(sys.stdin, select.POLLHUP)
    while not poll.poll():  # macOS also wakes it for data.
        time.sleep(_POLL_AGAIN_S)
    os._exit(0)


def _limit_memory(max_bytes: int) -> None:
    inherited = resource.getrlimit(resource.RLIMIT_DATA)[0]
    cap = max_bytes if inherited == resource.RLIM_INFINITY else min(max_bytes, inherited)
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # If the machine runs out first, Linux should end this rather than Redis or a worker.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


if __name__ == "__main__":
    try:
        main(*map(int, sys.argv[1:]))
    except BaseException as error:
        # pydantic's core reports a failed allocation as a panic, whose class cannot be imported.
        if isinstance(error, MemoryError) or type(error).__name__ == "PanicException":
            os._exit(OUT_OF_MEMORY)
        raise
