"""Memory, turns and time, of which no key can take all."""

import asyncio
import time

from ketserve_api.shares import Shares, TimeShares
from tests.service.support import (
    PATIENCE_S,
)


def test_a_key_that_has_used_its_time_gets_more_later(monkeypatch):
    now = [100.0]
    for clock in ("monotonic", "thread_time"):
        monkeypatch.setattr(time, clock, lambda: now[0])
    shares, spent = TimeShares(0.25, 2.5), 0
    for _ in range(1000):
        if shares.has_some("a"):
            with shares.spending("a"):
                now[0] += 1
            spent += 1
        else:
            assert shares.has_some("b")
            now[0] += 1
    assert 250 <= spent <= 254


def test_shares_serve_keys_in_turn_and_survive_cancels():
    async def scenario():
        shares, order, release = Shares(2, 3), [], asyncio.Event()

        async def use(owner, amount):
            async with shares.holding(owner, amount):
                order.append((owner, amount))
                await release.wait()

        asks = [("a", 2), ("a", 2), ("a", 2), ("b", 2), ("c", 2), ("d", 1)]
        tasks = [asyncio.create_task(use(*ask)) for ask in asks]
        await asyncio.sleep(0)
        assert order == [("a", 2)]  # The last would fit, but must not overtake.
        tasks.pop(3).cancel()
        release.set()
        await asyncio.gather(*tasks)
        assert order == [("a", 2), ("c", 2), ("d", 1), ("a", 2), ("a", 2)]
        async with shares.holding("b", 2), shares.holding("a", 1):
            pass

    asyncio.run(asyncio.wait_for(scenario(), PATIENCE_S))
