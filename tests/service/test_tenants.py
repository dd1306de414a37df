"""Each key sees only its own jobs, results and quregs.

The cases are looked up by the routes and fields of the OpenAPI document, so one that is added without a case fails.
"""

import uuid
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import redis
from fastapi.routing import iter_route_contexts

from ketserve_api.app import create_app
from ketserve_api.settings import ApiSettings
from tests.service.conftest import running_redis
from tests.service.qureg_support import CSV, NPY, combine, copy_of, gate, npy_bytes
from tests.service.support import BELL, BELL_JOB, SteppedWorker, assert_problem, open_api, submit

APP = create_app(ApiSettings("redis://127.0.0.1", Path()))
DOCUMENT = APP.openapi()
ROUTES = [f"{method.upper()} {path}" for path, methods in DOCUMENT["paths"].items() for method in methods]
LABEL = "a-label-of-the-owner"


class Tenant:
    """Calls the API with a key, while the worker takes whatever is queued."""

    def __init__(self, api, worker, key):
        self._api, self._worker, self._key = api, worker, key

    def __call__(self, route, headers=None, **settings):
        headers = {"Authorization": f"Bearer {self._key}"} | (headers or {})
        response = self._worker.during(self._api.request, *route.split(), headers=headers, **settings)
        self._worker.drain()
        return response

    def make(self, route, body, **headers):
        response = self(route, headers, json=body)
        assert response.is_success, response.text
        return response.json()

    def make_qureg(self, **fields):
        return self.make("POST /v1/quregs", {"num_qubits": 2, **fields})["id"]

    def make_job(self):
        """It has an array of estimates named p."""
        noisy = {"num_qubits": 16, "ops": [gate("h", 0), *(gate("bit_flip", n, params=[0.3]) for n in range(16))]}
        job = {"circuit": noisy, "trajectories": 4, "outputs": {"p": {"type": "probabilities", "qubits": [0, 1]}}}
        return self.make("POST /v1/jobs", job | {"name": LABEL})["id"]


class Lab(NamedTuple):
    owner: Tenant
    stranger: Tenant
    stored: redis.Redis

    def contents(self):
        """All that Redis holds of jobs and quregs."""
        names = (key for key in self.stored.scan_iter(count=10_000) if b":lease:" not in key)
        return {key: self.stored.dump(key) for key in names if b"worker" not in key}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    keys = ("the-owner-s-key", "the-stranger-s-key")
    with running_redis(tmp_path_factory.mktemp("redis")) as server, open_api(server.url, keys) as api:
        worker = SteppedWorker(server.url)
        yield Lab(*(Tenant(api, worker, key) for key in keys), worker.store.redis)


def assert_looks_unknown(lab, call, owned_id, code):
    """`call` takes an id."""
    unknown_id, before = uuid.uuid4().hex, lab.contents()
    foreign, unknown = call(owned_id), call(unknown_id)

    assert_problem(foreign, 404, code)
    assert foreign.text.replace(owned_id, unknown_id) == unknown.text
    assert foreign.headers == unknown.headers
    assert lab.contents() == before


# Each route that takes an id, with the forms of its call.
BY_ID = {
    "GET /v1/jobs/{id}": [{}, {"params": {"wait": 60}}],
    "DELETE /v1/jobs/{id}": [{}],
    "POST /v1/jobs/{id}/cancel": [{}],
    "GET /v1/jobs/{id}/results/{name}": [{}],
    "GET /v1/jobs/{id}/results/{name}/stderr": [{}],
    "GET /v1/quregs/{id}": [{}],
    "DELETE /v1/quregs/{id}": [{}],
    "GET /v1/quregs/{id}/state": [
        {},
        {"headers": {"Accept": CSV}},
        {"headers": {"Accept": "text/xml"}},
        {"params": {"if_version": 9}},
    ],
    "PUT /v1/quregs/{id}/state": [
        {"content": npy_bytes(np.ones(4, complex)), "headers": {"Content-Type": NPY}},
        {"content": npy_bytes(np.ones(8, complex)), "headers": {"Content-Type": NPY}},
        {"content": b"1, 0\n" * 4, "headers": {"Content-Type": CSV}, "params": {"if_version": 9}},
    ],
}
LISTS = {"GET /v1/jobs": Tenant.make_job, "GET /v1/quregs": Tenant.make_qureg}
# Each route that makes something, with two bodies.
MAKERS = {
    "POST /v1/jobs": (BELL_JOB, {"circuit": BELL}),
    "POST /v1/batches": ({"jobs": [BELL_JOB] * 2}, {"jobs": [BELL_JOB]}),
    "POST /v1/quregs": ({"num_qubits": 1}, {"num_qubits": 2}),
}
ABOUT_THE_SERVICE = ["GET /v1/info", "GET /metrics", "GET /healthz", "GET /readyz"]


