"""What the service says about itself: /v1/info and the OpenAPI document."""

import json
import re

import pytest

from ketserve import __version__
from ketserve.results import Batch, Job, JobPage, Problem, Qureg, QuregPage, ServiceInfo
from tests.service.support import complete, read_manual

MODELS = {model.__name__: model for model in (Batch, Job, JobPage, Problem, Qureg, QuregPage, ServiceInfo)}


@pytest.fixture(scope="module")
def document(live_api):
    return live_api.get("/openapi.json").json()


def test_info(live_api):
    info = ServiceInfo.model_validate_json(live_api.get("/v1/info").content)
    (worker,) = info.workers

    assert info.version == __version__
    assert (worker.device, worker.memory_bytes, worker.max_qubits) == ("cpu", 1 << 30, {"single": 26, "double": 25})
    assert {"max_body_bytes", "max_result_bytes", "retention_s", "max_queue_s", "max_wait_s"} <= info.limits.keys()
    assert "cx" in [op.name for op in info.ops]


def test_every_reference_resolves_and_every_schema_is_used(document):
    referenced = set(re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(document)))
    assert referenced == document["components"]["schemas"].keys()


def test_every_answer_has_a_schema_and_an_example_that_fits_it(document):
    operations = [operation for path in document["paths"].values() for operation in path.values()]
    for operation in operations:
        assert operation["description"] and all(found["description"] for found in operation.get("parameters", []))
        for status, response in operation["responses"].items():
            for media_type, content in response.get("content", {}).items():
                assert (media_type == "application/problem+json") == (int(status) >= 400)
                assert "example" in content or media_type == "application/octet-stream"
                if model := MODELS.get(content["schema"].get("$ref", "").rpartition("/")[2]):
                    model.model_validate(content["example"])


def test_every_field_has_a_description_and_a_type(document):
    schemas = document["components"]["schemas"]
    for name, schema in schemas.items():
        fields = schema.get("properties", {})
        undescribed = [field for field, found in fields.items() if not found.get("description")]
        assert (not fields or schema["description"]) and not undescribed, name
    assert '"additionalProperties": true' not in json.dumps(schemas)


def test_the_example_of_info_has_every_limit(live_api, document):
    example = document["paths"]["/v1/info"]["get"]["responses"]["200"]["content"]["application/json"]["example"]
    assert example["limits"] == live_api.get("/v1/info").json()["limits"]


def test_the_example_requests_run(live_api, document):
    examples = document["components"]["schemas"]["JobRequest"]["examples"]
    qasm = document["paths"]["/v1/jobs"]["post"]["requestBody"]["content"]["application/qasm"]["example"]
    for example in [*examples, {"circuit": {"qasm": qasm}}]:
        assert complete(live_api, example)["results"]


def test_the_example_batch_runs(live_api, document):
    for example in document["components"]["schemas"]["BatchRequest"]["examples"]:
        items = live_api.post("/v1/batches?wait=60", json=example).json()["items"]
        assert [job["status"] for job in items] == ["completed"] * len(example["jobs"])


def test_the_manual_names_every_route_and_limit(live_api, document):
    manual = read_manual()
    names = [*document["paths"], *live_api.get("/v1/info").json()["limits"]]
    assert [name for name in names if f"{name}`" not in manual] == []
