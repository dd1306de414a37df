"""Log lines: their two formats, and what real processes write."""

import json
import logging
import re
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ketserve_cli.logs import LineFormatter
from tests.service.qureg_support import create, gate, job_on
from tests.service.support import (
    BELL_JOB,
    KEY,
    PATIENCE_S,
    complete,
    finished,
    ketserve_command,
    long_job,
    read_manual,
    serving,
    start_running,
    submit,
    submit_each,
)

QUOTED = r'"(?:[^"\\]|\\.)*"'
PAIR = rf' (\w+)=({QUOTED}|[^ "=]+)'
TEXT_LINE = re.compile(rf"(\S+) ([A-Z]+) (\w+)\[(\d+)\] ({QUOTED})((?:{PAIR})*)")
FORGERY = '\n2030-01-01T00:00:00.000Z INFO worker[1] "Job completed" job_id=forged\r\x1b[2K\u2028'


def parse_text(line):
    time, level, role, pid, message, pairs, *_ = TEXT_LINE.fullmatch(line).groups()
    fields = {name: json.loads(value) if value[0] == '"' else value for name, value in re.findall(PAIR, pairs)}
    return {"time": time, "level": level, "role": role, "pid": int(pid), "message": json.loads(message), **fields}


PARSERS = {"text": parse_text, "json": json.loads}


@pytest.mark.parametrize("log_format", PARSERS)
@settings(derandomize=True, deadline=None)
@given(text=st.text())
@example(text=FORGERY)
@example(text='" event=failed %s \\')
@example(text="\udc80\x7f")
def test_any_text_stays_in_its_field_of_one_printable_line(log_format, text):
    error = ValueError(text)
    facts = {"msg": "Saw %s", "args": (text,), "levelname": "ERROR", "created": 86_400.25, "msecs": 250, "process": 7}
    record = logging.makeLogRecord(facts | {"job_id": text, "exc_info": (ValueError, error, None)})
    line = LineFormatter("worker", as_json=log_format == "json").format(record)

    assert line.isascii() and line.isprintable()
    parsed = PARSERS[log_format](line)
    parsed.pop("logger", None)
    assert parsed.pop("traceback").removeprefix("ValueError").removeprefix(": ") == text
    origin = {"time": "1970-01-02T00:00:00.250Z", "level": "ERROR", "role": "worker", "pid": 7}
    assert parsed == origin | {"message": f"Saw {text}", "job_id": text}


def test_libraries_warnings_and_uncaught_exceptions_become_records():
    program = """
import logging, threading, warnings
from rq.logutils import setup_loghandlers
from ketserve_cli.logs import start_logging

start_logging("worker", as_json=True)
setup_loghandlers("WARNING")
logging.getLogger("rq.worker").warning("from RQ")
warnings.warn("a warning")
thread = threading.Thread(target=lambda: 1 / 0, name="janitor")
thread.start()
thread.join()
raise KeyError("at the top")
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=PATIENCE_S)
    from_rq, warning, in_thread, at_top = map(json.loads, ended.stderr.splitlines())
    assert (ended.returncode, ended.stdout) == (1, "")
    assert (from_rq["logger"], from_rq["message"]) == ("rq.worker", "from RQ")
    assert "a warning" in warning["message"]
    assert in_thread["message"].startswith("janitor") and "ZeroDivisionError" in in_thread["traceback"]
    assert at_top["level"] == "CRITICAL" and at_top["traceback"].endswith("KeyError: 'at the top'")


def test_a_refusal_to_start_is_a_record_too():
    command = ketserve_command("serve", "--log-format=json", KETSERVE_API_KEYS="\N{SNOWMAN}")
    ended = subprocess.run(**command, capture_output=True, timeout=PATIENCE_S)
    assert (ended.returncode, json.loads(ended.stderr)["code"]) == (1, "bad_key")


@pytest.mark.parametrize("log_format", PARSERS)
def test_each_job_can_be_followed_by_its_id(log_format, tmp_path, capfd):
    began, options = datetime.now(UTC), ("--log-level=debug", f"--log-format={log_format}", "--worker-id=node")
    with serving(tmp_path, *options, KETSERVE_API_KEYS=KEY, TZ="Asia/Tokyo") as (process, api):
        api.headers["Authorization"] = f"Bearer {KEY}"
        done = complete(api, BELL_JOB | {"name": FORGERY})
        on_qureg = complete(api, job_on(create(api), gate("h", 0)))
        impossible = {"num_qubits": 1, "ops": [gate("collapse", 0, outcomes=[1])]}
        failed = finished(api, submit(api, {"circuit": impossible}))
        cancelled = start_running(api, long_job(20))
        deleted = submit(api)
        api.delete(f"/v1/jobs/{deleted}")
        api.post(f"/v1/jobs/{cancelled}/cancel")
        batch = submit_each(api, [BELL_JOB] * 20)
        for job_id in batch:
            finished(api, job_id)
        api.request("NOT-HTTP", "/", headers={"Connection": "Upgrade", "Upgrade": "unknown"})  # Makes uvicorn speak.
        process.terminate()
        process.wait(PATIENCE_S)

    written = capfd.readouterr().err
    records = list(map(PARSERS[log_format], written.splitlines()))
    assert KEY not in written
    assert all(began <= datetime.fromisoformat(record["time"]) <= datetime.now(UTC) for record in records)
    assert any(record["level"] == "WARNING" and record["role"] == "api" for record in records)

    def story(job_id):
        about_it = [record for record in records if record.get("job_id") == job_id]
        events = {(record["role"], record["event"]): record for record in about_it}
        assert len(events) == len(about_it)
        return events

    start = {("api", "accepted"), ("worker", "started")}
    for job_id in (done["id"], on_qureg["id"], *batch):
        assert story(job_id).keys() == start | {("worker", "completed")}
    ending = story(done["id"])["worker", "completed"]
    assert (ending["worker"], float(ending["run_s"])) == ("node-0", pytest.approx(done["timings"]["run_s"], abs=1e-6))
    assert {record["qureg_id"] for record in story(on_qureg["id"]).values()} == {on_qureg["qureg"]}
    assert story(failed["id"])["worker", "failed"]["code"] == failed["error"]["code"]
    assert story(cancelled).keys() == start | {("api", "cancelled"), ("worker", "dropped")}
    assert story(deleted).keys() == {("api", "accepted"), ("api", "cancelled")}
    assert not story("forged")
    manual = read_manual()
    assert all(f"| `{record['event']}` |" in manual for record in records if "event" in record)
