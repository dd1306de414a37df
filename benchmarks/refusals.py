"""How soon oversized requests are refused, and how a small job fares beside large and slow ones."""

import argparse
import http.client
import json
import secrets
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from http import HTTPStatus
from typing import Any

import numpy as np

from benchmarks import oversized
from benchmarks.latency import time_posts
from benchmarks.oversized import Case
from benchmarks.scaling import MIB, Usage
from benchmarks.serving import Service, own_service
from benchmarks.small_circuits import BELL
from benchmarks.tables import print_header, print_row

TARGET_S = 1
MEMORY_CAP_BYTES = 640 * MIB
CROWD_S = 6
_PAUSE_S = 1
"""Lets a checker that replaces a grown one start."""
# Each is checked in full and then refused, so that the worker stays free for the small jobs.
_TIMEOUT = b'{"timeout_s":1e9,'
_CROWDS = (
    (0, Case("nothing", bytes)),
    (8, Case("100 MB of spaces", lambda: (_TIMEOUT + oversized.job()[1:]).ljust(10**8))),
    (8, Case("a million ops in JSON", lambda: _TIMEOUT + oversized.many_ops(10**6)[1:])),
    (50, Case("4 KB of sums in QASM", lambda: _as_json(oversized.program(f"qreg q[1];rx({'1+' * 1900}1) q;")))),
    (50, Case("21 doubling definitions", lambda: _as_json(oversized.doubling(21)))),
)


def _as_json(qasm: bytes) -> bytes:
    return _TIMEOUT + oversized.encode({"circuit": {"qasm": qasm.decode()}})[1:]


def _post(service: Service, case: Case, body: bytes) -> tuple[int, Any]:
    with closing(http.client.HTTPConnection(service.url.removeprefix("http://"), timeout=600)) as connection:
        connection.request("POST", case.path, body, service.headers | {"Content-Type": case.media_type})
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def _time_cases(service: Service, cases: tuple[Case, ...], repeats: int) -> list[float]:
    print_header("Request", "Bytes", "Status", "Seconds")
    times = []
    for case in cases:
        body, best_s = case.make_body(), np.inf
        for _ in range(repeats):
            start = time.perf_counter()
            status, answer = _post(service, case, body)
            best_s = min(best_s, time.perf_counter() - start)
            if (status >= HTTPStatus.BAD_REQUEST) != bool(case.mention) or case.mention not in answer.get("detail", ""):
                raise SystemExit(f"A wrong answer to {case.name}: {answer}")
            with service.client() as client:
                for job in [] if case.mention else answer.get("items", [answer]):
                    client.delete(f"/v1/jobs/{job['id']}")
            time.sleep(_PAUSE_S * (len(body) > MIB or not case.mention))
        print_row(case.name, f"{len(body):,}", status, f"{best_s:.3f}")
        times.append(best_s)
    return times


def _time_beside_crowd(service: Service, crowd: Service, size: int, case: Case) -> None:
    body, has_ended, statuses = case.make_body(), threading.Event(), Counter[int]()

    def post_until_ended() -> None:
        while not has_ended.is_set():
            statuses[_post(crowd, case, body)[0]] += 1

    with ThreadPoolExecutor(size or 1) as pool, Usage(service.processes("api")[:1]) as memory:
        senders = [pool.submit(post_until_ended) for _ in range(size)]
        times, deadline = [], time.monotonic() + CROWD_S
        try:
            while time.monotonic() < deadline:
                times += time_posts(service, BELL.agrees_with)
        finally:
            has_ended.set()
        for sender in senders:
            sender.result()
    if statuses.keys() - {HTTPStatus.UNPROCESSABLE_ENTITY}:
        raise SystemExit(f"Wrong answers to {case.name}: {statuses}")
    figures = (f"{1e3 * figure:.1f}" for figure in np.percentile(times, [50, 99, 100]))
    print_row(case.name, size, statuses.total(), *figures, f"{memory.peak_bytes / MIB:,.0f}")


def run(arguments: argparse.Namespace) -> bool:
    with own_service(arguments.device, f"--max-check-bytes={MEMORY_CAP_BYTES}") as service:
        print(f"{', '.join(service.worker_names())}; checkers capped at {MEMORY_CAP_BYTES // MIB} MiB\n")
        slowest_s = max(_time_cases(service, oversized.REFUSED, arguments.repeats))
        print(f"\nThe slowest refusal took {slowest_s:.2f} s. Target: {TARGET_S} s.\n")
    keys = secrets.token_urlsafe(), secrets.token_urlsafe()
    with own_service(arguments.device, KETSERVE_API_KEYS=",".join(keys)) as started:
        service, crowd = (replace(started, key=key) for key in keys)
        print_header("Beside", "Senders", "Bodies", "Bell, median ms", "99th percentile", "Longest", "API's peak, MiB")
        for size, case in _CROWDS:
            _time_beside_crowd(service, crowd, size, case)
        print()
        _time_cases(service, oversized.SLOW, 1)
    return slowest_s <= TARGET_S
