"""Steps the scheduler, and starts the routines that its decisions call for."""

import math

import structlog

from heddle.engine.routines.binding import Binder
from heddle.engine.routines.runner import Routine, Runner
from heddle.model.effects import AskExtenders, ExtenderResult, Lane, Request
from heddle.model.faults import Faults
from heddle.scheduler.queue.entries import Entry
from heddle.scheduler.scheduler import Scheduler

log = structlog.get_logger()

# Deciding far ahead of binding would only keep a more urgent pod waiting.
MAX_UNANSWERED = 256
RESUME_AT = 128  # decisions made in a row cost less than one between every two replies


class Scheduling:
    """Entries are put to the extenders one at a time, as in kube-scheduler. Pods that need none pass by."""

    def __init__(self, scheduler: Scheduler, runner: Runner, faults: Faults) -> None:
        self._scheduler, self._runner, self._binder = scheduler, runner, Binder(scheduler, runner, faults)
        self._for_extenders: dict[Entry, None] = {}
        self._asking = False
        self._answered: Entry | None = None
        self._paused = False

    @property
    def due(self) -> float:
        if self._paused and self._runner.outstanding[Lane.BINDINGS] > RESUME_AT:
            return math.inf
        if self._answered or (self._for_extenders and not self._asking):
            return 0.0
        return self._scheduler.due

    def step(self, now: float) -> bool:
        scheduler = self._scheduler
        answered, self._answered = self._answered, None
        try:
            work = scheduler.attempt(answered, now) if answered and self._is_ready(answered) else scheduler.step(now)
        except Exception:
            scheduler.queue.activate_all()  # the entry in hand would otherwise never be tried again
            raise
        for group in work.to_bind:
            self._runner.start(self._binder.bind(group))
        for effect in work.effects:
            self._runner.start(self._binder.carry_out([effect]))
        if work.for_extenders:
            self._for_extenders[work.for_extenders] = None
        if self._for_extenders and not self._asking:
            entry = next(iter(self._for_extenders))
            del self._for_extenders[entry]
            self._runner.start(self._ask_extenders(entry))
        self._paused = self._runner.outstanding[Lane.BINDINGS] >= MAX_UNANSWERED
        return True

    def _is_ready(self, entry: Entry) -> bool:
        """A group that has gained a pod meanwhile is back in line already."""
        needs_extenders = self._scheduler.needs_extenders
        return bool(entry.pods) and all(each.extender_result or not needs_extenders(each.pod) for each in entry.to_try)

    def _ask_extenders(self, entry: Entry) -> Routine[None]:
        scheduler, self._asking = self._scheduler, True
        try:
            for queued in [each for each in entry.pods.values() if scheduler.needs_extenders(each.pod)]:
                nodes, victims = scheduler.survey(queued, self._runner.now)
                residents = {node: list(scheduler.cluster.pods_on(node)) for node in victims}
                try:
                    result = yield Request(AskExtenders(queued.pod, nodes, victims, residents), Lane.EXTENDERS)
                except Exception as error:  # besides failing to answer, an extender can answer with JSON of any shape
                    log.warning("extender failed", pod=str(queued.pod), error=str(error))
                    result = ExtenderResult(frozenset(), failure=f"An extender failed: {error}")
                queued.extender_result = result
        finally:
            self._asking, self._answered = False, entry
