"""Requests that race a worker, or each other."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.faults.cues import named
from tests.faults.proxy import REPLY, REQUEST
from tests.service.support import listed


@pytest.mark.parametrize(("moment", "winner"), [(REQUEST, "cancelled"), (REPLY, "completed")])
def test_a_cancel_on_either_side_of_the_commit(stack, user, moment, winner):
    qureg = user.create()
    commit = stack.workers[0].proxy.hold("complete", moment)
    job, following = user.post_batch([user.job(qureg), user.job(qureg)])
    commit.wait()

    assert user.cancel(job) == winner
    commit.release()
    assert [user.check(job), user.check(following)] == [winner, "completed"]


def test_a_cancel_of_one_small_job_spares_those_committed_with_it(stack, user):
    commit = stack.workers[0].proxy.hold("complete", REQUEST)
    jobs = user.post_batch([user.job() for _ in range(40)])
    commit.wait()

    assert {user.cancel(job) for job in jobs[::3]} == {"cancelled"}
    commit.release()
    assert [user.check(job) for job in jobs] == [job.cancel_answer or "completed" for job in jobs]


def test_a_cancel_amid_the_pieces_of_a_large_result_leaves_none(stack, user):
    piece = stack.workers[0].proxy.hold("stage_piece", REPLY)
    job = user.post(user.large_job())
    piece.wait()

    user.cancel(job)
    piece.release()
    user.run(user.job())
    assert user.check(job) == "cancelled"
    assert not stack.stored.exists(f"ketserve:results:{job.id}")


def test_cancels_that_run_freely_against_a_worker(user):
    qureg, ends = user.create(), []
    while len(ends) < 100 or len(set(ends)) < 2:
        jobs = user.post_batch([user.job(qureg) for _ in range(10)])
        for number in user.rng.permutation(len(jobs))[:5]:
            user.cancel(jobs[number])
        ends += [user.check(job) for job in jobs]
    assert set(ends) == {"completed", "cancelled"}


@pytest.fixture
def post_at_once(stack):
    """Posts the bodies under one key, each from its own thread, and in turn to the two APIs."""
    stack.start(stack.apis[1])
    clients = [stack.client(0), stack.client(1)]

    def post_at_once(path, bodies):
        headers, gate = {"Idempotency-Key": named()}, threading.Barrier(len(bodies))

        def post(number):
            gate.wait()
            return clients[number % 2].post(path, json=bodies[number], headers=headers)

        with ThreadPoolExecutor(len(bodies)) as pool:
            return list(pool.map(post, range(len(bodies))))

    return post_at_once


def test_duplicate_posts_make_one_job_one_batch_and_one_qureg(stack, user, post_at_once):
    qureg = user.create()
    for _ in range(5):
        job, batch = user.job(qureg), [user.job(qureg), user.job()]
        (job.id,) = {answer.json()["id"] for answer in post_at_once("/v1/jobs", [job.request] * 8)}
        answers = post_at_once("/v1/batches", [{"jobs": [one.request for one in batch]}] * 8)
        ((batch[0].id, batch[1].id),) = {tuple(item["id"] for item in answer.json()["items"]) for answer in answers}
        user.assert_completed(job, *batch)

        (created,) = {answer.json()["id"] for answer in post_at_once("/v1/quregs", [{"num_qubits": 1}] * 8)}
        user.api.delete(f"/v1/quregs/{created}")


def test_duplicates_that_both_found_no_first_are_still_one_job(stack, user, post_at_once):
    job, submissions = user.job(user.create()), [api.proxy.hold("submit", REQUEST) for api in stack.apis]
    with ThreadPoolExecutor() as pool:
        answers = pool.submit(post_at_once, "/v1/jobs", [job.request] * 2)
        for submission in submissions:
            submission.wait()
        for submission in submissions:
            submission.release()
    (job.id,) = {answer.json()["id"] for answer in answers.result()}
    user.assert_completed(job)


def test_of_different_posts_under_one_key_one_wins(user, post_at_once):
    qureg = user.create()
    jobs = [user.job(qureg) for _ in range(8)]
    statuses = [answer.status_code for answer in post_at_once("/v1/jobs", [job.request for job in jobs])]

    assert sorted(statuses) == [202] + [409] * 7
    winner = jobs[statuses.index(202)]
    (winner.id,) = listed(user.api)
    user.assert_completed(winner)
