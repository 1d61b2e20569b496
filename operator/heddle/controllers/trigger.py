"""Wakes a loop that sleeps until there is work."""

import asyncio
import math


class Trigger:
    def __init__(self) -> None:
        self._event = asyncio.Event()

    def fire(self) -> None:
        self._event.set()

    async def wait(self, timeout: float = math.inf) -> None:
        """Returns once rung, or after `timeout` seconds. Always lets other tasks run."""
        if timeout <= 0 or self._event.is_set():
            await asyncio.sleep(0)
        else:
            timer = asyncio.get_running_loop().call_later(min(max(timeout, 0.001), 3600), self._event.set)
            try:
                await self._event.wait()
            finally:
                timer.cancel()
        self._event.clear()
