"""Reads a batch: jobs that share defaults, and one budget for the limits."""

import hashlib
from collections.abc import Mapping

from pydantic_core import to_json

from ketserve.context import look_up
from ketserve.jobs import CheckedJob, check_request, named_quregs
from ketserve.limits import Limits
from ketserve.problems import Budget, Problem, at, check_limit, refusing
from ketserve.schema import JobRequest
from ketserve.states import StateShape
from ketserve.validation import BATCH, validate_json

SEED_BITS = 53
"""JavaScript reads larger integers wrongly."""


def read_batch(body: bytes, limits: Limits, quregs: Mapping[str, StateShape] = {}) -> list[CheckedJob]:
    """Checks a JSON request. Raises `QuregsNeeded` if it names quregs that `quregs` lacks."""
    with refusing():
        batch = validate_json(body, limits, BATCH)
        defaults, requests = batch.get("defaults", {}), batch["jobs"]
        with at("jobs"):
            check_limit(limits, "max_batch_jobs", len(requests))
        with at("defaults"):
            check_limit(limits, "max_batch_bytes", _inherited_bytes(defaults, requests))
        look_up((qureg for request in (defaults, *requests) for qureg in named_quregs(request)), quregs, limits)
        budget, jobs = Budget(limits), []
        for index, request in enumerate(requests):
            budget.start_job()
            try:
                jobs.append(check_request(defaults | _own_seed(defaults, index) | request, budget, quregs))
            except Problem as problem:
                raise _placed(problem, index, defaults, request) from None
        return jobs


def _inherited_bytes(defaults: JobRequest, requests: list[JobRequest]) -> int:
    return sum(
        len(to_json(value)) * sum(field not in request for request in requests) for field, value in defaults.items()
    )


def _own_seed(defaults: JobRequest, index: int) -> JobRequest:
    """Hashed first, so that batches with neighbouring seeds do not overlap."""
    if (seed := defaults.get("seed")) is None:
        return {}
    first = int.from_bytes(hashlib.sha256(seed.to_bytes(8)).digest())
    return {"seed": (first + index) % (1 << SEED_BITS)}


def _placed(problem: Problem, index: int, defaults: JobRequest, request: JobRequest) -> Problem:
    field = problem.place.partition(".")[0].partition("[")[0]
    if field in request or field not in defaults:
        return problem.under(f"jobs[{index}]")
    return Problem(f"for jobs[{index}], {problem.message}", f"defaults.{problem.place}", problem.code)
