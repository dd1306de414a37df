"""The supervisor, over shell scripts."""

import pytest

from ketserve.errors import KetserveError
from ketserve_cli.redis_server import redis_program
from ketserve_cli.supervisor import Program, Supervisor
from tests.service.support import eventually


def counting_script(folder, ending):
    """Notes each start in `folder/starts`."""
    (starts := folder / "starts").touch()
    (script := folder / "script").write_text(f"#!/bin/sh\necho >> '{starts}'\n{ending}\n")
    script.chmod(0o700)
    return Program("The script", [str(script)], {}, 1), lambda: len(starts.read_text())


@pytest.mark.parametrize(("ending", "tries"), [("exit 1", 1), ("exit 70", 4), ("kill -s KILL $$", 4)])
def test_at_start_a_refusal_is_final_and_a_crash_is_tried_again(tmp_path, ending, tries):
    program, count_starts = counting_script(tmp_path, ending)
    with Supervisor() as supervisor, pytest.raises(KetserveError, match="at start"):
        supervisor.start(program)
        supervisor.wait_until(lambda: False)
    assert count_starts() == tries


def test_a_restart_that_the_system_refuses_is_put_off(tmp_path, caplog):
    program, count_starts = counting_script(tmp_path, "exit 1")
    with Supervisor() as supervisor:
        supervisor.start(program)
        eventually(count_starts)
        (tmp_path / "script").chmod(0o600)
        eventually(lambda: supervisor.restart_the_dead() or "restarts as soon as it can" in caplog.text)
        (tmp_path / "script").chmod(0o700)
        eventually(lambda: supervisor.restart_the_dead() or count_starts() > 1)


def test_a_rewrite_that_redis_died_in_is_removed_before_it_starts(tmp_path):
    (abandoned := tmp_path / "temp-rewriteaof-bg-77.aof").touch()
    with redis_program(tmp_path) as (program, _), Supervisor() as supervisor:
        supervisor.start(program)
        assert not abandoned.exists()
