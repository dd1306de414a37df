"""Redis carries a call out, and the connection breaks before the reply."""

import time

import pytest

from tests.faults.model import User, audit
from tests.service.support import eventually, read

RECONNECTING = ("HELLO", "CLIENT", "SCRIPT")
"""The API repeats a call once, which these are part of."""


def lose_the_first_reply_to_each_call(*roles, sparing=()):
    """Returns the set of calls, which grows as they are made."""
    lost = set(sparing)

    def loses_reply(call):
        is_first = call not in lost
        lost.add(call)
        return is_first

    for role in roles:
        role.proxy.loses_reply = loses_reply
    return lost


def small_jobs(stack, user, qureg):
    user.assert_completed(*user.post_batch([user.job() for _ in range(50)], wait=5))


def a_large_result(stack, user, qureg):
    user.run(user.large_job())


def jobs_on_a_qureg(stack, user, qureg):
    user.assert_completed(*user.post_batch([user.job(qureg, measures=True), user.job(qureg), user.job(qureg)]))


def a_failure_and_a_cancel(stack, user, qureg):
    failing, held = user.doomed_job(qureg), user.job(qureg, "hold")
    user.post_batch([failing, held])
    stack.cues.await_run(held.name)
    user.cancel(held)
    assert [user.check(job) for job in (failing, held)] == ["impossible_outcome", "cancelled"]
    user.run(user.job(qureg))


def a_checkpoint(stack, user, qureg):
    """A job that is held for long enough makes a replay slower than a save."""
    slow = user.post(user.job(qureg, "hold"))
    stack.cues.await_run(slow.name)
    time.sleep(1.2)
    stack.cues.release(slow.name)
    user.assert_completed(slow, user.post(user.job(qureg)))


def copies_and_transfers(stack, user, qureg):
    copy = user.copy(qureg)
    user.upload(qureg)
    user.run(user.combination(qureg, copy))
    user.check_qureg(copy)
    user.delete(copy)


@pytest.mark.parametrize(
    ("work", "calls"),
    [
        (small_jobs, {"find_repeat", "submit", "read", "claim", "complete"}),
        (a_large_result, {"stage_piece", "read_piece"}),
        (jobs_on_a_qureg, {"find_quregs", "submit", "claim", "complete"}),
        (a_failure_and_a_cancel, {"report_failure", "cancel", "read_journal"}),
        (a_checkpoint, {"switch_base"}),
        (copies_and_transfers, {"create_qureg", "keep_qureg", "submit", "delete", "delete_qureg"}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_every_call_is_safe_to_lose(stack, user, work, calls):
    qureg = user.create()
    lost = lose_the_first_reply_to_each_call(stack.apis[0], stack.workers[0], sparing=RECONNECTING)
    work(stack, user, qureg)
    eventually(lambda: calls <= lost)


def test_a_worker_starts_and_drains_while_its_replies_are_lost(stack, user):
    qureg, worker = user.create(), stack.workers[0]
    worker.kill()
    lost = lose_the_first_reply_to_each_call(worker)
    worker.start()
    job = user.post(user.job(qureg, "hold"))
    stack.cues.await_run(job.name)
    eventually(lambda: "renew" in lost)

    assert worker.terminate() == 0
    assert read(user.api, job.id)["status"] == "queued"
    assert {"join", "hand_back", "leave"} <= lost
    stack.cues.release(job.name)
    stack.start(worker)
    user.assert_completed(job)


def lose_replies(role, call, count):
    """Returns a list that empties as they are lost."""
    losses = [call] * count
    role.proxy.loses_reply = lambda made: made in losses and bool(losses.pop())
    return losses


def test_lost_claims_are_no_crashes(stack, user):
    qureg = user.create()
    losses = lose_replies(stack.workers[0], "claim", 3)
    user.assert_completed(*user.post_batch([user.job(), user.job(), user.job(qureg)]))
    assert not losses


@pytest.mark.parametrize("request_for", ["job", "qureg", "upload"])
def test_one_lost_reply_does_not_invite_a_caller_to_repeat_what_was_accepted(stack, request_for):
    user = User(stack.client())
    qureg = user.create()
    losses = lose_replies(stack.apis[0], "create_qureg" if request_for == "qureg" else "submit", 1)
    if request_for == "job":
        user.run(user.job(qureg))
    elif request_for == "qureg":
        user.create()
    else:
        user.upload(qureg)
    assert not losses
    audit(user.api, [user])
