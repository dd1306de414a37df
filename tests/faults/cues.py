"""The test's side of injection/sitecustomize.py."""

import os
import uuid
from collections import defaultdict
from pathlib import Path

from tests.service.support import eventually


def named(cue="plain"):
    return f"{cue} {uuid.uuid4().hex}"


class Cues:
    def __init__(self, folder):
        self._folder = folder
        folder.mkdir(parents=True)
        (folder / "runs").touch()
        paths = [str(Path(__file__).parent / "injection"), os.environ.get("PYTHONPATH")]
        self.variables = {
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            "FAULT_CUES_DIR": str(folder),
            "NUMBA_NUM_THREADS": "1",
        }

    def runs(self):
        """For each job's name, the processes in which it got as far as its first output."""
        runs = defaultdict(list)
        for line in (self._folder / "runs").read_text().splitlines():
            pid, _, name = line.partition(" ")
            runs[name].append(int(pid))
        return runs

    def await_run(self, name, count=1):
        return eventually(lambda: self.runs()[name][count - 1 :])[0]

    def release(self, name):
        (self._folder / f"{name}.released").touch()

    def await_broken_device(self):
        report = self._folder / "broken"
        assert eventually(lambda: report.exists() and report.read_text()).startswith("fault")
