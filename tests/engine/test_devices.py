"""Choosing a device, warming it, stopping it, and building for other hardware."""

import ctypes
import json
import logging
import os
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata

import numpy as np
import pytest

from ketserve.sizing import MAX_QUBITS
from ketserve_kernels import DeviceUnavailable, Register, open_backend
from ketserve_kernels.cuda.driver import COMPILER_OPTIONS, SOURCES
from ketserve_kernels.cuda.kernels import TUNINGS, defines_for
from tests.engine.conftest import backend_named
from tests.engine.engine import Engine, operators_of, scramble
from tests.random_circuits import random_ops
from tests.reference import simulate


def run_python(source, stdin="", **environment):
    command = [sys.executable, "-c", source]
    done = subprocess.run(command, input=stdin, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_missing_gpu_is_an_error_unless_the_choice_is_automatic(caplog):
    with pytest.raises(DeviceUnavailable):
        open_backend("cuda", 99)
    with caplog.at_level(logging.INFO):
        assert open_backend("auto", 99).device == "cpu"
    assert "Using the CPU: " in caplog.text


def test_a_stop_ends_the_work_and_leaves_the_device_usable(engine):
    rng, calls = np.random.default_rng(0), []
    operators = operators_of(16, random_ops(rng, 16, 2000, ["u", "cx"]))

    def stop():
        calls.append(None)
        if len(calls) == 4:
            raise TimeoutError

    with pytest.raises(TimeoutError), Register(engine.backend, 16, engine.precision, stop) as register:
        register.apply(operators)
    assert len(calls) == 4
    engine.assert_matches_reference(16, scramble(rng, 16))


def test_two_registers_do_not_share_a_buffer(engine):
    first, second = (scramble(np.random.default_rng(seed), 5) for seed in range(2))
    with engine.after(5, first) as one, engine.after(5, second) as other:
        assert np.linalg.norm(one.amplitudes() - simulate(5, first)) < engine.tolerance
        assert np.linalg.norm(other.amplitudes() - simulate(5, second)) < engine.tolerance


def test_closing_twice_gives_the_buffer_back_once(engine):
    with engine.after(5) as register:
        register.close()
    test_two_registers_do_not_share_a_buffer(engine)


def test_two_threads_can_share_the_cpu():
    engine = Engine(backend_named("cpu"), "double")
    circuits = [random_ops(np.random.default_rng(seed), 16, 200, ["u", "cx"]) for seed in range(2)]
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda ops: engine.assert_matches_reference(16, ops), 20 * circuits))


def test_the_cache_follows_every_source_and_must_be_writable(tmp_path):
    package = shutil.copytree(SOURCES.parent, tmp_path / "ketserve_kernels")
    source = "from ketserve_kernels.jit import _numba_cache; print(_numba_cache())"
    environment = {"PYTHONPATH": str(tmp_path), "KETSERVE_CACHE_DIR": str(tmp_path / "cache")}
    before = run_python(source, **environment)
    with (package / "cpu" / "passes.py").open("a") as file:
        file.write("# Edited.\n")
    assert run_python(source, **environment) != before
    with pytest.raises(AssertionError, match="Set KETSERVE_CACHE_DIR"):
        run_python(source, KETSERVE_CACHE_DIR=str(package / "jit.py" / "cache"))


