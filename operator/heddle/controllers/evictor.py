"""Removes pods from nodes: by a plain delete under NoExecute, and otherwise through the Eviction API."""

import asyncio
import time
from collections.abc import Callable, Coroutine

import structlog

from heddle.controllers import metrics
from heddle.controllers.trigger import Trigger
from heddle.engine.engine import Engine
from heddle.kube.client import ApiError, Client
from heddle.kube.events import Events
from heddle.model.effects import Eviction, Patch, TaintEviction
from heddle.model.events import Event, Subject
from heddle.model.pod import Pod
from heddle.model.resources import PODS
from heddle.model.wire import timestamp

log = structlog.get_logger()

CONCURRENCY = 16
RETRY_AFTER = 3.0


class Evictor:
    def __init__(self, client: Client, engine: Engine, events: Events, stale: Callable[[], bool]) -> None:
        self._client, self._engine, self._events, self._stale = client, engine, events, stale
        self._slots = asyncio.Semaphore(CONCURRENCY)
        self.trigger = Trigger()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                await self._slots.acquire()
                while not (job := self._next()):
                    await self.trigger.wait(0.2 if self._stale() else self._engine.labeller.deadlines.due - time.time())
                group.create_task(job).add_done_callback(lambda _: self._slots.release())

    def _next(self) -> Coroutine[None, None, None] | None:
        deadlines, outbox, now = self._engine.labeller.deadlines, self._engine.cluster.disruptions.outbox, time.time()
        if not self._stale() and deadlines.due <= now:
            self._engine.advance(now)  # the taint may have just been withdrawn
            if eviction := deadlines.pop(now, RETRY_AFTER):
                return self._expel(eviction)
        return self._evict(outbox.popleft()) if outbox else None

    async def _evict(self, eviction: Eviction) -> None:
        refusal = ""
        for pod in eviction.pods:
            refusal = refusal or ("Heddle's view of the cluster is stale" if self._stale() else await self._ask(pod))
            if refusal:
                self._engine.eviction_refused(pod, refusal, time.time())
            else:
                self._tell(pod, eviction.reason, eviction.message)

    async def _ask(self, pod: Pod) -> str:
        """Returns why not, if the pod stays."""
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        try:
            await self._client.request("POST", PODS.path(pod.name, pod.namespace, "eviction"), body, tries=1)
        except ApiError as error:
            if error.status != 404:
                log.info("eviction refused", pod=str(pod), error=str(error))
                return str(error)
        return ""

    def _tell(self, pod: Pod, reason: str, message: str) -> None:
        metrics.EVICTIONS.labels(reason).inc()
        log.info("evicted", pod=str(pod), cause=message)
        self._events.emit(Event(Subject.pod(pod), reason, "Evicting", message, warning=True))

    async def _expel(self, eviction: TaintEviction) -> None:
        """A plain delete, as Kubernetes' own taint controller does it: NoExecute overrides disruption budgets."""
        pod = eviction.pod
        # A Job's podFailurePolicy reads this condition, to tell a disruption from a fault of the pod.
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "DeletionByTaintManager",
            "message": eviction.message,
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
        self._tell(pod, "TaintEviction", eviction.message)
