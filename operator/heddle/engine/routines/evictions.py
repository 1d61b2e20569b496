"""Removes pods from nodes: through the Eviction API, but for NoExecute and an overridden budget."""

import math

import structlog

from heddle.engine.routines import job_tracking
from heddle.engine.routines.runner import All, Routine, Runner, Sleep
from heddle.model import names
from heddle.model.effects import Delete, Evict, Evicted, Lane, NotSentError, Patch, Request
from heddle.model.errors import ApiError
from heddle.model.pod import Pod
from heddle.model.resources import PODS
from heddle.model.wire import timestamp
from heddle.nodes.deadlines import Deadlines, TaintEviction
from heddle.scheduler.eviction import BUDGET_OVERRIDDEN, Eviction, Retracking, Withdrawal
from heddle.scheduler.scheduler import Scheduler

log = structlog.get_logger()

RETRY_AFTER = 3.0
TAINT_EVICTIONS_AT_ONCE = 16
_POD_IS_GONE = (404, 409, 422)  # answers to a write that names a uid; another pod may have its name


def _set_condition(pod: Pod, kind: str, status: str, reason: str, message: str, now: float) -> Patch:
    condition = {"type": kind, "status": status, "reason": reason, "message": message}
    body = {
        "metadata": {"uid": pod.uid},
        "status": {"conditions": [condition | {"lastTransitionTime": timestamp(now)}]},
    }
    return Patch(PODS.path(pod.name, pod.namespace, "status"), body, "strategic-merge")


class Evictor:
    """Sends what `Evictions` has decided on, and tells it of each refusal."""

    def __init__(self, scheduler: Scheduler, runner: Runner) -> None:
        self._scheduler, self._evictions, self._runner = scheduler, scheduler.evictions, runner

    @property
    def due(self) -> float:
        return 0.0 if self._evictions.outbox else math.inf

    def step(self, now: float) -> bool:
        while self._evictions.outbox:
            work = self._evictions.outbox.popleft()
            if isinstance(work, Withdrawal):
                for pod in work.pods:
                    self._runner.start(self._erase_record(pod))
            elif isinstance(work, Retracking):
                self._runner.start(self._retrack(work.pod))
            else:
                self._runner.start(self._evict(work))
        return True

    def _evict(self, eviction: Eviction) -> Routine[None]:
        """Each stage begins only if all of the one before has succeeded."""
        evicted: set[str] = set()
        # One pod goes first, so that a gang which may not be evicted at all stays whole. Drivers go last.
        first, *others = sorted(eviction.pods, key=lambda pod: pod.driver)
        stages = [
            [self._record(pod, eviction) for pod in eviction.pods if eviction.gang and not pod.eviction_intent],
            [self._evict_pod(first, eviction, evicted)],
            [self._evict_pod(pod, eviction, evicted) for pod in others if not pod.driver],
            [self._evict_pod(pod, eviction, evicted) for pod in others if pod.driver],
        ]
        for stage in stages:
            if errors := [error for error in (yield All(stage)) if error]:
                self._refused(eviction, [pod for pod in eviction.pods if pod.uid not in evicted], errors)
                return

    def _record(self, pod: Pod, eviction: Eviction) -> Routine[Exception | None]:
        record = _set_condition(pod, names.GANG_EVICTION, "True", eviction.reason, eviction.message, self._runner.now)
        return (yield from _send(record, fine=_POD_IS_GONE))

    def _erase_record(self, pod: Pod) -> Routine[None]:
        message = "Its gang cannot be evicted whole, and so stays."
        erasure = _set_condition(pod, names.GANG_EVICTION, "False", "Withdrawn", message, self._runner.now)
        while (yield from _send(erasure, fine=_POD_IS_GONE)) and not self._evictions.is_going(pod):
            yield Sleep(RETRY_AFTER)

    def _retrack(self, pod: Pod) -> Routine[None]:
        while not self._evictions.is_going(pod):
            try:
                return (yield from job_tracking.retrack(pod, lambda: not self._evictions.is_going(pod)))
            except (ApiError, NotSentError):
                yield Sleep(RETRY_AFTER)
        return None

    def _evict_pod(self, pod: Pod, eviction: Eviction, evicted: set[str]) -> Routine[Exception | None]:
        try:
            yield from job_tracking.untrack(pod)
        except ApiError as error:
            if error.undecided or error.status in (409, 429):
                return error
            # An admission policy may forbid the patch for good, and must not make the pod immune.
            log.warning("cannot keep an eviction from counting against its Job", pod=str(pod), error=str(error))
        for effect in _removal(pod, eviction, self._runner.now):
            if failure := (yield from _send(effect, fine=(404,))):
                return failure
        evicted.add(pod.uid)
        self._runner.outbox.append(Evicted(pod, eviction.reason, eviction.message))
        return None

    def _refused(self, eviction: Eviction, staying: list[Pod], errors: list[Exception]) -> None:
        log.info("eviction refused", pod=str(staying[0]), error=str(errors[0]))
        denied = all(isinstance(error, ApiError) and not (error.undecided or error.status == 409) for error in errors)
        self._evictions.refused(eviction, staying, str(errors[0]), self._runner.now, denied=denied)
        allocations = self._scheduler.cluster.allocations
        for pod in staying:
            if pod.uid in allocations:
                self._scheduler.hints.activate_holders(allocations[pod.uid].slot)


