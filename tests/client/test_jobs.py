import json
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from pydantic import TypeAdapter

import ketserve
from ketserve.jobs import CheckedJob, check_job, read_job
from ketserve.limits import Limits
from ketserve.output_types import Shots
from ketserve.schema import JobRequest
from tests.client.helpers import final_state, ops_job
from tests.reference import simulate

FIXTURES = Path(__file__).parent / "fixtures"
SCHEMA = TypeAdapter(JobRequest).json_schema()


def test_defaults():
    job = ops_job(2, [], seed=None)
    assert (job.precision, job.seed, job.name, job.timeout_s, job.registers) == ("double", None, None, None, None)
    assert (job.num_clbits, job.outputs) == (0, {"counts": Shots("counts", 1024, (0, 1), False)})


def test_a_byte_order_mark_is_ignored():
    assert read_job('{"circuit": {"num_qubits": 2, "ops": []}}'.encode("utf-8-sig"), Limits()).num_qubits == 2


@pytest.mark.parametrize("stored_by", ["this release", "format 1"])
def test_a_stored_job_opens_as_it_was(stored_by):
    request = json.loads((FIXTURES / "request.json").read_bytes())
    job = check_job(request)
    stored = job.to_bytes() if stored_by == "this release" else (FIXTURES / "stored_format_1.json").read_bytes()
    opened = CheckedJob.from_bytes(stored)
    assert (opened.precision, opened.seed, opened.name, opened.timeout_s) == ("single", 2**62 + 1, "état", 2.5)
    assert (opened.num_qubits, opened.num_clbits, list(opened.outputs)) == (4, 3, list(request["outputs"]))
    for name, output in job.outputs.items():
        assert type(opened.outputs[name]) is type(output)
        np.testing.assert_equal(asdict(opened.outputs[name]), asdict(output))
    np.testing.assert_allclose(final_state(opened), simulate(4, request["circuit"]["ops"]), atol=1e-12)


def test_a_later_format_is_not_misread():
    with pytest.raises(ketserve.KetserveError, match="format 3"):
        CheckedJob.from_bytes(b'{"format": 3}')


def test_the_schema_describes_every_field_and_admits_no_others():
    for shape in (SCHEMA, *SCHEMA["$defs"].values()):
        assert shape["description"] and shape["additionalProperties"] is False
        assert all(field["description"] for field in shape["properties"].values())


@pytest.mark.parametrize("example", SCHEMA["examples"])
def test_the_schemas_examples_are_accepted(example):
    assert check_job(example).outputs.keys() == example["outputs"].keys()


def test_importing_the_package_loads_no_heavy_library():
    code = "import sys, ketserve; print(ketserve.__version__, *sys.modules)"
    version, *modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert version == ketserve.__version__
    assert not {"numpy", "pydantic", "fastapi", "redis", "rq", "numba"} & set(modules)
