"""`ketserve run`, and the command line as a whole."""

import json
import re
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from ketserve_cli.main import main
from tests.service.support import (
    BELL,
    BELL_JOB,
    EXAMPLES,
    KEY,
    PATIENCE_S,
    background,
    eventually,
    gate_on_each,
    ketserve_command,
    long_job,
    on_z,
    read_manual,
    rotation_job,
)


@pytest.fixture
def run(service):
    def invoke(source, *arguments, key=KEY, url=str(service.base_url)):
        text = source if isinstance(source, str) else json.dumps(source)
        on_sigterm = signal.getsignal(signal.SIGTERM)
        try:
            variables = {"KETSERVE_API_KEY": key, "KETSERVE_URL": url}
            return CliRunner().invoke(main, ["run", "-", *map(str, arguments)], text, variables, catch_exceptions=False)
        finally:
            signal.signal(signal.SIGTERM, on_sigterm)

    return invoke


def test_without_a_url_it_starts_a_private_service_and_cleans_up(tmp_path):
    command = ketserve_command("run", EXAMPLES / "bell.json", TMPDIR=str(tmp_path), KETSERVE_DEVICE="cpu")
    ended = subprocess.run(**command, capture_output=True, timeout=PATIENCE_S)

    assert ended.returncode == 0, ended.stderr
    assert "  [3]  0.500000  ####" in ended.stdout and ended.stdout.endswith("energy\n  0.5\n")
    assert list(tmp_path.iterdir()) == []


def test_the_examples_give_their_known_answers(run):
    def results(name):
        return json.loads(run((EXAMPLES / name).read_text(), "--json").stdout)["results"]

    assert results("ghz.qasm")["counts"]["value"].keys() == {"0" * 12, "1" * 12}
    assert results("grover.json")["success"]["value"] == pytest.approx([121 / 128])


@pytest.mark.parametrize(
    "source",
    [
        gate_on_each("x", [1], 2),
        {"circuit": gate_on_each("x", [1], 2), "seed": 1, "outputs": {"counts": {"type": "counts", "shots": 5}}},
        "\ufeff" + json.dumps({"circuit": gate_on_each("x", [1], 2)}),
        '\ufeffOPENQASM 2.0;\r\ninclude "qelib1.inc";\r\nqreg q[2];\r\nx q[1];',
        "\ufeff# One flip\r\n\r\n2\r\n0\tx 1",
    ],
    ids=["circuit", "job", "job with a BOM", "QASM", "qsim"],
)
def test_shots_and_seed_apply_to_every_kind_of_file(run, source):
    job = json.loads(run(source, "--shots", 30, "--seed", 4, "--json").stdout)
    assert (job["seed"], job["results"]) == (4, {"counts": {"value": {"10": 30}}})


def test_every_kind_of_result_is_shown_and_arrays_are_saved(run, tmp_path):
    outputs = {
        "counts": {"type": "counts", "shots": 1200},
        "samples": {"type": "samples", "shots": 40, "qubits": [0, 1]},
        "some": {"type": "amplitudes", "indices": [0, 1]},
        "sparse": {"type": "probabilities", "qubits": list(range(8))},
        "all": {"type": "amplitudes"},
        "mean": {"type": "expectation", "complex": True, "observable": [{"coeff": [1, 2], "pauli": "Z0"}]},
    }
    shown = run({"circuit": gate_on_each("y", [0], 17), "outputs": outputs}, "--save-dir", tmp_path).stdout

    bar = "#" * 40
    assert f"counts\n  {1:017b}  1,200  {bar}\n" in shown
    assert "samples\n" + "  01\n" * 32 + "  and 8 more" in shown
    assert f"0.000000+1.000000j  {bar}\n" in shown
    assert f"sparse\n  [1]  1.000000  {bar}\n  and 255 more" in shown
    assert "too large to show" in shown and "mean\n  -1-2j\n" in shown
    assert np.load(tmp_path / "all.npy")[1] == 1j


