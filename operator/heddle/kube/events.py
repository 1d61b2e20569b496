"""Kubernetes Events. They wait behind bindings, and a repeat is dropped."""

import asyncio
import secrets
import socket
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import structlog

from heddle.cluster.arrays import Recent
from heddle.framework.verdict import MAX_MESSAGE
from heddle.kube.client import ApiError, Client
from heddle.model.effects import Post
from heddle.model.pod import Pod
from heddle.model.resources import EVENTS
from heddle.model.wire import Json, timestamp

log = structlog.get_logger()

BACKLOG = 200_000  # past this the oldest are lost
REPEAT_AFTER = 600.0
_WRITERS = 8


class Subject(NamedTuple):
    kind: str
    name: str
    uid: str
    namespace: str = ""

    @classmethod
    def pod(cls, pod: Pod) -> "Subject":
        return cls("Pod", pod.name, pod.uid, pod.namespace)


class Event(NamedTuple):
    subject: Subject
    reason: str
    action: str
    note: str
    warning: bool = False


def event_write(event: Event, at: float) -> Post:
    subject = event.subject
    body: Json = {
        "metadata": {"name": f"{subject.name[:200].rstrip('.-')}.{secrets.token_hex(8)}"},
        "regarding": {"apiVersion": "v1", **subject._asdict()},
        "type": "Warning" if event.warning else "Normal",
        "reason": event.reason,
        "action": event.action,
        "note": event.note.encode()[:MAX_MESSAGE].decode(errors="ignore"),
        "eventTime": timestamp(at, "microseconds"),
        "reportingController": "heddle",
        "reportingInstance": socket.gethostname()[:128],
    }
    return Post(EVENTS.path(namespace=subject.namespace or "default"), body)


class Events:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._queue: deque[tuple[Event, float]] = deque(maxlen=BACKLOG)
        self._filled = asyncio.Event()
        self._said = Recent[Event, float](16_384)

    def __len__(self) -> int:
        return len(self._queue)

    def emit(self, event: Event) -> None:
        now = time.time()
        if event.warning:
            if now - self._said.get(event, 0) < REPEAT_AFTER:
                return
            self._said.pop(event, None)
            self._said.fetch(event, lambda: now)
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
            try:
                await self._client.send(event_write(event, at))
            except ApiError as error:
                if error.undecided:
                    self._queue.append((event, at))
                    await asyncio.sleep(2)
                else:
                    log.debug("event dropped", reason=event.reason, error=str(error))
