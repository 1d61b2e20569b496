"""Tells each waiting pod why it waits, in its PodScheduled condition."""

import itertools
import math
import re
from functools import lru_cache
from typing import NamedTuple

import structlog

from heddle.engine.routines.runner import Routine, Runner
from heddle.framework import reasons
from heddle.framework.diagnosis import Diagnosis
from heddle.framework.reasons import PREEMPTING
from heddle.model.effects import Lane, NotSentError, Patch, Request, Unscheduled
from heddle.model.errors import ApiError
from heddle.model.pod import Pod
from heddle.model.resources import PODS
from heddle.model.wire import Json, timestamp
from heddle.scheduler.scheduler import Scheduler

log = structlog.get_logger()

ROUND = 0.2  # a pod that starts within a round is never written to
REWORDINGS_PER_ROUND = 4  # conditions whose reason stays; on a busy cluster their messages change all the time
AT_ONCE = 8
_REST_PER_POD = 0.0001  # so that looking for outdated conditions takes a bounded share of the time


class _Update(NamedTuple):
    pod: Pod
    diagnosis: Diagnosis
    nominated: str

    @property
    def is_news(self) -> bool:
        shown = self.pod.unscheduled
        return not shown or self.nominated != self.pod.nominated or shown.reason != self.diagnosis.condition

    @property
    def has_another_cause(self) -> bool:
        shown = self.pod.unscheduled
        return self.is_news or not shown or _without_numbers(shown.message) != _without_numbers(self.diagnosis.message)


@lru_cache(maxsize=4096)
def _without_numbers(message: str) -> str:
    return re.sub(r"\b\d+\b", "", message)


class ConditionWriter:
    """Each round looks through the entries that have a new diagnosis. News is written first, and rewordings slowly."""

    def __init__(self, scheduler: Scheduler, runner: Runner) -> None:
        self._queue, self._cluster, self._runner = scheduler.queue, scheduler.cluster, runner
        self._news: dict[str, None] = {}  # by uid
        self._rewordings: dict[str, None] = {}
        self._round_at: float | None = None
        self._rest = 0.0

    @property
    def due(self) -> float:
        if self._can_write():
            return 0.0
        if self._round_at is not None:
            return self._round_at
        return 0.0 if self._queue.unreported or self._rewordings else math.inf

    def step(self, now: float) -> bool:
        if self._round_at is not None and self._round_at <= now:
            self._round()
        if self._round_at is None and (self._queue.unreported or self._rewordings):
            self._round_at = now + ROUND + self._rest
        while self._can_write():
            uid, _ = self._news.popitem()  # the newest first: somebody is likely looking at it
            if update := self._update(uid):
                self._runner.start(self._write(update))
        return False

    def _can_write(self) -> bool:
        return bool(self._news) and self._runner.outstanding[Lane.CONDITIONS] < AT_ONCE

    def _round(self) -> None:
        entries, self._queue.unreported = self._queue.unreported, {}
        uids = [uid for entry in entries for uid in entry.pods]
        for uid in uids:
            if update := self._update(uid):
                (self._news if update.is_news else self._rewordings)[uid] = None
        for uid in list(itertools.islice(self._rewordings, REWORDINGS_PER_ROUND)):
            self._news[uid] = self._rewordings.pop(uid)
        self._round_at, self._rest = None, _REST_PER_POD * len(uids)

    def _update(self, uid: str) -> _Update | None:
        """None if the pod shows what it should."""
        diagnosis = self._queue.diagnosis_of(uid)
        if not diagnosis or diagnosis.condition == reasons.GATED.condition:  # the API server says that itself
            return None
        pod, hold = self._queue.pods[uid].pod, self._cluster.allocations.get(uid)
        # Autoscalers take a nominated pod for placed, so only room that is on its way is named.
        node = self._cluster.nodes.names[hold.slot] if hold and diagnosis.condition == PREEMPTING else ""
        shown = pod.unscheduled and (pod.unscheduled.reason, pod.unscheduled.message, pod.nominated)
        return None if shown == (diagnosis.condition, diagnosis.message, node) else _Update(pod, diagnosis, node)

    def _write(self, update: _Update) -> Routine[None]:
        pod = update.pod
        try:
            yield Request(_patch(update, self._runner.now), Lane.CONDITIONS, lambda: pod.uid in self._queue.pods)
        except NotSentError:
            return
        except ApiError as error:
            if error.status not in (404, 409):
                log.warning("cannot write a pod's condition", pod=str(pod), error=str(error))
            self._rewordings[pod.uid] = None
            return
        if update.has_another_cause:
            self._runner.outbox.append(Unscheduled(pod, update.diagnosis.message))


def _patch(update: _Update, now: float) -> Patch:
    pod, diagnosis, node = update
    condition: Json = {
        "type": "PodScheduled",
        "status": "False",
        "reason": diagnosis.condition,
        "message": diagnosis.message,
    }
    if not pod.unscheduled:
        condition["lastTransitionTime"] = timestamp(now)
    # With the version, a late patch cannot land on a pod that has been bound since.
    body = {
        "metadata": {"resourceVersion": pod.version},
        "status": {"conditions": [condition], "nominatedNodeName": node or None},
    }
    return Patch(PODS.path(pod.name, pod.namespace, "status"), body, "strategic-merge")