@pytest.mark.parametrize("name", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_a_state_beyond_memory_is_refused_and_leaves_the_device_usable(name):
    backend = backend_named(name)
    if backend.free_bytes() >= 16 << MAX_QUBITS:
        pytest.skip("this device holds the largest state")
    with pytest.raises(MemoryError):
        Register(backend, MAX_QUBITS, "double")
    with Register(backend, 1, "double") as register:
        assert register.amplitudes().tolist() == [1, 0]


NO_COMPILING = """
import numpy as np
from numba.core import event
from ketserve_kernels import open_backend, warm_up
from tests.engine.engine import Engine
from tests.engine.test_state_outputs import outputs_and_answers
from tests.random_circuits import CHANNELS, random_dynamic_ops, random_ops, random_state

backend, rng = open_backend({device!r}), np.random.default_rng(0)
outputs = outputs_and_answers(rng, np.eye(4) / 4)[0] | dict(shots=dict(type="samples"))
warm_up(backend)
with event.install_recorder("numba:compiler_lock") as recorder:
    for num_qubits, precision in [(2, "single"), (6, "double"), (18, "single"), (18, "double")]:
        engine = Engine(backend, precision)
        for count in (0, 1, 200):
            engine.run(num_qubits, random_ops(rng, num_qubits, count), outputs | dict(all=dict(type="amplitudes")))
        for method in ("statevector", "density_matrix"):
            with engine.holding(random_state(rng, 3)) as other:
                ops = random_dynamic_ops(rng, 3, 3, 6, ("measure", "reset", "collapse", *CHANNELS))
                copy, fidelity = dict(type="qureg", id="q"), dict(f=dict(type="fidelity", qureg="q"))
                engine.run(3, ops, outputs | fidelity, dict(q=other), initial_state=copy, method=method)
print(len(recorder.buffer))
"""


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_nothing_compiles_or_loads_after_the_warm_up(device):
    assert run_python(NO_COMPILING.format(device=device)) == "0\n"


RUN_ON_CPU = """
import json, sys
import numpy as np
from ketserve_kernels import Register, open_backend
from ketserve_kernels.cpu.vectors import VECTOR_BYTES
from tests.engine.engine import operators_of
from tests.reference import simulate

ops, errors = json.load(sys.stdin), []
expected = simulate(16, ops)
for precision in ("single", "double"):
    with Register(open_backend("cpu"), 16, precision) as register:
        register.apply(operators_of(16, ops))
        errors.append(float(np.linalg.norm(register.amplitudes() - expected)))
        samples = register.sample(50, np.random.default_rng(0)).tolist()
print(json.dumps([VECTOR_BYTES, *errors, samples]))
"""
CIRCUIT = json.dumps(random_ops(np.random.default_rng(7), 16, 200))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other processors always use narrow vectors")
def test_processors_without_wide_vectors():
    output = run_python(RUN_ON_CPU, CIRCUIT, NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES="+sse2")
    vector_bytes, single_error, double_error, _ = json.loads(output)
    assert vector_bytes == 32
    assert single_error < 3e-6
    assert double_error < 1e-13


def test_the_number_of_threads_does_not_change_a_result():
    assert run_python(RUN_ON_CPU, CIRCUIT, NUMBA_NUM_THREADS="1") == run_python(
        RUN_ON_CPU, CIRCUIT, NUMBA_NUM_THREADS="5"
    )


@pytest.mark.skipif(sys.platform != "linux", reason="NVRTC comes as a wheel only for Linux")
@pytest.mark.parametrize(("architecture", "choice"), [("sm_75", 1), ("sm_90", 0), ("sm_120", 1)])
@pytest.mark.parametrize(
    ("source", "has_dials"), [("stage.cu", 0), ("stage.cu", 1), ("passes.cu", 0), ("paulis.cu", 0), ("transfers.cu", 0)]
)
def test_nvrtc_compiles_the_kernels(source, has_dials, architecture, choice, precision):
    _, nvrtc = (
        ctypes.CDLL(str(next(file for file in metadata.files("nvidia-cuda-nvrtc") if name in file.name).locate()))
        for name in ("libnvrtc-builtins.so", "libnvrtc.so")
    )
    program = ctypes.c_void_p()
    defines = defines_for(TUNINGS[precision][choice], precision) | {"HAS_DIALS": has_dials}
    options = [*COMPILER_OPTIONS, f"-I{SOURCES}", f"-arch={architecture}"]
    options += [f"-D{key}={value}" for key, value in defines.items()]
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), (SOURCES / source).read_bytes(), None, 0, None, None) == 0
    status = nvrtc.nvrtcCompileProgram(
        program, len(options), (ctypes.c_char_p * len(options))(*map(str.encode, options))
    )
    size = ctypes.c_size_t()
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    nvrtc.nvrtcGetProgramLog(program, log := ctypes.create_string_buffer(size.value))
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    assert (status, log.value.decode()) == (0, "")