def test_every_route_has_a_case():
    assert sorted(ROUTES) == sorted([*BY_ID, *LISTS, *MAKERS, *ABOUT_THE_SERVICE])
    undocumented = {route.path for route in iter_route_contexts(APP.routes)} - DOCUMENT["paths"].keys()
    assert undocumented <= {"/docs", "/docs/oauth2-redirect", "/openapi.json"}
    assert len(list(iter_route_contexts(APP.routes))) == len(ROUTES) + len(undocumented)


def test_no_parameter_is_without_a_case():
    operations = (operation for methods in DOCUMENT["paths"].values() for operation in methods.values())
    names = {parameter["name"] for operation in operations for parameter in operation.get("parameters", ())}
    tested_here = {"id", "name", "cursor", "status", "idempotency-key"}
    assert names - tested_here == {"wait", "limit", "shots", "seed", "if_version"}


@pytest.mark.parametrize("route", BY_ID)
def test_a_foreign_id_in_a_path_looks_unknown(lab, route):
    kind = "job" if "/jobs/" in route else "qureg"
    owned_id = lab.owner.make_job() if kind == "job" else lab.owner.make_qureg()

    for form in BY_ID[route]:

        def call(one_id, form=form):
            return lab.stranger(route.format(id=one_id, name="p"), **form)

        assert_looks_unknown(lab, call, owned_id, f"{kind}_not_found")
    assert lab.owner(route.format(id=owned_id, name="p"), **BY_ID[route][0]).is_success


@pytest.mark.parametrize("status", ["queued", "running"])
def test_a_foreign_job_that_is_pending_looks_unknown_and_goes_on(redis_url, scripted, status):
    owner, stranger = ({"Authorization": f"Bearer {key}"} for key in "ab")
    with open_api(redis_url, keys=("a", "b")) as api:
        job_id = submit(api, headers=owner)
        if status == "running":
            scripted.take()

        for route, forms in BY_ID.items():
            if "/jobs/" in route:
                response = api.request(*route.format(id=job_id, name="p").split(), headers=stranger, **forms[-1])
                assert_problem(response, 404, "job_not_found")
        assert api.get(f"/v1/jobs/{job_id}", headers=owner).json()["status"] == status


def test_an_id_cannot_bring_a_foreign_one_along(lab):
    """The store passes lists of ids as words."""
    jobs = f"{lab.stranger.make_job()}%20{lab.owner.make_job()}"
    quregs = f"{lab.stranger.make_qureg()} {lab.owner.make_qureg()}"

    assert_problem(lab.stranger(f"GET /v1/jobs/{jobs}"), 404, "job_not_found")
    assert_problem(lab.stranger("POST /v1/jobs", json={"qureg": quregs}), 404, "qureg_not_found")
    assert_problem(lab.stranger("POST /v1/quregs", json={"num_qubits": 2, "near": quregs}), 404, "qureg_not_found")


