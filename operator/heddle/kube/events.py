"""Kubernetes Events. They wait behind bindings, keep to a rate, and a repeat is dropped."""

import asyncio
import socket
import time
from collections import deque
from collections.abc import Awaitable, Callable

import structlog

from heddle.kube.client import Client
from heddle.model.caches import Lru
from heddle.model.errors import ApiError
from heddle.model.events import Event

log = structlog.get_logger()

BACKLOG = 200_000  # past this the oldest are lost
REPEAT_AFTER = 600.0
MOST_PER_SECOND = 500
_WRITERS = 8


class Events:
    """The Events that are yet to be sent, oldest first."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._queue: deque[tuple[Event, float]] = deque(maxlen=BACKLOG)
        self._next_at = 0.0
        self._filled = asyncio.Event()
        self._said = Lru[Event, float](16_384)

    def emit(self, event: Event) -> None:
        now = time.time()
        if event.warning:
            if now - self._said.get(event, 0) < REPEAT_AFTER:
                return
            self._said.keep(event, now)
        self._queue.append((event, now))
        self._filled.set()

    async def run(self, turn: Callable[[], Awaitable[None]]) -> None:
        """`turn` returns when more urgent writes leave room for one."""
        await asyncio.gather(*(self._write(turn) for _ in range(_WRITERS)))

    async def _write(self, turn: Callable[[], Awaitable[None]]) -> None:
        while True:
            await self._filled.wait()
            await turn()
            if not self._queue:
                self._filled.clear()
                continue
            event, at = self._queue.popleft()
            self._next_at = max(self._next_at + 1 / MOST_PER_SECOND, time.monotonic() - 1)
            await asyncio.sleep(self._next_at - time.monotonic())
            try:
                await self._client.send(event.write(at, socket.gethostname()))
            except ApiError as error:
                if error.undecided:
                    self._queue.append((event, at))
                    await asyncio.sleep(2)
                else:
                    log.debug("event dropped", reason=event.reason, error=str(error))
