"""Carries the engine's effects out, many at once, and reports each outcome."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

import structlog

from heddle.controllers import metrics
from heddle.controllers.extender_client import ExtenderClient
from heddle.kube.client import Client
from heddle.kube.events import Events
from heddle.model.effects import (
    AskExtenders,
    Bound,
    Delete,
    Evict,
    Evicted,
    ExtenderBinding,
    Get,
    Lane,
    News,
    NotSentError,
    Outcome,
    Request,
    Unscheduled,
)
from heddle.model.errors import ApiError
from heddle.model.events import Event, Subject

log = structlog.get_logger()

CONCURRENCY = {
    Lane.BINDINGS: 32,
    Lane.EVICTIONS: 16,
    Lane.TAINT_EVICTIONS: 16,
    Lane.NODES: 32,
    Lane.CONDITIONS: 8,
    Lane.EXTENDERS: 1,
}


class Executor:
    """It knows nothing of what a request is for, beyond its lane."""

    def __init__(
        self,
        client: Client,
        extenders: ExtenderClient,
        events: Events,
        report: Callable[[Outcome], None],
        is_stale: Callable[[], bool],
    ) -> None:
        self._client, self._extenders, self._events = client, extenders, events
        self._report, self._is_stale = report, is_stale
        self._slots = {lane: asyncio.Semaphore(limit) for lane, limit in CONCURRENCY.items()}
        self._tasks: set[asyncio.Task[None]] = set()
        self.bindings = 0  # under way
        self._no_bindings = asyncio.Event()

    def dispatch(self, effects: list[Request | News]) -> None:
        for effect in effects:
            if not isinstance(effect, Request):
                self._publish(effect)
                continue
            self.bindings += effect.lane is Lane.BINDINGS
            task = asyncio.create_task(self._execute(effect))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def turn(self) -> None:
        """For writes that can wait: returns when no binding is under way, or after a second."""
        if self.bindings:
            timer = asyncio.get_running_loop().call_later(1, self._no_bindings.set)
            self._no_bindings.clear()
            await self._no_bindings.wait()
            timer.cancel()

    async def drain(self, timeout: float) -> None:
        """Lets the requests under way end, so that the next leader finds them done."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout)
        for task in self._tasks:
            task.cancel()

    async def _execute(self, request: Request) -> None:
        try:
            if request.lane is Lane.CONDITIONS:
                await self.turn()
            async with self._slots[request.lane]:
                outcome = Outcome(request, await self._send(request))
        except Exception as error:
            outcome = Outcome(request, error=error)
        if request.lane is Lane.BINDINGS:
            self.bindings -= 1
            if not self.bindings:
                self._no_bindings.set()
        self._report(outcome)

    async def _send(self, request: Request) -> Any:
        if not request.wanted():
            raise NotSentError
        if request.lane in (Lane.EVICTIONS, Lane.TAINT_EVICTIONS) and self._is_stale():
            raise ApiError(503, "Heddle's view of the cluster is stale")
        match effect := request.effect:
            case Get():
                return await self._client.request("GET", effect.path)
            case Delete():
                return await self._client.request("DELETE", effect.path, effect.body)
            case Evict():
                return await self._client.request("POST", effect.path, effect.body, tries=1)
            case AskExtenders():
                return await self._extenders.ask(effect)
            case ExtenderBinding():
                return await self._extenders.bind(effect)
            case _:
                return await self._client.send(effect)

    def _publish(self, news: News) -> None:
        pod = news.pod
        match news:
            case Bound(_, node, assumed_at):
                metrics.BIND_SECONDS.observe((now := time.time()) - assumed_at)
                metrics.WAIT_SECONDS.observe(now - pod.created)
                log.debug("bound", pod=str(pod), node=node)
                self._events.emit(Event(Subject.pod(pod), "Scheduled", "Binding", f"Assigned {pod} to {node}"))
            case Evicted(_, reason, message):
                metrics.EVICTIONS.labels(reason).inc()
                log.info("evicted", pod=str(pod), cause=message)
                self._events.emit(Event(Subject.pod(pod), reason, "Evicting", message, warning=True))
            case Unscheduled(_, message):
                self._events.emit(Event(Subject.pod(pod), "FailedScheduling", "Scheduling", message, warning=True))
