"""Keeps the operator's loops running, whatever one of them raises."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from heddle.model.faults import Faults, Stage

FIRST_PAUSE, LONGEST_PAUSE = 0.25, 30.0


async def supervise(name: str, loop: Callable[[], Awaitable[None]], faults: Faults) -> None:
    """Starts the loop again after each fault, with a pause that doubles while they keep coming."""
    pause = FIRST_PAUSE
    while True:
        started = time.monotonic()
        try:
            return await loop()
        except Exception as error:
            faults.record(Stage.LOOP, name, error)
        if time.monotonic() > started + LONGEST_PAUSE:
            pause = FIRST_PAUSE
        await asyncio.sleep(pause)
        pause = min(2 * pause, LONGEST_PAUSE)
