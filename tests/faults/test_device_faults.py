"""A sticky error under `serve`: on a GPU a kernel that traps, and on the CPU a back end whose every call fails."""

import signal
import time

import pytest

from tests.faults.stack import children, serving_with_cues
from tests.reference import simulate
from tests.service.qureg_support import assert_close, create, gate, job_on, random_state, state_of, upload
from tests.service.support import complete, eventually, is_alive

WIDE = 20


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_worker_restarts_and_its_quregs_come_back(tmp_path, device):
    with serving_with_cues(tmp_path, tmp_path / "data", device) as (served, cues, user):
        api, measured, uploaded = user.api, user.create(), user.create()
        user.run(user.job(measured, measures=True))
        user.upload(uploaded)
        wide, state = create(api, WIDE), random_state(1 << WIDE)
        upload(api, wide, state)
        ops = [gate("h", WIDE - 1), gate("cx", WIDE - 1, 0), gate("t", 0)]
        complete(api, job_on(wide, *ops, num_qubits=WIDE))

        (first,) = children(served, "worker")
        faulty, *following = user.post_batch([user.job(measured, "break-device"), user.job(measured), user.job()])
        cues.await_broken_device()
        eventually(lambda: not is_alive(first))
        user.assert_completed(faulty, *following)
        (second,) = children(served, "worker")
        assert cues.runs()[faulty.name] == [first.pid, second.pid]
        user.run(user.job(uploaded))
        complete(api, job_on(wide, *ops, num_qubits=WIDE))

        second.send_signal(signal.SIGUSR1)  # This time no job is running, and none comes.
        give_up_at = time.monotonic() + 60
        eventually(lambda: not is_alive(second) or time.monotonic() > give_up_at)
        has_noticed_while_idle = not is_alive(second)
        user.assert_completed(*user.post_batch([user.job(measured), user.job(uploaded)]))
        assert complete(api, job_on(wide, *ops, num_qubits=WIDE))["backend"]["device"] == device
        assert_close(state_of(api, wide), simulate(WIDE, ops * 3, state))
        for qureg in (measured, uploaded):
            user.check_qureg(qureg)
        assert has_noticed_while_idle
