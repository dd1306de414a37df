"""Makes a worker misbehave in mid-job. Python imports this at start when its folder is on PYTHONPATH.

The first word of a job's name is its cue. The cue acts at the job's first output: after its gates, and so after it
has changed its qureg's buffer, but before its commit. The test and the worker talk through files in FAULT_CUES_DIR.
"""

import os
import signal
import sys
import threading
import time
from pathlib import Path

TRAP = 'extern "C" __global__ void trap() { asm("trap;"); }'


def cue_file(name):
    return Path(os.environ["FAULT_CUES_DIR"]) / name


def hold(name, stop):
    while not cue_file(f"{name}.released").exists():
        stop()
        time.sleep(0.01)


def hang(name, stop):
    """As a kernel that never returns. The worker's patience with one is cut from minutes to a moment."""
    sys.modules["ketserve_worker.monitor"]._OVERDUE_S = 0.2
    threading.Event().wait()


def dawdle(name, stop):
    time.sleep(0.1)


def crash(name, stop):
    os.kill(os.getpid(), signal.SIGKILL)


def break_device_once(name, stop):
    if not cue_file("broken").exists():
        break_device()


def break_device(*_):
    cue_file("broken").write_text(trap_gpu() if os.environ.get("KETSERVE_DEVICE") == "cuda" else spoil_cpu())


def trap_gpu():
    """The error that this swallows is sticky, so the worker's next call meets it too."""
    import cupy

    kernel = cupy.RawKernel(TRAP, "trap")
    kernel.compile()
    try:
        kernel((1,), (1,), ())
        cupy.cuda.runtime.deviceSynchronize()
    except RuntimeError as error:
        return f"fault: {error}"
    return "the kernel ran to its end"


def spoil_cpu():
    from ketserve_kernels import DeviceFault
    from ketserve_kernels.cpu.backend import CpuBackend, CpuState

    def fail(*arguments, **settings):
        raise DeviceFault("device_fault", "a simulated fault")

    for kind in (CpuBackend, CpuState):
        for name, member in list(vars(kind).items()):
            if callable(member) and not name.startswith("_"):
                setattr(kind, name, fail)
    return "fault: simulated"


CUES = {"hold": hold, "hang": hang, "dawdle": dawdle, "crash": crash, "break-device": break_device_once}


def with_cues(run):
    def run_with_cues(where, job, seed, report, **settings):
        pending = [job.name] if job.name else []

        def report_after_cue(*output):
            if pending:
                name = pending.pop()
                with cue_file("runs").open("a") as runs:
                    runs.write(f"{os.getpid()} {name}\n")
                if cue := CUES.get(name.split()[0]):
                    cue(name, settings.get("stop") or where.stop)
            report(*output)

        return run(where, job, seed, report_after_cue, **settings)

    return run_with_cues


if "worker" in sys.orig_argv:
    import ketserve_kernels

    ketserve_kernels.run_stateless = with_cues(ketserve_kernels.run_stateless)
    ketserve_kernels.run_on_qureg = with_cues(ketserve_kernels.run_on_qureg)
    signal.signal(signal.SIGUSR1, break_device)
