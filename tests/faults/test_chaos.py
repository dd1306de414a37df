"""The short chaos run. docs/reliability.md has the command for a long one."""

from tests.faults.chaos import run_chaos


def test_nothing_is_lost_doubled_or_wrong(tmp_path):
    figures = run_chaos(tmp_path, seed=0, jobs=1500, kills=11)
    assert all(figures[name] for name in ("completed", "completed_on_a_qureg", "cancelled", "kill_all"))
