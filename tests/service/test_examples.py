"""The scripts in `examples/`, run as a user would against a service that needs a key."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.image import imread

from tests.reference import word
from tests.service.support import EXAMPLES, KEY, PATIENCE_S, ROOT, complete, ketserve_command

INDEX = (ROOT / "docs/examples.md").read_text("utf-8")


def run_script(name, *arguments, **variables):
    command = ketserve_command(NO_PROXY="127.0.0.1", **variables) | {
        "args": [sys.executable, EXAMPLES / name, *arguments]
    }
    return subprocess.run(**command, capture_output=True, timeout=PATIENCE_S)


def printed_lines(service, name, *arguments):
    ended = run_script(name, *arguments, KETSERVE_URL=str(service.base_url), KETSERVE_API_KEY=KEY)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout.splitlines()


def printed_beside_a_plot(service, name, directory):
    file = (directory / name).with_suffix(".png")
    lines, picture = printed_lines(service, name, "--plot", file), imread(file)
    assert (picture[..., 3] == 1).all(), "a dark page would show through"
    assert np.ptp(picture[..., :3], axis=-1).any(), "only the data is drawn in colour"
    assert f"(images/{file.name})" in INDEX and imread(ROOT / "docs/images" / file.name).shape == picture.shape
    return lines


def along_chain(letters):
    return [word(("I" * place + letters).ljust(8, "I")).real for place in range(9 - len(letters))]


def test_shor_finds_the_period_and_the_factors(service):
    *readings, conclusion = printed_lines(service, "shor.py")
    assert [line.split()[-1] for line in readings] == ["0", "1/6", "1/3", "1/2", "2/3", "5/6"]
    assert conclusion == "The period is 6, so 21 = 3 x 7"


def test_teleportation_needs_its_corrections(service):
    messages, *fidelities = printed_lines(service, "teleportation.py")
    assert sorted(re.findall(r"'(\d\d)'", messages)) == ["00", "01", "10", "11"]
    assert fidelities == ["Fidelity with the corrections: 1.000000", "Fidelity without the corrections: 0.500000"]


def test_the_noisy_ghz_state_follows_its_closed_form(service):
    chance, *found = np.loadtxt(printed_lines(service, "noisy_ghz.py")[1:]).T
    flip, shrinkage = 2 * chance / 3, 1 - 4 * chance / 3

    def overlap(flip, shrinkage):
        return (flip**6 + (1 - flip) ** 6 + shrinkage**6) / 2

    # The purity is the ideal state's overlap with one that has passed through the channel twice.
    purity = overlap(2 * flip * (1 - flip), shrinkage**2)
    assert len(chance) == 5
    np.testing.assert_allclose(found, [overlap(flip, shrinkage), shrinkage**2, shrinkage**6, purity], atol=1e-6)


def test_the_quench_follows_the_exact_evolution_and_frees_its_quregs(service, tmp_path):
    _, *table, download = printed_beside_a_plot(service, "ising_quench.py", tmp_path)
    times, *spins, energies, echoes = np.loadtxt(table).T
    levels, vectors = np.linalg.eigh(-sum(along_chain("ZZ")) - 0.8 * sum(along_chain("X")))
    chances = np.abs(np.exp(-1j * np.outer(times, levels)) * vectors[0] @ vectors.T) ** 2
    assert times.tolist() == [0.5, 1, 1.5, 2, 2.5, 3]
    np.testing.assert_allclose(spins, [chances @ spin.diagonal() for spin in along_chain("Z")[:4]], atol=1e-5)
    np.testing.assert_allclose(energies, -7, atol=1e-4)
    np.testing.assert_allclose([*echoes, float(download.split()[-1])], [*chances[:, 0], chances[-1, 0]], atol=1e-5)
    assert service.get("/v1/quregs").json()["items"] == []


def test_vqe_reaches_the_lowest_eigenvalue(service, tmp_path):
    first, last, exact = (float(line.split()[-1]) for line in printed_beside_a_plot(service, "vqe.py", tmp_path))
    lowest = np.linalg.eigvalsh(-sum(along_chain("ZZ")) - word("ZIIIIIIZ") - sum(along_chain("X")))[0]
    assert first > lowest + 1
    assert [last, exact] == pytest.approx([lowest, lowest], abs=1e-7)


def test_the_qaoa_landscape_follows_its_closed_form(service, tmp_path):
    def mean_cut(gamma, beta):
        """Of 15 edges, in a cubic graph without triangles."""
        return 7.5 * (1 + np.sin(4 * beta) * np.sin(gamma) * np.cos(gamma) ** 2)

    header, *rows, best = printed_beside_a_plot(service, "qaoa_landscape.py", tmp_path)
    betas, table = np.array(header.split()[3:], float), np.loadtxt(rows)
    assert table.shape == (9, 7)
    np.testing.assert_allclose(table[:, 1:], mean_cut(table[:, :1], betas), atol=2e-5)
    found = [float(number) for number in re.findall(r"\d+\.\d+", best)]
    nearest_to_the_peak = np.pi / 5, np.pi / 8
    assert found == pytest.approx([mean_cut(*nearest_to_the_peak), *nearest_to_the_peak], abs=1e-4)


def test_the_chsh_sweep_reaches_tsirelsons_bound(service):
    job = json.loads((EXAMPLES / "chsh.json").read_text())
    expected = 8**0.5 * np.cos(np.radians(job["sweep"]["degrees"]) - np.pi / 4)
    assert complete(service, job)["results"]["chsh"]["value"] == pytest.approx(expected)


def test_the_qsim_file_makes_a_w_state(service):
    job = {"circuit": {"qsim": (EXAMPLES / "w_state.qsim").read_text()}, "outputs": {"p": {"type": "probabilities"}}}
    assert complete(service, job)["results"]["p"]["value"] == pytest.approx(np.array([0, 1, 1, 0, 1, 0, 0, 0]) / 3)


def test_a_script_takes_the_url_as_an_argument_and_shows_a_refusal(service):
    ended = run_script("shor.py", str(service.base_url))
    assert (
        ended.returncode == 1 and ended.stderr.startswith("The service answered 401") and "missing_key" in ended.stderr
    )


def test_the_index_lists_every_example():
    assert [path.name for path in EXAMPLES.glob("*.*") if path.name not in INDEX] == []