def _removal(pod: Pod, eviction: Eviction, now: float) -> list[Patch | Evict | Delete]:
    options = {"preconditions": {"uid": pod.uid}}
    if eviction.reason == BUDGET_OVERRIDDEN:
        condition = _set_condition(pod, "DisruptionTarget", "True", "PreemptionByScheduler", eviction.message, now)
        return [condition, Delete(PODS.path(pod.name, pod.namespace), options)]
    metadata = {"name": pod.name, "namespace": pod.namespace}
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options}
    return [Evict(PODS.path(pod.name, pod.namespace, "eviction"), body)]


def _send(effect: Patch | Evict | Delete, fine: tuple[int, ...]) -> Routine[Exception | None]:
    """Returns what went wrong, unless that is one of the `fine` statuses."""
    try:
        yield Request(effect, Lane.EVICTIONS)
    except Exception as error:
        return None if isinstance(error, ApiError) and error.status in fine else error
    return None


class TaintEvictor:
    """A plain delete, as Kubernetes' own taint controller does it: NoExecute overrides disruption budgets."""

    def __init__(self, deadlines: Deadlines, runner: Runner) -> None:
        self._deadlines, self._runner = deadlines, runner

    @property
    def due(self) -> float:
        has_room = self._runner.outstanding[Lane.TAINT_EVICTIONS] < TAINT_EVICTIONS_AT_ONCE
        return self._deadlines.due if has_room else math.inf

    def step(self, now: float) -> bool:
        while self.due <= now and (eviction := self._deadlines.pop(now, RETRY_AFTER)):
            self._runner.start(self._delete(eviction))
        return False

    def _delete(self, eviction: TaintEviction) -> Routine[None]:
        pod, now = eviction.pod, self._runner.now
        # A Job's podFailurePolicy reads this condition, to tell a disruption from a fault of the pod.
        condition = _set_condition(pod, "DisruptionTarget", "True", "DeletionByTaintManager", eviction.message, now)
        deletion = Delete(PODS.path(pod.name, pod.namespace), {"preconditions": {"uid": pod.uid}})
        try:
            yield Request(condition, Lane.TAINT_EVICTIONS)
            yield Request(deletion, Lane.TAINT_EVICTIONS)
        except ApiError as error:
            if error.status not in _POD_IS_GONE:
                log.warning("cannot delete a pod", pod=str(pod), error=str(error))
            return
        self._runner.outbox.append(Evicted(pod, "TaintEviction", eviction.message))
