"""Finds the mistakes in a Redis URL's options before anything connects."""

from urllib.parse import parse_qsl, urlencode, urlsplit

from redis import ConnectionPool, RedisError


def unusable_options(redis_url: str) -> list[str]:
    """The names of those that redis-py does not know for this scheme, or whose values it refuses."""
    address, options = redis_url.partition("?")[0], parse_qsl(urlsplit(redis_url).query)
    return [name for name, value in options if not _is_usable(f"{address}?{urlencode({name: value})}")]


def _is_usable(redis_url: str) -> bool:
    try:
        ConnectionPool.from_url(redis_url).make_connection()
    except (TypeError, ValueError, RedisError):
        return False
    return True