def test_the_service_s_own_tasks_are_nobody_s_jobs(redis_url, scripted):
    with open_api(redis_url, keys=("service",)) as api:
        api.headers["Authorization"] = "Bearer service"
        api.post("/v1/quregs", json={"num_qubits": 1})
        (task_id,) = scripted.queue()

        assert_problem(api.get(f"/v1/jobs/{task_id}"), 404, "job_not_found")
        assert api.get("/v1/jobs").json()["items"] == []


@pytest.mark.parametrize("route", LISTS)
def test_no_page_of_a_list_has_a_foreign_item(lab, route):
    made = [(LISTS[route](lab.owner), LISTS[route](lab.stranger)) for _ in range(2)]
    owned = {item["id"] for item in lab.owner(route, params={"limit": 1000}).json()["items"]}
    owner_s_cursor = lab.owner(route, params={"limit": 1}).json()["next"]
    queries = [{}, {"cursor": owner_s_cursor}, {"cursor": "9" * 15}]
    queries += [{"status": "completed"}] if route == "GET /v1/jobs" else []

    pages = [[item["id"] for item in lab.stranger(route, params=query).json()["items"]] for query in queries]
    assert pages[0][:2] == [own for _, own in reversed(made)]
    assert owned >= {theirs for theirs, _ in made}
    assert not owned.intersection(item for page in pages for item in page)


@pytest.mark.parametrize("route", LISTS)
def test_a_cursor_does_not_count_foreign_items(lab, route):
    def make_and_read_cursor():
        LISTS[route](lab.stranger)
        return int(lab.stranger(route, params={"limit": 1}).json()["next"])

    LISTS[route](lab.stranger)
    first = make_and_read_cursor()
    LISTS[route](lab.owner)
    assert make_and_read_cursor() == first + 1


@pytest.mark.parametrize("route", MAKERS)
@pytest.mark.parametrize("stranger_s_body", [0, 1], ids=["the same body", "another body"])
def test_an_idempotency_key_belongs_to_one_api_key(lab, route, stranger_s_body):
    header = {"Idempotency-Key": uuid.uuid4().hex}

    def ids_made(tenant, body):
        made = tenant.make(route, body, **header)
        return {item["id"] for item in made.get("items", [made])}

    owned = ids_made(lab.owner, MAKERS[route][0])
    others = ids_made(lab.stranger, MAKERS[route][stranger_s_body])
    assert not owned & others

    for one_id in others:
        assert lab.stranger(f"DELETE /v1/{'quregs' if 'quregs' in route else 'jobs'}/{one_id}").is_success
    assert ids_made(lab.owner, MAKERS[route][0]) == owned


@pytest.mark.parametrize("route", ABOUT_THE_SERVICE)
def test_what_describes_the_service_names_nothing_of_a_key_s(lab, route):
    job_id, qureg_id = lab.owner.make_job(), lab.owner.make_qureg()
    owner_in_redis = lab.stored.hget(f"ketserve:job:{job_id}", "owner").decode()

    response = lab.stranger(route)
    assert response.status_code == 200
    assert not [word for word in (job_id, qureg_id, owner_in_redis, LABEL) if word in response.text]


def free_text_places(schema, place="", entered=()):
    """Where a request can hold text of the caller's choice. A schema that contains itself is entered twice."""
    if reference := schema.get("$ref"):
        name = reference.rpartition("/")[2]
        if entered.count(name) < 2:
            yield from free_text_places(DOCUMENT["components"]["schemas"][name], place, (*entered, name))
        return
    if schema.get("type") == "string" and not schema.keys() & {"enum", "const"}:
        yield place
    kinds = schema.get("discriminator", {}).get("mapping", {})
    parts = [(f"{place}<{kind}>", {"$ref": reference}) for kind, reference in kinds.items()]
    parts += [(place, part) for word in ("anyOf", "oneOf", "allOf") if not kinds for part in schema.get(word, ())]
    parts += [(f"{place}.{name}", part) for name, part in schema.get("properties", {}).items()]
    parts += [(f"{place}[]", schema.get(word)) for word in ("items", "additionalProperties")]
    for inner_place, part in parts:
        if isinstance(part, dict):
            yield from free_text_places(part, inner_place, entered)


