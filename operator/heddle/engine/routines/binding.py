"""Takes assumed pods through Permit's wait, PreBind, Bind and PostBind, while the scheduler goes on deciding."""

import contextlib
from collections.abc import Iterable

import structlog
from msgspec.structs import replace

from heddle.engine.device_counts import with_device_requests
from heddle.engine.routines.runner import All, Routine, Runner, Sleep
from heddle.framework import reasons
from heddle.framework.permit import RejectedError
from heddle.framework.profile import stage_of
from heddle.framework.reasons import Reason
from heddle.model import names
from heddle.model.decision import encode_decision
from heddle.model.effects import Binding, Bound, Effect, Get, Lane, NotSentError, Patch, Post, Request, Until
from heddle.model.errors import ApiError
from heddle.model.faults import Faults
from heddle.model.pod import decode_pod
from heddle.model.resources import PODS
from heddle.plugins.binder import binding_of
from heddle.scheduler.cycle import AssumedPod
from heddle.scheduler.scheduler import Scheduler

log = structlog.get_logger()

_POLL = 0.1
_BIND_TRIES = 3
_REFUSALS = (400, 403, 422)  # as admission gives them
_LONGEST_PAUSE = 60.0


class _AbandonedError(NotSentError):
    """The pod is gone, or someone else has bound it."""


class _GaveUpError(Exception):
    """What the binding waited for will not come."""


