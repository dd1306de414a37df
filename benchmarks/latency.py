"""A Bell-state POST with ?wait=, beside a job that does nothing through bare FastAPI and RQ."""

import argparse
import http.client
import json
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np

from benchmarks.bare_rq import ANSWER, bare_service
from benchmarks.serving import Service, any_service
from benchmarks.small_circuits import BELL
from benchmarks.tables import print_header, print_row

TARGET_S = 0.010
TARGET_RATIO = 2
ROUNDS = 10
POSTS_A_ROUND = 100


def time_posts(service: Service, is_right: Callable[[Any], bool]) -> list[float]:
    """With the standard library's client, since a slower one would add to both sides and flatter the ratio."""
    body, headers, times = json.dumps(BELL.job("counts")).encode(), service.headers, []
    with closing(http.client.HTTPConnection(service.url.removeprefix("http://"), timeout=60)) as connection:
        connection.connect()
        for _ in range(POSTS_A_ROUND):
            start = time.perf_counter()
            connection.request("POST", "/v1/jobs?wait=30", body, headers)
            response = connection.getresponse()
            answer = json.loads(response.read())
            times.append(time.perf_counter() - start)
            if response.status != http.HTTPStatus.OK or not is_right(answer):
                raise SystemExit(f"A wrong answer from {service.url}: {answer}")
    return times


def time_syncs() -> list[float]:
    """Shows how much of a round trip is the disk's, and gives away a temporary directory that is in memory."""
    times = []
    with tempfile.TemporaryFile(buffering=0) as file:
        for _ in range(POSTS_A_ROUND):
            start = time.perf_counter()
            file.write(bytes(1024))
            os.fsync(file)
            times.append(time.perf_counter() - start)
    return times


def run(arguments: argparse.Namespace) -> bool:
    with any_service(arguments) as service, bare_service() as bare_url:
        sides = {
            "Ketserve, Bell state": lambda: time_posts(service, BELL.agrees_with),
            "Bare FastAPI and RQ, no-op": lambda: time_posts(Service(bare_url, None), lambda got: got == ANSWER),
            "One synced write to the disk": time_syncs,
        }
        # The sides take turns, so that a noisy spell falls on all of them. The first round only warms them.
        rounds = [[measure() for measure in sides.values()] for _ in range(1 + ROUNDS)][1:]
        print(f"{', '.join(service.worker_names())}; {ROUNDS * POSTS_A_ROUND:,} posts a side, one at a time\n")
    medians, tails = np.percentile(rounds, [50, 99], axis=(0, 2))
    print_header("Side", "Median, ms", "99th percentile, ms")
    for name, median, tail in zip(sides, medians, tails, strict=True):
        print_row(name, f"{1e3 * median:.2f}", f"{1e3 * tail:.2f}")
    ratio = medians[0] / medians[1]
    print(f"\nThe ratio of the medians is {ratio:.2f}. Targets: {1e3 * TARGET_S:g} ms, and a ratio of {TARGET_RATIO}.")
    return bool(medians[0] <= TARGET_S and ratio <= TARGET_RATIO)
