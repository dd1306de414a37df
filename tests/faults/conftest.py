import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.faults.model import User, audit, remove_everything
from tests.faults.stack import open_stack
from tests.service.support import eventually


@pytest.fixture(scope="package")
def shared_stack(tmp_path_factory):
    with open_stack(tmp_path_factory.mktemp("stack"), apis=2, workers=2) as stack:
        yield stack


@pytest.fixture
def stack(shared_stack):
    """Redis and the first API and worker are running, and hold nothing. No role may log a traceback."""
    stack, api = shared_stack, shared_stack.careful_client()
    usual = stack.redis, stack.apis[0], stack.workers[0]
    stack.start(*usual)
    yield stack

    for role in stack.roles:
        role.resume()
        if role.proxy:
            role.proxy.heal()
    stack.start(*usual)
    remove_everything(api)
    for role in stack.roles:
        if role.is_running and role not in usual:
            role.terminate()
    eventually(lambda: [worker["reserved_bytes"] for worker in api.get("/v1/info").json()["workers"]] == [0])
    assert not (tracebacks := stack.take_tracebacks()), tracebacks


@pytest.fixture
def user(stack):
    """Repeats each request until it is answered. At the end, the service must agree with all that this user saw."""
    user = User(stack.careful_client())
    yield user
    audit(user.api, [user])


@pytest.fixture(scope="package")
def long_outage(tmp_path_factory):
    """A service that has just been cut off from Redis, with one job that ends meanwhile and one that runs on."""
    with open_stack(tmp_path_factory.mktemp("outage"), workers=2) as stack, ThreadPoolExecutor(1) as pool:
        stack.start(stack.redis, stack.apis[0], stack.workers[0])
        user, api = User(stack.careful_client()), stack.client()
        qureg = user.create()
        stack.cues.await_run((ending := user.post(user.job(qureg, "hold"))).name)
        stack.start(stack.workers[1])
        stack.cues.await_run((running := user.post(user.job(cue="hold"))).name)
        queued = user.post_batch([user.job(qureg), user.job()])

        for role in (*stack.apis, *stack.workers):
            role.proxy.fall_silent()
        stack.cues.release(ending.name)
        answers = pool.submit(lambda: [api.get(path) for path in ("/healthz", "/readyz", f"/v1/jobs/{ending.id}")])
        yield stack, user, [ending, running, *queued], time.monotonic(), answers


@pytest.fixture(scope="package", autouse=True)
def early_outage(request):
    """Begins the minute without Redis first, so that it passes while the other tests run."""
    if any("long_outage" in item.fixturenames for item in request.session.items):
        request.getfixturevalue("long_outage")
