"""Carries placements out, many at once, while the scheduler goes on deciding."""

import asyncio
import time
from collections.abc import Iterable

import structlog

from heddle.controllers import metrics
from heddle.controllers.extender_client import ExtenderClient
from heddle.controllers.trigger import Trigger
from heddle.framework import reasons
from heddle.framework.permit import RejectedError
from heddle.framework.reasons import Reason
from heddle.kube.client import ApiError, Client
from heddle.kube.events import Events
from heddle.model import names
from heddle.model.decision import encode_decision
from heddle.model.effects import Binding, Effect, ExtenderBinding, Patch, Until
from heddle.model.events import Event, Subject
from heddle.model.pod import decode_pod
from heddle.model.resources import PODS
from heddle.scheduler.placement import Placement
from heddle.scheduler.scheduler import Scheduler

log = structlog.get_logger()

CONCURRENCY = 32
# Deciding far ahead of binding would only keep a more urgent pod waiting.
MAX_UNSENT = 256
_POLL = 0.1
_BIND_TRIES = 3


class _AbandonedError(Exception):
    """The pod is gone, or someone else has bound it."""


def _reason(placement: Placement, error: Exception) -> Reason:
    if isinstance(error, RejectedError):
        return error.reason
    cause = "the pod went away" if isinstance(error, _AbandonedError) else error
    return reasons.FAILED.of(f"Binding {placement.task.pod.name} to node {placement.node} failed: {cause}")


