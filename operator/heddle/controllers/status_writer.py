"""Writes the resources' status: only when it has changed, and never often."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Iterator

import structlog

from heddle.api.catalog import Declared
from heddle.api.kinds import Kind
from heddle.engine.engine import Engine
from heddle.engine.status import Statuses
from heddle.kube.client import Client
from heddle.model.effects import Patch
from heddle.model.errors import ApiError
from heddle.model.wire import Json

log = structlog.get_logger()

ROUND, LONGEST_ROUND = 0.25, 10.0
# After a round, rest this many times as long as it took, so that status costs a bounded share of the time.
REST = 20
FIGURES_PER_SECOND = 20  # statuses in which only figures have moved
_WRITERS = 8
StatusChange = tuple[Kind, str, Declared, Json]


class StatusWriter:
    """A changed condition is written at once. Statuses in which only quantities have moved take turns."""

    def __init__(
        self,
        client: Client,
        engine: Engine,
        covered: Callable[[], set[object]],
        turn: Callable[[], Awaitable[None]],
    ) -> None:
        self._turn = turn
        self._client, self._engine, self._covered = client, engine, covered

    async def run(self) -> None:
        shown: object = None  # the state that all statuses are known to show
        while True:
            rest = ROUND
            if shown != self._state() and self._engine.catch_up(now := time.time()):
                started = time.thread_time()
                shown = self._state()
                news, figures = list[StatusChange](), list[StatusChange]()
                for change in Statuses(self._engine, self._covered()).changes(now):
                    _, _, declared, status = change
                    (figures if declared.status.get("conditions") == status["conditions"] else news).append(change)
                rest += REST * (time.thread_time() - started)
                lucky = random.sample(figures, min(len(figures), round(FIGURES_PER_SECOND * max(rest, 1))))
                rest = max(rest, len(lucky) / FIGURES_PER_SECOND)
                left, until = iter(news + lucky), time.monotonic() + LONGEST_ROUND
                await asyncio.gather(*(self._write_until(left, until) for _ in range(_WRITERS)))
                if len(lucky) < len(figures) or next(left, None):  # what a round leaves is worked out anew
                    shown = None
            await asyncio.sleep(rest)

    def _state(self) -> object:
        return self._engine.revision, self._covered()

    async def _write_until(self, changes: Iterator[StatusChange], until: float) -> None:
        while time.monotonic() < until and (change := next(changes, None)):
            await self._turn()
            await self._write(*change)

    async def _write(self, kind: Kind, name: str, declared: Declared, status: Json) -> None:
        operations: list[Json] = [
            {"op": "test", "path": "/metadata/uid", "value": declared.uid},
            {"op": "add", "path": "/status", "value": status},
        ]
        try:
            await self._client.send(Patch(kind.resource.path(name, subresource="status"), operations, "json"))
        except ApiError as error:
            if error.status != 404:
                log.warning("cannot write a status", kind=kind.name, name=name, error=str(error))
            return  # the next list of the resources brings another try
        ready = status["conditions"][0]
        if ready["reason"] not in ("Applied", "Progressing") and status["conditions"] != declared.status.get(
            "conditions"
        ):
            log.warning("not ready", kind=kind.name, name=name, reason=ready["reason"], message=ready["message"])
        self._engine.catalog.by_kind[kind].set_status(name, declared.uid, status)
