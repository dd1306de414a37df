"""Oversized requests and slow checks, against a real API process and its checkers."""

import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import psutil
import pytest

from benchmarks import oversized
from ketserve.sizing import MAX_DENSITY_QUBITS, MAX_QUBITS
from ketserve_api.intake import SHORT_BYTES, TINY_BYTES
from tests.service.api_processes import MIB, is_asked, padded_bell, status_and_code
from tests.service.support import (
    assert_problem,
    complete,
    eventually,
    is_alive,
    listed,
)


def long_sums(count):
    """Each takes some milliseconds to check."""
    return oversized.program("qreg q[1];" + "".join(f"rx({'1+' * 4000}{last}) q;" for last in range(count)))


def peak_bytes(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10


def test_info_states_the_limits(capped):
    limits = capped.client.get("/v1/info").json()["limits"]
    assert (limits["max_qubits"], limits["max_density_matrix_qubits"]) == (MAX_QUBITS, MAX_DENSITY_QUBITS)
    assert limits["max_check_bytes"] == 640 * MIB


@pytest.mark.parametrize("case", oversized.REFUSED, ids=lambda case: case.name)
def test_a_refusal_fits_under_a_memory_cap(capped, case):
    response = capped.post(case.make_body(), "b", case.media_type, case.path)
    assert response.status_code in (413, 422) and case.mention in response.json()["detail"]
    assert peak_bytes(capped.process.pid) < 320 * MIB


@pytest.mark.parametrize(
    "make_body",
    [partial(oversized.many_ops, 2_000_000), lambda: b'{"sweep":{"t":[' + b"0," * 30_000_000 + b"0]}}"],
    ids=["ops", "numbers"],
)
def test_a_check_that_outgrows_its_memory_is_refused(capped, make_body):
    assert "max_check_bytes" in assert_problem(capped.post(make_body()), 422, "limit_exceeded")
    assert capped.post(padded_bell(MIB)).status_code == 202


def test_a_checker_does_not_stay_large(capped):
    assert_problem(capped.post(oversized.many_ops(300_000).replace(b":2,", b":36,", 1)), 422, "limit_exceeded")
    assert capped.post(padded_bell(100 * MIB)).status_code == 202

    def are_small():
        with suppress(psutil.NoSuchProcess):
            return all(checker.memory_info().rss < 160 * MIB for checker in capped.checkers())

    eventually(are_small)


def test_a_million_gates_run_in_each_format(start_api):
    api, pairs = start_api(), 500_000
    circuits = [
        {"num_qubits": 2, "ops": [{"op": "h", "qubits": [1]}] * 2 * pairs + [{"op": "x", "qubits": [0]}]},
        {"qasm": oversized.HEADER + "qreg q[2];\n" + "h q[1];\nh q[1];\n" * pairs + "x q[0];\n"},
        {"qsim": "2\n" + "h 1\nh 1\n" * pairs + "x 0\n"},
    ]
    for circuit in circuits:
        assert complete(api.client, {"circuit": circuit})["results"]["counts"]["value"] == {"01": 1024}


def test_a_check_that_outlasts_its_time_is_refused(start_api):
    api = start_api("--max-check-s", 1)
    assert "max_check_s" in assert_problem(api.post(long_sums(4000), "a", oversized.QASM), 422, "limit_exceeded")
    assert api.post(padded_bell(MIB)).status_code == 202


def test_many_large_bodies_wait_outside_the_memory(start_api):
    api, body = start_api("--max-body-bytes", 16 * MIB), padded_bell(16 * MIB)
    assert api.post(body).status_code == 202
    before = peak_bytes(api.process.pid)
    with ThreadPoolExecutor(24) as pool:
        # Each of those without a stated length holds its first 4 MiB while it waits.
        answers = pool.map(lambda n: api.post(body if n % 3 else iter([body]), "ab"[n % 2]).status_code, range(24))
        assert list(answers) == [202] * 24
    assert peak_bytes(api.process.pid) - before < 6 * len(body)


def test_one_keys_long_bodies_hold_up_nobody_else(start_api):
    api = start_api()
    frozen, long_body = api.freeze_idle_checker(), padded_bell(SHORT_BYTES + 1)
    with api.begin(long_body) as first, ThreadPoolExecutor(4) as pool:
        eventually(lambda: is_asked(frozen))
        waiting = [pool.submit(api.post, long_body) for _ in range(4)]
        for body, key in [(padded_bell(0), "a"), (padded_bell(MIB), "a"), (long_body, "b")]:
            assert api.post(body, key, path="/v1/jobs?wait=60").json()["status"] == "completed"
        assert not any(answer.done() for answer in waiting)

        frozen.resume()
        assert [first.getresponse().status, *(answer.result().status_code for answer in waiting)] == [202] * 5


def test_a_flood_of_slow_short_bodies_is_capped_and_ends_with_its_callers(start_api):
    api = start_api("--max-waiting-bodies", 10)
    frozen, slow = api.freeze_idle_checker(), oversized.doubling(10)
    with ExitStack() as flood:
        flood.enter_context(api.begin(slow, media_type=oversized.QASM))
        eventually(lambda: is_asked(frozen))
        for _ in range(9):
            flood.enter_context(api.begin(b"", 2 * TINY_BYTES))
        assert api.post(padded_bell(0), "a").status_code == 202  # By now the API has seen those above.
        assert_problem(api.post(slow, "a", oversized.QASM), 429, "too_many_bodies")
        assert api.post(slow, "b", oversized.QASM).status_code == 202
    eventually(lambda: not is_alive(frozen))
    eventually(lambda: api.post(slow, "a", oversized.QASM).status_code == 202)


def test_a_checker_that_is_killed_gives_503_and_accepts_nothing(start_api):
    api = start_api()
    frozen = api.freeze_idle_checker()
    before = listed(api.client, "limit=1")
    with api.begin(padded_bell(MIB)) as connection:
        eventually(lambda: is_asked(frozen))
        frozen.kill()
        assert status_and_code(connection) == (503, "check_interrupted")
    assert listed(api.client, "limit=1") == before
    assert api.post(padded_bell(MIB)).status_code == 202


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM], ids=lambda ending: ending.name)
def test_checkers_end_with_the_api(start_api, ending):
    api = start_api()
    busy = api.freeze_idle_checker()
    with api.begin(long_sums(4000), media_type=oversized.QASM):
        eventually(lambda: is_asked(busy))
        assert api.post(padded_bell(MIB)).status_code == 202
        checkers = api.checkers()
        assert len(checkers) == 2
        assert not any(name.startswith("KETSERVE_") for checker in checkers for name in checker.environ())
        spent_s = busy.cpu_times().user
        busy.resume()
        eventually(lambda: busy.cpu_times().user > spent_s + 0.2)
        api.process.send_signal(ending)
        api.process.wait()
        spent_s = []

        def have_ended():
            with suppress(psutil.NoSuchProcess):
                spent_s.append(busy.cpu_times().user)
            return not any(map(is_alive, checkers))

        eventually(have_ended)
        assert max(spent_s, default=0) - min(spent_s, default=0) < 5, "it finished its check first"