class Binder:
    """A pod is given up only when it is known not to be bound: until then it stays charged to its node."""

    def __init__(self, scheduler: Scheduler, runner: Runner, faults: Faults) -> None:
        self._scheduler, self._runner, self._faults = scheduler, runner, faults

    def bind(self, group: list[AssumedPod]) -> Routine[None]:
        """No pod of the group is bound until every one of them is ready to be."""
        if len(group) == 1:
            if (yield from self._prepare(group[0], group)):
                yield from self._complete(group[0])
        elif all((yield All([self._prepare(each, group) for each in group]))):
            if all(map(self._scheduler.is_current, group)):
                yield All([self._complete(each) for each in group])
            else:
                self._give_up(group, reasons.FAILED.of("A pod of its gang went away."))

    def carry_out(self, effects: Iterable[Effect]) -> Routine[None]:
        """Effects that no binding depends on."""
        try:
            yield from self._perform(None, effects)
        except Exception as error:
            log.warning("a plugin's effect failed", error=str(error))

    def _prepare(self, assumed: AssumedPod, group: list[AssumedPod]) -> Routine[bool]:
        waiting, uid = self._scheduler.waiting, assumed.queued.pod.uid
        try:
            if uid in waiting:
                yield from self._perform(assumed, waiting[uid].waits())
                waiting.pop(uid, None)
            yield from self._perform(assumed, assumed.queued.profile.run_pre_bind(assumed.cycle, assumed.node))
        except Exception as error:
            self._give_up(group, self._reason(assumed, error))
            return False
        return True

    def _complete(self, assumed: AssumedPod) -> Routine[None]:
        try:
            yield from self._bind(assumed)
        except NotSentError:
            return  # the watch settles it
        except Exception as error:
            is_refusal = (
                isinstance(error, ApiError) and error.status in _REFUSALS and self._scheduler.is_current(assumed)
            )
            if is_refusal and not assumed.queued.backoff.refusal:
                assumed.queued.backoff.refusal = str(error)
                self._runner.start(self._await_permission(assumed))
            self._give_up([assumed], self._reason(assumed, error))
            return
        self._runner.outbox.append(Bound(assumed.queued.pod, assumed.node, assumed.cycle.now))
        if assumed.queued.profile.post_bind:
            yield from self.carry_out(assumed.queued.profile.run_post_bind(assumed.cycle, assumed.node))

    def _await_permission(self, assumed: AssumedPod) -> Routine[None]:
        """Evicting for a pod that cannot be bound is in vain, so dry runs ask until the API server agrees."""
        scheduler, pod, pause = self._scheduler, assumed.queued.pod, 1.0
        binding = binding_of(replace(pod, version=""), assumed.node, assumed.cycle.decision)
        dry_run = Post(f"{binding.path}?dryRun=All", binding.body)
        while True:
            yield Sleep(pause := min(2 * pause, _LONGEST_PAUSE))
            if pod.uid not in scheduler.queue.pods and pod.uid not in scheduler.assumed:
                return
            with contextlib.suppress(ApiError):
                yield Request(dry_run, Lane.CONDITIONS)
                assumed.queued.backoff.refusal = ""
                scheduler.queue.activate_pod(pod.uid)
                return

    def _reason(self, assumed: AssumedPod, error: Exception) -> Reason:
        pod, cause = assumed.queued.pod, str(error)
        if isinstance(error, RejectedError):
            return error.reason
        if isinstance(error, NotSentError) or not self._scheduler.is_current(assumed):
            cause = "the pod went away"
        elif not isinstance(error, ApiError | _GaveUpError):
            cause = self._faults.record(stage_of(error), f"pod {pod}", error)
        return reasons.FAILED.of(f"Binding {pod.name} to node {assumed.node} failed: {cause}")

    def _give_up(self, group: list[AssumedPod], reason: Reason) -> None:
        for assumed in filter(self._scheduler.is_current, group):
            log.warning("binding failed", pod=str(assumed.queued.pod), error=reason.text)
            self._scheduler.failed(assumed, reason, self._runner.now)

    def _perform(self, assumed: AssumedPod | None, effects: Iterable[Effect]) -> Routine[None]:
        def wanted() -> bool:
            return assumed is None or self._scheduler.is_current(assumed)

        for effect in effects:
            if not isinstance(effect, Until):
                yield Request(effect, Lane.BINDINGS, wanted)
                continue
            deadline = (assumed.cycle.now if assumed else self._runner.now) + effect.timeout
            while not _has_come(effect):
                if not wanted():
                    raise _AbandonedError
                if self._runner.now > deadline:
                    raise _GaveUpError(f"waited {effect.timeout:.0f} s for {effect.what}")
                yield Sleep(_POLL)

    def _bind(self, assumed: AssumedPod) -> Routine[None]:
        for tries in range(1, _BIND_TRIES + 1):
            pod = assumed.cycle.pod = assumed.queued.pod  # the binding names its newest version
            effect = assumed.queued.profile.run_bind(assumed.cycle, assumed.node)
            if effect is None:
                raise _GaveUpError("no plugin would bind it")
            if tries == 1 and not isinstance(effect, Binding):
                metadata = {"uid": pod.uid, "annotations": {names.DECISION: encode_decision(assumed.cycle.decision)}}
                yield from self._perform(assumed, [Patch(PODS.path(pod.name, pod.namespace), {"metadata": metadata})])
            try:
                return (yield from self._perform(assumed, [effect]))
            except ApiError as error:
                if not (error.undecided or error.status in (404, 409)):
                    raise
                if (yield from self._has_landed(assumed)):
                    return None
                # A request without an answer may yet arrive. Sending it again keeps the outcome the same.
                outdated = isinstance(effect, Binding) and assumed.queued.pod.version != pod.version
                if not (error.undecided or outdated) or tries == _BIND_TRIES:
                    raise
                if error.undecided:
                    yield Sleep(_POLL * 2**tries)
        return None

    def _has_landed(self, assumed: AssumedPod) -> Routine[bool]:
        """If not, the assumed pod becomes the version that was read."""
        pod = assumed.queued.pod
        while True:
            try:
                found = decode_pod((yield Request(Get(PODS.path(pod.name, pod.namespace)), Lane.BINDINGS)))
                break
            except ApiError as error:
                if error.status == 404 or not self._scheduler.is_current(assumed):
                    raise _AbandonedError from error
            yield Sleep(1)
        if found.uid != pod.uid or found.node not in ("", assumed.node):
            raise _AbandonedError
        if not found.node:
            assumed.queued.pod = with_device_requests(self._scheduler.cluster, found)
        return bool(found.node)


def _has_come(awaited: Until) -> bool:
    try:
        return awaited.check()
    except RejectedError:
        raise
    except Exception as error:
        raise _GaveUpError(error) from error
