"""What every example needs: its arguments, a client for the service, and a way to run a job."""

import os
import sys
from argparse import ArgumentParser, Namespace
from typing import Any

import httpx

Json = dict[str, Any]
_LONGEST_WAIT_S = 60


def read_arguments(can_plot: bool = False) -> Namespace:
    parser = ArgumentParser(description=sys.modules["__main__"].__doc__)
    default_url = os.environ.get("KETSERVE_URL", "http://127.0.0.1:8000")
    parser.add_argument(
        "url", nargs="?", default=default_url, help="default: KETSERVE_URL, or port 8000 of this machine"
    )
    if can_plot:
        parser.add_argument("--plot", metavar="FILE", help="also draw the result, with Matplotlib")
    return parser.parse_args()


def connect(url: str | None = None) -> httpx.Client:
    """The URL defaults to the script's argument. The key, if the service needs one, is KETSERVE_API_KEY."""
    key = os.environ.get("KETSERVE_API_KEY")
    return httpx.Client(
        base_url=url or read_arguments().url,
        headers={"Authorization": f"Bearer {key}"} if key else {},
        timeout=2 * _LONGEST_WAIT_S,
        event_hooks={"response": [_exit_if_refused]},
    )


def run(service: httpx.Client, **request: Any) -> Json:
    """Runs a job to its end, and returns the value of each output."""
    wait = {"wait": _LONGEST_WAIT_S}
    job = service.post("/v1/jobs", json=request, params=wait).json()
    while job["status"] in ("queued", "running"):
        job = service.get(f"/v1/jobs/{job['id']}", params=wait).json()
    if job["status"] != "completed":
        sys.exit(f"The job ended as {job['status']}: {job['error']}")
    return {name: result["value"] for name, result in job["results"].items()}


def _exit_if_refused(response: httpx.Response) -> None:
    if response.is_error:
        sys.exit(f"The service answered {response.status_code}: {response.read().decode()}")
