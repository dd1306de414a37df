"""A whole minute in which Redis answers nothing and refuses nothing. This file runs last: see `early_outage`."""

import time

from tests.faults.model import audit
from tests.service.support import assert_problem

OUTAGE_S = 60


def test_a_minute_without_redis_costs_nothing(long_outage):
    stack, user, jobs, began, answers = long_outage
    time.sleep(max(0, began + OUTAGE_S - time.monotonic()))
    health, *refusals = answers.result()
    assert health.status_code == 200
    for refusal in refusals:
        assert_problem(refusal, 503, "no_redis")
    assert all(role.is_running for role in stack.roles)

    for role in (*stack.apis, *stack.workers):
        role.proxy.heal()
    ended, still_running, *queued = jobs
    user.assert_completed(ended)
    user.run(user.job())
    stack.cues.release(still_running.name)
    user.assert_completed(still_running, *queued)
    assert [len(stack.cues.runs()[job.name]) for job in jobs] == [1] * len(jobs)
    audit(user.api, [user])
    assert not stack.take_tracebacks()
