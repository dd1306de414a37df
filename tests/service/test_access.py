"""API keys, and the guard on a service that has none."""

import hmac
from contextlib import suppress

import pytest

from ketserve_api.access import Keyring
from ketserve_api.problems import Unauthorized
from tests.service.support import BELL_JOB, assert_problem, open_api

FIRST_KEY, SECOND_KEY = "first-test-key", "second-test-key"
FIRST = {"Authorization": f"Bearer {FIRST_KEY}"}


@pytest.fixture
def keyed_api(redis_url, scripted):
    with open_api(redis_url, keys=(FIRST_KEY, SECOND_KEY)) as api:
        yield api


def test_every_route_but_the_health_checks_needs_a_key(keyed_api):
    routes = keyed_api.get("/openapi.json").json()["paths"]
    responses = {(method, path): keyed_api.request(method, path) for path in routes for method in routes[path]}

    open_routes = {path: answer.status_code for (_, path), answer in responses.items() if answer.status_code != 401}
    assert open_routes == {"/healthz": 200, "/readyz": 200}
    assert_problem(responses["get", "/v1/info"], 401, "missing_key")
    assert responses["get", "/v1/info"].headers["www-authenticate"] == "Bearer"


@pytest.mark.parametrize("key", [FIRST_KEY[:-1], FIRST_KEY + "x", f"{FIRST_KEY},{SECOND_KEY}", "clé"])
def test_a_wrong_key_is_refused_and_not_echoed(keyed_api, key):
    response = keyed_api.get("/v1/info", headers={"Authorization": f"Bearer {key}".encode()})
    assert key not in assert_problem(response, 401, "invalid_key")


def test_every_key_is_compared_whole_whichever_is_presented(monkeypatch):
    keyring, compared, compare = Keyring([FIRST_KEY, "k", SECOND_KEY]), [], hmac.compare_digest

    def record(known, presented):
        compared.append((len(known), len(presented)))
        return compare(known, presented)

    monkeypatch.setattr(hmac, "compare_digest", record)
    for key in (FIRST_KEY, "k", SECOND_KEY, FIRST_KEY[:3], "x" * 999):
        compared.clear()
        with suppress(Unauthorized):
            keyring.owner(key)
        assert compared == [(32, 32)] * 3


def test_a_key_keeps_its_owner_in_every_release():
    """Stored jobs and quregs name it."""
    assert Keyring([SECOND_KEY, FIRST_KEY]).owner(FIRST_KEY) == "fdf7c8043f3e082525e2fd112ef9b016"
    assert Keyring([]).owner(None) == "local"


def test_with_keys_any_host_is_served(keyed_api):
    assert keyed_api.get("/v1/info", headers=FIRST | {"Host": "lab.example"}).status_code == 200


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:8000", "127.0.0.1:1", "127.8.9.10", "[::1]:8000"])
def test_without_keys_loopback_is_served(live_api, host):
    assert live_api.get("/v1/info", headers={"Host": host, "Origin": f"http://{host}"}).status_code == 200


@pytest.mark.parametrize(
    "host", ["lab.example", "localhost.example", "127.0.0.1.example", "localhost:1@a.example", "[::ffff:7f00:1]", ""]
)
def test_without_keys_a_foreign_host_is_refused(live_api, host):
    assert_problem(live_api.get("/v1/info", headers={"Host": host}), 403, "foreign_host")


@pytest.mark.parametrize("origin", ["https://lab.example", "http://127.0.0.1:3000", "null"])
def test_without_keys_a_foreign_origin_is_refused(live_api, origin):
    assert_problem(live_api.post("/v1/jobs", json=BELL_JOB, headers={"Origin": origin}), 403, "foreign_origin")


def from_browser(site, destination):
    return {"Sec-Fetch-Site": site, "Sec-Fetch-Dest": destination}


@pytest.mark.parametrize("site", ["cross-site", "same-site"], ids=["another site", "another port"])
@pytest.mark.parametrize("destination", ["image", "script", "style", "empty", "iframe", "object", "document"])
def test_without_keys_a_foreign_page_gets_nothing_but_a_link_to_the_docs(live_api, site, destination):
    """These are the headers that Chromium sends, with no Origin, for a page's tags and no-cors fetches."""
    headers = from_browser(site, destination)
    for path in [*live_api.get("/openapi.json").json()["paths"], "/openapi.json"]:
        assert_problem(live_api.get(path, headers=headers), 403, "foreign_origin")
    assert live_api.get("/docs", headers=headers).status_code == (200 if destination == "document" else 403)


@pytest.mark.parametrize("headers", [from_browser("none", "document"), from_browser("same-origin", "empty")])
def test_without_keys_a_typed_address_and_the_docs_page_are_served(live_api, headers):
    assert live_api.get("/v1/jobs", headers=headers).status_code == 200


@pytest.mark.parametrize("path", ["/docs", "/v1/jobs", "/v1/jobs/unknown"])
def test_without_keys_an_older_browser_is_told_not_to_embed_an_answer(live_api, path):
    headers = live_api.get(path).headers
    assert (headers["x-frame-options"], headers["cross-origin-resource-policy"]) == ("DENY", "same-origin")