def with_op(op):
    return {"circuit": {"num_qubits": 2, "ops": [op]}, "outputs": {"norm": {"type": "total_probability"}}}


def compared_by(kind):
    return lambda qureg: {"circuit": BELL, "outputs": {"x": {"type": kind, "qureg": qureg}}}


def in_batch(as_batch, job_with):
    return lambda qureg: as_batch(job_with(qureg))


# Each field that names a qureg, with a request that puts an id there.
JOB_FIELDS = {
    ".qureg": lambda qureg: {"qureg": qureg, "circuit": BELL},
    ".initial_state<qureg>.id": lambda qureg: {"circuit": BELL, "initial_state": copy_of(qureg)},
    ".circuit.ops[].terms[].qureg": lambda qureg: with_op(combine(1, qureg, 1)),
    ".circuit.ops[].ops[].terms[].qureg": lambda qureg: with_op(
        {"op": "repeat", "count": 2, "ops": [{"op": "repeat", "count": 1, "ops": [combine(1, qureg, 1)]}]}
    ),
    **{f".outputs[]<{kind}>.qureg": compared_by(kind) for kind in ("inner_product", "fidelity", "distance")},
}
BATCH_PARTS = {
    ".defaults": lambda job: {"defaults": job, "jobs": [{}]},
    ".jobs[]": lambda job: {"jobs": [BELL_JOB, job]},
}
FIELDS = {
    **{("POST /v1/jobs", place): job_with for place, job_with in JOB_FIELDS.items()},
    **{
        ("POST /v1/batches", part + place): in_batch(as_batch, job_with)
        for part, as_batch in BATCH_PARTS.items()
        for place, job_with in JOB_FIELDS.items()
    },
    ("POST /v1/quregs", ".initial_state<qureg>.id"): lambda qureg: {"num_qubits": 2, "initial_state": copy_of(qureg)},
    ("POST /v1/quregs", ".near"): lambda qureg: {"num_qubits": 2, "near": qureg},
}
OTHER_TEXT = (".name", ".qasm", ".qsim", ".op", ".params[]", ".pauli", ".expr", ".wrt[]", ".before[]", ".after[]")
OTHER_TEXT += (".ops[].outputs[]",)


def test_every_field_that_could_name_a_qureg_has_a_case():
    bodies = {
        (f"{method.upper()} {path}"): operation.get("requestBody", {}).get("content", {}).get("application/json")
        for path, methods in DOCUMENT["paths"].items()
        for method, operation in methods.items()
    }
    places = {(route, place) for route, body in bodies.items() if body for place in free_text_places(body["schema"])}
    assert {(route, place) for route, place in places if not place.endswith(OTHER_TEXT)} == FIELDS.keys()


@pytest.mark.parametrize(("route", "place"), FIELDS)
def test_a_foreign_qureg_in_a_field_looks_unknown(lab, route, place):
    request_with = FIELDS[route, place]
    fitting = lab.owner.make_qureg()
    # A complaint about the shape would show both that it exists and what it is.
    unfitting = lab.owner.make_qureg(num_qubits=1, kind="density_matrix", precision="single")

    for owned_id in (fitting, unfitting):
        assert_looks_unknown(lab, lambda one: lab.stranger(route, json=request_with(one)), owned_id, "qureg_not_found")
    made = lab.owner(route, json=request_with(fitting))
    assert made.is_success, made.text


@pytest.mark.parametrize("place", [place for place in JOB_FIELDS if place != ".qureg"])
def test_a_job_on_one_s_own_qureg_cannot_read_a_foreign_one(lab, place):
    own = lab.stranger.make_qureg()

    def call(qureg):
        return lab.stranger("POST /v1/jobs", json=JOB_FIELDS[place](qureg) | {"qureg": own})

    assert_looks_unknown(lab, call, lab.owner.make_qureg(), "qureg_not_found")
    assert call(lab.stranger.make_qureg()).is_success
