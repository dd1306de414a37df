"""Requests that Schemathesis derives from the OpenAPI document, valid or not, get only the answers described there."""

import os
import subprocess
import sys

from tests.service.support import BELL_JOB, KEY, PATIENCE_S, complete, listed

EXAMPLES_AN_OPERATION = os.environ.get("FUZZ_EXAMPLES", "25")
SEED = os.environ.get("FUZZ_SEED", "1")
PHASES = os.environ.get("FUZZ_PHASES", "examples,fuzzing")
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
HOOKS = """
import schemathesis
schemathesis.serializer.alias(["application/qasm", "text/csv"], "text/plain")
"""
CONFIG = """
hooks = "hooks"

[[operations]]
include-path-regex = "/results/"
parameters = {{ "path.id" = "{job}", "path.name" = "p" }}

[[operations]]
include-path-regex = "/state$"
parameters = {{ "path.id" = "{qureg}" }}
"""


def test_no_request_gets_a_500_or_an_undescribed_answer(service, tmp_path):
    # Drawn ids would never get past 404.
    job, qureg = complete(service, BELL_JOB), service.post("/v1/quregs", json={"num_qubits": 1}).json()
    (tmp_path / "schemathesis.toml").write_text(CONFIG.format(job=job["id"], qureg=qureg["id"]))
    (tmp_path / "hooks.py").write_text(HOOKS)
    command = [sys.executable, "-m", "schemathesis.cli", "run", str(service.base_url.join("/openapi.json"))]
    options = [f"--header=Authorization: Bearer {KEY}", f"--checks={CHECKS}", f"--phases={PHASES}", f"--seed={SEED}"]
    options += [f"--max-examples={EXAMPLES_AN_OPERATION}", f"--request-timeout={PATIENCE_S}", "--no-color"]
    options += ["--generation-database=none", "--suppress-health-check=all"]
    direct = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    ended = subprocess.run([*command, *options], cwd=tmp_path, env=direct, capture_output=True, text=True)
    print(ended.stdout, ended.stderr)

    assert ended.returncode == 0
    assert len(listed(service)) > 1
    failed = service.get("/v1/jobs?status=failed&limit=1000").json()["items"]
    assert [job for job in failed if job["error"]["code"] in ("internal_error", "worker_crashed")] == []
