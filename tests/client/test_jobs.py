import subprocess
import sys

import pytest
from pydantic import TypeAdapter

import ketserve
from ketserve.jobs import check_job, read_job
from ketserve.limits import Limits
from ketserve.output_types import Shots
from ketserve.schema import JobRequest, QuregRequest
from tests.client.helpers import ops_job

SCHEMA = TypeAdapter(JobRequest).json_schema()


def test_defaults():
    job = ops_job(2, [], seed=None)
    assert (job.precision, job.seed, job.name, job.timeout_s, job.registers) == ("double", None, None, None, None)
    assert (job.num_clbits, job.outputs) == (0, {"counts": Shots("counts", 1024, (0, 1), False)})


def test_a_byte_order_mark_is_ignored():
    assert read_job('{"circuit": {"num_qubits": 2, "ops": []}}'.encode("utf-8-sig"), Limits()).num_qubits == 2


def test_the_schema_describes_every_field_and_admits_no_others():
    for shape in (SCHEMA, TypeAdapter(QuregRequest).json_schema(), *SCHEMA["$defs"].values()):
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
