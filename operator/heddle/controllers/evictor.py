"""Removes pods from nodes."""

import asyncio
import time
from collections.abc import Callable

import structlog

from heddle.controllers.bell import Bell
from heddle.engine.engine import Engine
from heddle.kube.client import ApiError, Client
from heddle.kube.events import Event, Events, Subject
from heddle.model.effects import Expulsion, Patch
from heddle.model.resources import PODS
from heddle.model.wire import timestamp

log = structlog.get_logger()

CONCURRENCY = 16
RETRY_AFTER = 3.0


class Evictor:
    def __init__(self, client: Client, engine: Engine, events: Events, stale: Callable[[], bool]) -> None:
        self._client, self._engine, self._events, self._stale = client, engine, events, stale
        self._slots = asyncio.Semaphore(CONCURRENCY)
        self.bell = Bell()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                await self._slots.acquire()
                while not (expulsion := self._next()):
                    await self.bell.wait(0.2 if self._stale() else self._engine.labeller.deadlines.due - time.time())
                group.create_task(self._expel(expulsion)).add_done_callback(lambda _: self._slots.release())

    def _next(self) -> Expulsion | None:
        deadlines, now = self._engine.labeller.deadlines, time.time()
        if self._stale() or deadlines.due > now:
            return None
        self._engine.refresh(now)  # the taint may have just been withdrawn
        return deadlines.pop(now, RETRY_AFTER)

    async def _expel(self, expulsion: Expulsion) -> None:
        """A plain delete, as Kubernetes' own taint controller does it: NoExecute overrides disruption budgets."""
        pod = expulsion.pod
        # A Job's podFailurePolicy reads this condition, to tell a disruption from a fault of the pod.
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "DeletionByTaintManager",
            "message": expulsion.message,
            "lastTransitionTime": timestamp(time.time()),
        }
        status = {"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}
        try:
            await self._client.send(Patch(PODS.path(pod.name, pod.namespace, "status"), status, "strategic-merge"))
            await self._client.request(
                "DELETE", PODS.path(pod.name, pod.namespace), {"preconditions": {"uid": pod.uid}}
            )
        except ApiError as error:
            if error.status not in (404, 409, 422):  # those say that the pod is gone, or is another by the same name
                log.warning("cannot delete a pod", pod=str(pod), error=str(error))
            return
        log.info("evicted", pod=str(pod), cause=expulsion.message)
        self._events.emit(Event(Subject.pod(pod), "TaintEviction", "Evicting", expulsion.message, warning=True))