def test_results_of_a_density_matrix_are_shown(run):
    circuit = {"num_qubits": 3, "ops": [{"op": "bit_flip", "qubits": [0], "params": [0.25]}]}
    outputs = {
        "small": {"type": "density_matrix", "qubits": [0]},
        "whole": {"type": "density_matrix"},
        "entry": {"type": "density_matrix", "indices": [[1, 1]]},
        "top": {"type": "most_likely"},
        "purity": {"type": "purity"},
    }
    shown = run({"circuit": circuit, "outputs": outputs}).stdout

    assert shown.startswith("Ran 3 qubits as a density matrix in")
    assert "small\n   0.750000+0.000000j   0.000000+0.000000j\n   0.000000+0.000000j   0.250000+0.000000j\n" in shown
    assert f"  [1, 1]  0.250000+0.000000j  {'#' * 13}\n  and 62 more" in shown
    assert "entry\n  [1, 1]  0.250000+0.000000j  #" in shown
    assert "top\n  000  0.750000  #" in shown and shown.endswith("purity\n  0.625\n")


def test_records_are_shown_one_by_one(run):
    z = {"type": "expectation", "observable": [{"pauli": "Z0"}]}
    outputs = {"z": z, "pair": z | {"complex": True}, "p": {"type": "probabilities"}, "counts": {"type": "counts"}}
    twice = {
        "op": "repeat",
        "count": 2,
        "ops": [{"op": "x", "qubits": [0]}, {"op": "record", "outputs": list(outputs)}],
    }
    never = {"op": "repeat", "count": 0, "ops": [{"op": "record", "outputs": ["none"]}]}
    shown = run({"circuit": {"num_qubits": 1, "ops": [twice, never]}, "outputs": outputs | {"none": z}}).stdout

    assert "z\n  record 0: -1\n  record 1: 1\n" in shown and "pair\n  record 0: -1+0j\n" in shown
    assert "p\n  record 0:\n    [0]  0.000000\n    [1]  1.000000  #" in shown
    assert "  record 1: 0  1,024  #" in shown and shown.endswith("none\n  never recorded\n")


def test_a_sweep_is_shown_point_by_point(run):
    both = {"type": "expectation", "observables": [[{"pauli": "Z0"}], [{"pauli": ""}]]}
    outputs = {"z": on_z(), "both": both, "slope": on_z("gradient"), "counts": {"type": "counts"}}
    shown = run(rotation_job(sweep={"t": [0, np.pi, *range(38)]}, outputs=outputs), "--shots", 5).stdout

    assert "z\n  t=0: 1\n  t=3.14159: -1\n" in shown and "  and 8 more" in shown
    assert "  t=3.14159, observable 0: -1\n  t=3.14159, observable 1: 1\n" in shown and "  and 48 more" in shown
    assert "  t=1: t  -0.841471  #" in shown and "counts\n  t=0: 0  5  #" in shown


def test_a_grid_with_records_and_a_gradient_are_shown(run):
    turns = [{"op": "ry", "qubits": [0], "params": [name]} for name in "ab"]
    circuit = {"num_qubits": 1, "ops": [op for turn in turns for op in (turn, {"op": "record", "outputs": ["z"]})]}
    shown = run({"circuit": circuit, "sweep": [{"a": [0, 1]}, {"b": [np.pi]}], "outputs": {"z": on_z()}}).stdout
    assert "z\n  a=0, b=3.14159, record 0: 1\n  a=0, b=3.14159, record 1: -1\n  a=1, b=3.14159, record 0: 0.54" in shown

    job = {"circuit": circuit | {"ops": turns}, "parameters": {"a": 1, "b": 0}, "outputs": {"g": on_z("gradient")}}
    assert f"g\n  a  -0.841471  {'#' * 40}\n  b  -0.841471  #" in run(job).stdout


def test_estimates_and_warnings_are_shown(run, tmp_path):
    noise = [{"after": [op], "op": "bit_flip", "params": [0.25]} for op in ("x", "y")]
    outputs = {"z": on_z(), "p": {"type": "probabilities"}, "rho": {"type": "density_matrix"}}
    job = {"circuit": gate_on_each("x", [0], 1), "noise": noise, "method": "statevector", "trajectories": 400}
    ended = run(job | {"outputs": outputs}, "--save-dir", tmp_path)

    assert ended.stderr.startswith("Warning: noise[1]") and "Estimated from 400 trajectories" in ended.stdout
    assert re.search(r"\nz\n  -0\.\d+ ± 0\.0\d+\n", ended.stdout)
    assert (
        f"  [1]  {np.load(tmp_path / 'p.npy')[1]:.6f} ± {np.load(tmp_path / 'stderr/p.npy')[1]:.6f}  #" in ended.stdout
    )
    assert re.search(r"\[1, 1\]  0\.\d+\+0\.000000j ± 0\.0", ended.stdout)


