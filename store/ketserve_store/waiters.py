"""Wakes the requests that wait for a job, all through one Redis subscription."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from redis.asyncio import Redis
from redis.exceptions import RedisError

from ketserve_store.scripts import FINISHED_CHANNEL

_RETRY_S = 0.5
_IDLE_READ_S = 3


class Waiters:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._events: defaultdict[str, set[asyncio.Event]] = defaultdict(set)

    @contextmanager
    def watch(self, job_id: str) -> Iterator[asyncio.Event]:
        """An event that is set when the job may have ended. Watch first, then read, or the end can slip between."""
        event = asyncio.Event()
        self._events[job_id].add(event)
        try:
            yield event
        finally:
            self._events[job_id].remove(event)
            if not self._events[job_id]:
                del self._events[job_id]

    def wake_all(self) -> None:
        for job_id in self._events:
            self._wake(job_id)

    def _wake(self, job_id: str) -> None:
        for event in self._events.get(job_id, ()):
            event.set()

    async def listen(self) -> None:
        while True:
            with suppress(RedisError):
                await self._relay_messages()
            await asyncio.sleep(_RETRY_S)

    async def _relay_messages(self) -> None:
        async with self._redis.pubsub() as subscription:
            await subscription.subscribe(FINISHED_CHANNEL)
            has_pinged = False
            # A connection that a partition cut says nothing, just like an idle one, so silence is put to the test.
            while (message := await subscription.get_message(timeout=_IDLE_READ_S)) or not has_pinged:
                has_pinged = message is None
                match message:
                    case None:
                        await subscription.ping()
                    case {"type": "message", "data": bytes(job_ids)}:
                        for job_id in job_ids.decode().split():
                            self._wake(job_id)
                    case {"type": "subscribe"}:
                        self.wake_all()  # Jobs may have ended while nobody listened.
