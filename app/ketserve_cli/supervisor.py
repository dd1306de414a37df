"""Runs child processes, restarts those that die, and leaves none behind."""

import logging
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import Self

from ketserve.errors import KetserveError

log = logging.getLogger(__name__)

_TICK_S = 0.02
_FIRST_DELAY_S = 0.1
_LONGEST_DELAY_S = 10.0
_STABLE_AFTER_S = 30


@dataclass(frozen=True)
class Program:
    name: str
    command: Sequence[str]
    environment: Mapping[str, str]
    stop_within_s: float
    inherited_fds: Sequence[int] = ()
    log_file: Path | None = None
    """Where the program writes its own log, if not to standard error."""


class _Child:
    def __init__(self, program: Program, process_group: int) -> None:
        self.program = program
        self._process_group = process_group
        self._delay_s = _FIRST_DELAY_S
        self._start()

    def _start(self) -> None:
        self.process = subprocess.Popen(
            self.program.command,
            env=self.program.environment,
            stdin=subprocess.DEVNULL,
            stdout=sys.__stderr__,
            pass_fds=self.program.inherited_fds,
            process_group=self._process_group,
        )
        self._started = time.monotonic()
        self._restart_at: float | None = None

    def restart_if_dead(self) -> None:
        if self.process.poll() is None:
            return
        now = time.monotonic()
        if self._restart_at is None:
            was_stable = now - self._started > _STABLE_AFTER_S
            self._delay_s = _FIRST_DELAY_S if was_stable else min(2 * self._delay_s, _LONGEST_DELAY_S)
            self._restart_at = now + self._delay_s
            log.warning("%s, and restarts in %.1f s", self.describe_exit(), self._delay_s)
        elif now >= self._restart_at:
            self._start()

    def describe_exit(self) -> str:
        status = self.process.returncode
        ending = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
        return f"{self.program.name} {ending}"


class Supervisor:
    def __enter__(self) -> Self:
        # Every child joins this shell's process group. Its input closes when this process ends, even by SIGKILL, and
        # it then kills the group. A separate group also keeps Ctrl-C from stopping the children out of order.
        self._guardian = subprocess.Popen(
            ["/bin/sh", "-c", "read line; kill -s KILL 0"], stdin=subprocess.PIPE, process_group=0
        )
        self._stages: list[list[_Child]] = []
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            for stage in self._stages:
                _stop(stage)
        finally:
            self._guardian.communicate()
            for child in self._children():
                child.process.kill()
                child.process.wait()

    def start(self, *programs: Program) -> None:
        """Programs that start together stop together, and before those that started earlier."""
        self._stages.insert(0, [_Child(program, self._guardian.pid) for program in programs])

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        """A child that dies during the start would most likely die again, so that is an error."""
        while not is_ready():
            for child in self._children():
                if child.process.poll() is not None:
                    raise KetserveError("start_failed", f"{child.describe_exit()} at start.{_log_tail(child.program)}")
            time.sleep(_TICK_S)

    def restart_the_dead(self) -> None:
        for child in self._children():
            child.restart_if_dead()

    def keep_running(self) -> None:
        while True:
            self.restart_the_dead()
            time.sleep(_FIRST_DELAY_S)

    def _children(self) -> list[_Child]:
        return [child for stage in self._stages for child in stage]


def _stop(children: list[_Child]) -> None:
    asked = time.monotonic()
    for child in children:
        child.process.terminate()
    for child in children:
        with suppress(subprocess.TimeoutExpired):
            child.process.wait(asked + child.program.stop_within_s - time.monotonic())


def _log_tail(program: Program) -> str:
    if not program.log_file or not program.log_file.exists():
        return ""
    return " Its log ends:\n" + "\n".join(program.log_file.read_text(errors="replace").splitlines()[-5:])