def test_a_job_on_a_qureg_shows_what_it_measured(run, service):
    qureg = service.post("/v1/quregs", json={"num_qubits": 2}).json()["id"]
    ops = [{"op": "x", "qubits": [0]}, {"op": "measure", "qubits": [0, 1]}]
    assert run({"qureg": qureg, "circuit": {"ops": ops}}).stdout.endswith(f"{qureg} is at version 1\nMeasured 01\n")
    overlap = {"type": "inner_product", "qureg": qureg}
    assert run({"qureg": qureg, "outputs": {"overlap": overlap}}).stdout.endswith("overlap\n  1+0j\n")


@pytest.mark.parametrize(
    ("source", "arguments", "status", "message"),
    [
        ('{"circuit": ', [], 1, "not valid JSON"),
        ("OPENQASM 2.0;\nqreg q[1];\nfoo q;", [], 1, "line 3"),
        ("2\n0 h 0\n1 foo 1", [], 1, "line 3"),
        (BELL_JOB, ["--shots", 5], 2, "--shots needs"),
        ({"jobs": [BELL_JOB]}, [], 2, "/v1/batches"),
        (long_job(timeout_s=0.01), [], 1, "timeout_s"),
        (BELL_JOB, ["--save-dir", EXAMPLES / "bell.json" / "arrays"], 1, "Cannot write"),
    ],
    ids=["JSON", "QASM", "qsim", "usage", "batch", "failed job", "save"],
)
def test_errors_go_to_standard_error_with_an_exit_status(run, source, arguments, status, message):
    ended = run(source, *arguments)
    assert (ended.exit_code, ended.stdout) == (status, "") and message in ended.stderr


def test_a_wrong_key_and_a_dead_service(run):
    assert "API key" in run(BELL, key="wrong").stderr
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        assert "Cannot reach" in run(BELL, url=f"http://127.0.0.1:{not_listening.getsockname()[1]}").stderr


def test_a_key_may_end_in_a_line_break_but_must_be_ascii(run):
    assert run(gate_on_each("x", [0], 1), key=f"{KEY}\r\n").stdout.startswith("Ran 1 qubit in")
    assert "KETSERVE_API_KEY has a character" in run(BELL, key="clé").stderr
    ended = CliRunner().invoke(main, ["api", "--redis-url", "unix:///absent"], env={"KETSERVE_API_KEYS": "a,clé"})
    assert ended.exit_code == 1 and "KETSERVE_API_KEYS has a character" in ended.stderr


@pytest.mark.parametrize("command", ["serve", "api", "worker"])
@pytest.mark.parametrize("url", ["redis://:secret/word@127.0.0.1:1", "redis://:secret@[::1", ":secret@127.0.0.1"])
def test_a_malformed_redis_url_is_refused_without_showing_it(command, url):
    ended = CliRunner().invoke(main, [command, "--redis-url", url])
    assert ended.exit_code == 2 and "--redis-url" in ended.stderr and "secret" not in ended.output


def test_an_interrupt_cancels_the_job(service, tmp_path):
    (path := tmp_path / "long.json").write_text(json.dumps(long_job()))
    with background(**ketserve_command("run", path, "--url", service.base_url, KETSERVE_API_KEY=KEY)) as process:
        (job,) = eventually(lambda: service.get("/v1/jobs?status=running").json()["items"], process)
        assert service.get(f"/v1/jobs/{job['id']}?wait=1").json()["status"] == "running"
        process.terminate()
        assert process.wait(PATIENCE_S) == 1
    assert service.get(f"/v1/jobs/{job['id']}").json()["status"] == "cancelled"


def test_every_option_is_a_variable_and_in_the_manual():
    manual = read_manual()
    for command in main.commands.values():
        for option in (found for found in command.params if found.param_type_name == "option" and not found.hidden):
            flag = option.opts[0]
            assert option.envvar == "KETSERVE_" + flag[2:].replace("-", "_").upper()
            assert f"`{flag}" in manual or f"`{option.name}`" in manual


def test_help_loads_no_heavy_library():
    probe = "import sys, ketserve_cli.main; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True).stdout.split()
    assert {"fastapi", "httpx", "numba", "numpy", "pydantic", "redis"}.isdisjoint(loaded)