class Binder:
    def __init__(
        self, client: Client, scheduler: Scheduler, events: Events, decide: Trigger, consultant: ExtenderClient
    ) -> None:
        self._client, self._scheduler, self._events, self._decide = client, scheduler, events, decide
        self._consultant = consultant
        self._slots = asyncio.Semaphore(CONCURRENCY)
        self._requests = 0
        self._idle = asyncio.Event()
        self._idle.set()
        self._jobs: set[asyncio.Task[None]] = set()

    @property
    def has_room(self) -> bool:
        return self._requests + len(self._scheduler.outbox) < MAX_UNSENT

    async def turn(self) -> None:
        """For writes that can wait: returns when no binding is under way, or after a second."""
        if self._requests:
            timer = asyncio.get_running_loop().call_later(1, self._idle.set)
            self._idle.clear()
            await self._idle.wait()
            timer.cancel()

    def dispatch(self) -> None:
        units, self._scheduler.outbox = self._scheduler.outbox, []
        errands, self._scheduler.placer.errands = self._scheduler.placer.errands, []
        for work in (*map(self._carry_out, units), *(self._run_errands([errand]) for errand in errands)):
            job = asyncio.create_task(work)
            self._jobs.add(job)
            job.add_done_callback(self._jobs.discard)

    async def drain(self, timeout: float) -> None:
        """Let the bindings under way end, so that the next leader finds them done."""
        if self._jobs:
            await asyncio.wait(self._jobs, timeout=timeout)
        for job in self._jobs:
            job.cancel()

    async def _carry_out(self, unit: list[Placement]) -> None:
        if len(unit) == 1:
            if await self._prepared(unit[0], unit):
                await self._complete(unit[0])
        # No pod of a gang is bound until every one of them is ready to be.
        elif all(await asyncio.gather(*(self._prepared(each, unit) for each in unit))):
            if all(map(self._scheduler.current, unit)):
                await asyncio.gather(*map(self._complete, unit))
            else:
                self._give_up(unit, reasons.FAILED.of("A pod of its gang went away."))

    async def _prepared(self, placement: Placement, unit: list[Placement]) -> bool:
        waiting = self._scheduler.placer.waiting
        try:
            if held := waiting.get(placement.task.pod.uid):
                await self._perform(placement, held.waits())
                waiting.pop(placement.task.pod.uid, None)
            await self._perform(placement, placement.task.profile.run_pre_bind(placement.cycle, placement.node))
        except Exception as error:
            self._give_up(unit, _reason(placement, error))
            return False
        return True

    async def _complete(self, placement: Placement) -> None:
        pod = placement.task.pod
        try:
            await self._bind(placement)
        except _AbandonedError:
            return
        except Exception as error:
            self._give_up([placement], _reason(placement, error))
            return
        metrics.BIND_SECONDS.observe((now := time.time()) - placement.cycle.now)
        metrics.WAIT_SECONDS.observe(now - pod.created)
        log.debug("bound", pod=str(pod), node=placement.node)
        self._events.emit(Event(Subject.pod(pod), "Scheduled", "Binding", f"Assigned {pod} to {placement.node}"))
        await self._run_errands(placement.task.profile.run_post_bind(placement.cycle, placement.node))

    def _give_up(self, unit: list[Placement], reason: Reason) -> None:
        for placement in filter(self._scheduler.current, unit):
            log.warning("binding failed", pod=str(placement.task.pod), error=reason.text)
            self._scheduler.failed(placement, reason, time.time())
        self._decide.fire()

    async def _run_errands(self, effects: Iterable[Effect]) -> None:
        """Effects that no binding depends on."""
        try:
            await self._perform(None, effects)
        except Exception as error:
            log.warning("a plugin's effect failed", error=str(error))

    async def _perform(self, placement: Placement | None, effects: Iterable[Effect]) -> None:
        for effect in effects:
            if isinstance(effect, Until):
                await self._await(placement, effect)
                continue
            self._requests += 1
            try:
                async with self._slots:
                    self._check(placement)
                    await (
                        self._consultant.bind(effect)
                        if isinstance(effect, ExtenderBinding)
                        else self._client.send(effect)
                    )
            finally:
                self._requests -= 1
                if self._requests == MAX_UNSENT // 2:
                    self._decide.fire()
                elif not self._requests:
                    self._idle.set()

    async def _await(self, placement: Placement | None, effect: Until) -> None:
        deadline = (placement.cycle.now if placement else time.time()) + effect.timeout
        while not effect.check():
            self._check(placement)
            if time.time() > deadline:
                raise TimeoutError(f"waited {effect.timeout:.0f} s for {effect.what}")
            await asyncio.sleep(_POLL)

    def _check(self, placement: Placement | None) -> None:
        if placement and not self._scheduler.current(placement):
            raise _AbandonedError

    async def _bind(self, placement: Placement) -> None:
        """Raises only when the pod is known not to be bound: until then it stays charged to its node."""
        for attempt in range(1, _BIND_TRIES + 1):
            placement.cycle.pod = pod = placement.task.pod
            effect = placement.task.profile.run_bind(placement.cycle, placement.node)
            if effect is None:
                raise LookupError("no plugin would bind it")
            if not isinstance(effect, Binding) and attempt == 1:
                decision = {names.DECISION: encode_decision(placement.cycle.decision)}
                await self._perform(
                    placement,
                    [
                        Patch(
                            PODS.path(pod.name, pod.namespace), {"metadata": {"uid": pod.uid, "annotations": decision}}
                        )
                    ],
                )
            try:
                return await self._perform(placement, [effect])
            except ApiError as error:
                if not (error.undecided or error.status in (404, 409)):
                    raise
                if await self._landed(placement):
                    return None
                # A request without an answer may yet arrive. Sending it again keeps the outcome the same.
                outdated = isinstance(effect, Binding) and placement.task.pod.version != pod.version
                if not (error.undecided or outdated) or attempt == _BIND_TRIES:
                    raise
                await asyncio.sleep(_POLL * 2**attempt if error.undecided else 0)
        return None

    async def _landed(self, placement: Placement) -> bool:
        """If not, the task gets the pod as it is now."""
        pod = placement.task.pod
        while True:
            try:
                found = decode_pod(await self._client.request("GET", PODS.path(pod.name, pod.namespace)))
                break
            except ApiError as error:
                self._check(placement)
                if error.status == 404:
                    raise _AbandonedError from error
                await asyncio.sleep(1)
        if found.uid != pod.uid or found.node not in ("", placement.node):
            raise _AbandonedError  # the watch will say so
        if not found.node:
            placement.task.pod = found
        return bool(found.node)
