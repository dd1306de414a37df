"""Runs child processes, restarts those that die, and leaves none behind."""

import logging
import os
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
_LOOK_AGAIN_S = 1
_MOST_STARTS_BEFORE_READY = 4


@dataclass(frozen=True)
class Program:
    name: str
    command: Sequence[str]
    environment: Mapping[str, str]
    stop_within_s: float
    inherited_fds: Sequence[int] = ()
    log_file: Path | None = None
    """Where the program writes its own log, if not to standard error."""
    prepare: Callable[[], None] = lambda: None
    """Runs before each start. A KetserveError says why the program cannot start yet."""


class _Child:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.starts = 0
        self._delay_s = _FIRST_DELAY_S
        self._start()

    def _start(self) -> None:
        self.program.prepare()
        # The child and all that it starts join this shell's process group. The shell's input closes when this process
        # ends, even by SIGKILL, and it then kills the group. A separate group also keeps Ctrl-C from stopping the
        # children out of order.
        self._guardian = subprocess.Popen(
            ["/bin/sh", "-c", "read line; kill -s KILL 0"], stdin=subprocess.PIPE, process_group=0
        )
        try:
            self.process = subprocess.Popen(
                self.program.command,
                env=self.program.environment,
                stdin=subprocess.DEVNULL,
                stdout=sys.__stderr__,
                pass_fds=self.program.inherited_fds,
                process_group=self._guardian.pid,
            )
        except OSError:
            self._guardian.communicate()
            raise
        self.starts += 1
        self._started = time.monotonic()
        self._restart_at: float | None = None
        self._is_obstacle_reported = False

    def kill(self) -> None:
        """Ends its descendants too."""
        if self._guardian.returncode is None:
            self._guardian.communicate()
        self.process.kill()
        self.process.wait()

    def restart_if_dead(self) -> None:
        if self.process.poll() is None:
            return
        now = time.monotonic()
        if self._restart_at is None:
            self.kill()
            was_stable = now - self._started > _STABLE_AFTER_S
            self._delay_s = _FIRST_DELAY_S if was_stable else min(2 * self._delay_s, _LONGEST_DELAY_S)
            self._restart_at = now + self._delay_s
            log.warning("%s, and restarts in %.1f s", self.describe_exit(), self._delay_s)
        elif now >= self._restart_at:
            try:
                self._start()
            except (KetserveError, OSError) as obstacle:
                if not self._is_obstacle_reported:
                    log.error("%s restarts as soon as it can: %s", self.program.name, obstacle)
                self._is_obstacle_reported, self._restart_at = True, now + _LOOK_AGAIN_S

    def has_failed_to_start(self) -> bool:
        """A refusal would only come again, but a crash may be the work of a job that was left in the queue."""
        if (status := self.process.poll()) is None:
            return False
        has_crashed = status < 0 or status == os.EX_SOFTWARE
        return not has_crashed or self.starts >= _MOST_STARTS_BEFORE_READY

    def describe_exit(self) -> str:
        status = self.process.returncode
        ending = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
        return f"{self.program.name} {ending}"


class Supervisor:
    def __enter__(self) -> Self:
        self._stages: list[list[_Child]] = []
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            for stage in self._stages:
                _stop(stage)
        finally:
            for child in self._children():
                child.kill()

    def start(self, *programs: Program) -> None:
        """Programs that start together stop together, and before those that started earlier."""
        self._stages.insert(0, stage := [])
        for program in programs:
            stage.append(_Child(program))

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        while not is_ready():
            for child in self._children():
                if child.has_failed_to_start():
                    raise KetserveError("start_failed", f"{child.describe_exit()} at start.{_log_tail(child.program)}")
                if child.process.returncode is not None:
                    child.restart_if_dead()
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
