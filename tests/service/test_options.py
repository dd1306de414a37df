"""What the command makes of its options and its surroundings, before it serves anything."""

import resource
import socket

import httpx
import psutil
import pytest

from ketserve_cli.listening import local_url
from ketserve_store.urls import unusable_options
from tests.service.support import PATIENCE_S, background, ketserve_command
from tests.service.test_serve import refusal


@pytest.mark.parametrize(
    ("scheme", "option"),
    [
        ("rediss", "ssl_ca_cert=/ca.pem"),
        ("redis", "ssl_ca_certs=/ca.pem"),
        ("redis", "db=first"),
        ("rediss", "ssl_cert_reqs=maybe"),
    ],
)
def test_a_mistake_in_a_redis_urls_options_is_named_without_the_password(scheme, option):
    message = refusal("api", "--redis-url", f"{scheme}://:secret@127.0.0.1:1?client_name=ok&{option}")
    assert f"'{option.partition('=')[0]}'" in message and "secret" not in message


def test_sound_options_pass():
    assert not unusable_options("rediss://:secret@localhost/2?ssl_ca_certs=/ca.pem&ssl_certfile=/a&ssl_keyfile=/b")
    assert not unusable_options("unix:///run/redis.sock?db=1&password=secret")


def test_the_api_allows_itself_more_connections_than_the_usual_limit(redis_url):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = ketserve_command("api", "--listen-fd", listener.fileno(), KETSERVE_REDIS_URL=redis_url)
        command["args"][:0] = ["sh", "-c", 'ulimit -Sn 1024 && ulimit -Hn 4000 && exec "$@"', "sh"]
        with background(**command, pass_fds=[listener.fileno()]) as process:
            assert httpx.get(f"{local_url(listener)}/healthz", timeout=PATIENCE_S, trust_env=False).is_success
            assert psutil.Process(process.pid).rlimit(resource.RLIMIT_NOFILE) == (4000, 4000)
