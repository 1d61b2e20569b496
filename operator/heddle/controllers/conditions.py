"""Tells each waiting pod why it waits, in its PodScheduled condition and in an Event."""

import asyncio
import itertools
import re
import time
from collections.abc import Awaitable, Callable
from functools import lru_cache

import structlog

from heddle.framework import reasons
from heddle.framework.diagnosis import Diagnosis
from heddle.framework.reasons import PREEMPTING
from heddle.kube.client import ApiError, Client
from heddle.kube.events import Events
from heddle.model.effects import Patch
from heddle.model.events import Event, Subject
from heddle.model.pod import Pod
from heddle.model.resources import PODS
from heddle.model.wire import Json, timestamp
from heddle.scheduler.scheduler import Scheduler

log = structlog.get_logger()

ROUND = 0.2  # a pod that starts within a round is never written to
REWORDINGS_PER_ROUND = 4  # conditions whose reason stays; on a busy cluster their messages change all the time
REST = 30  # after looking for outdated conditions, rest this many times as long as it took
_WRITERS = 8


@lru_cache(maxsize=4096)
def _cause(message: str) -> str:
    return re.sub(r"\b\d+\b", "", message)


class Conditions:
    def __init__(
        self, client: Client, scheduler: Scheduler, events: Events, turn: Callable[[], Awaitable[None]]
    ) -> None:
        self._client, self._backlog, self._events, self._turn = client, scheduler.backlog, events, turn
        self._cluster = scheduler.cluster
        self._news: dict[str, None] = {}
        self._rewordings: dict[str, None] = {}

    async def run(self) -> None:
        collect_at = 0.0
        while True:
            if not self._news:
                await asyncio.sleep(ROUND)
            if (started := time.monotonic()) >= collect_at:
                self._collect()
                collect_at = started + REST * (time.monotonic() - started)
            for uid in list(itertools.islice(self._rewordings, REWORDINGS_PER_ROUND)):
                self._news[uid] = self._rewordings.pop(uid)
            if self._news:
                until = time.monotonic() + ROUND
                await asyncio.gather(*(self._write(until) for _ in range(_WRITERS)))

    def _collect(self) -> None:
        lots, self._backlog.unreported = self._backlog.unreported, {}
        for lot in lots:
            for uid in lot.tasks:
                if outdated := self._outdated(uid):
                    (self._news if _is_news(*outdated) else self._rewordings)[uid] = None

    def _outdated(self, uid: str) -> tuple[Pod, Diagnosis, str] | None:
        task = self._backlog.tasks.get(uid)
        diagnosis = task.shown if task else None
        if (
            not (task and diagnosis) or diagnosis.condition == reasons.GATED.condition
        ):  # the API server says that itself
            return None
        pod, hold = task.pod, self._cluster.allocations.get(uid)
        # Autoscalers take a nominated pod for placed, so only room that is on its way is named.
        node = self._cluster.nodes.names[hold.slot] if hold and diagnosis.condition == PREEMPTING else ""
        shown = pod.unscheduled and (pod.unscheduled.reason, pod.unscheduled.message, pod.nominated)
        return None if shown == (*diagnosis[:2], node) else (pod, diagnosis, node)

    async def _write(self, until: float) -> None:
        while self._news and time.monotonic() < until:
            uid, _ = self._news.popitem()  # the newest first: somebody is likely looking at it
            await self._turn()
            if not (outdated := self._outdated(uid)):
                continue
            pod, diagnosis, _ = outdated
            try:
                await self._client.send(_patch(*outdated))
            except ApiError as error:
                if error.status not in (404, 409):
                    log.warning("cannot write a pod's condition", pod=str(pod), error=str(error))
                self._rewordings[uid] = None
                continue
            if _is_news(*outdated) or (
                pod.unscheduled and _cause(pod.unscheduled.message) != _cause(diagnosis.message)
            ):
                self._events.emit(
                    Event(Subject.pod(pod), "FailedScheduling", "Scheduling", diagnosis.message, warning=True)
                )


def _is_news(pod: Pod, diagnosis: Diagnosis, node: str) -> bool:
    shown = pod.unscheduled
    return not shown or node != pod.nominated or shown.reason != diagnosis.condition


def _patch(pod: Pod, diagnosis: Diagnosis, node: str) -> Patch:
    condition: Json = {
        "type": "PodScheduled",
        "status": "False",
        "reason": diagnosis.condition,
        "message": diagnosis.message,
    }
    if not pod.unscheduled:
        condition["lastTransitionTime"] = timestamp(time.time())
    # With the version, a late patch cannot land on a pod that has been bound since.
    body = {
        "metadata": {"resourceVersion": pod.version},
        "status": {"conditions": [condition], "nominatedNodeName": node or None},
    }
    return Patch(PODS.path(pod.name, pod.namespace, "status"), body, "strategic-merge")
