"""Takes waiting pods in order and places them.

    submit -> backlog -> step -> in flight -> forget   (the watch shows it bound, or gone)
                 ^                   |
                 +----- failed ------+

A pod in flight is charged to its node, with no expiry: only the watch or a failure settles it.
"""

import math
import random
from collections.abc import Mapping

import structlog

from heddle.cluster.state import Cluster
from heddle.framework import reasons
from heddle.framework.profile import PluginError, Profile
from heddle.framework.reasons import Change, Reason
from heddle.framework.verdict import Verdict, refusal
from heddle.model.pod import Pod
from heddle.policy.settings import Resolver
from heddle.scheduler.backlog import Backlog, Lot, Task
from heddle.scheduler.batch import place_batch
from heddle.scheduler.placement import Placement, Placer

log = structlog.get_logger()

GATHER_QUIET, GATHER_AT_MOST = 0.5, 10.0


class Scheduler:
    def __init__(self, cluster: Cluster, profiles: Mapping[str, Profile], rng: random.Random) -> None:
        self.cluster, self.profiles = cluster, profiles
        self.resolver = Resolver(cluster.catalog, cluster.namespaces, cluster.config)
        self.placer = Placer(cluster, rng)
        self.backlog = Backlog()
        self.in_flight = self.placer.reserved
        self.outbox: list[list[Placement]] = []  # each list is bound together
        self.to_consult: dict[Lot, None] = {}  # out of the backlog's order until the extenders have answered
        self._freed: set[int] = set()

    @property
    def due(self) -> float:
        return 0.0 if self._freed else self.backlog.due

    def submit(self, pod: Pod) -> None:
        """A pod of one of the profiles waits, or has changed while it waits."""
        if placement := self.in_flight.get(pod.uid):
            placement.task.pod = pod
            return
        task, known = self.task(pod), self.backlog.tasks.get(pod.uid)
        if known and known.likeness == task.likeness:
            known.pod = pod
            return
        self.backlog.remove(pod.uid)
        try:
            task.rank = task.profile.rank(pod)
        except PluginError as error:
            log.exception("plugin failed", pod=str(pod))
            self.backlog.park(self.backlog.add(task, pod.uid), refusal(reasons.FAILED.of(str(error))), math.inf)
        else:
            self.backlog.add(task, task.unit or task.likeness)

    def forget(self, uid: str) -> None:
        """The pod no longer waits. Its allocation is the caller's to settle."""
        self.backlog.remove(uid)
        self.placer.forget(uid)

    def withdraw(self, uid: str) -> None:
        """The pod is going away unbound."""
        if placement := self.in_flight.get(uid):
            self._release(placement)
        self.backlog.remove(uid)

    def reload(self) -> None:
        """A resource or a namespace has changed, so any waiting pod's settings or verdict may have."""
        for task in list(self.backlog.tasks.values()):
            self.submit(task.pod)
        for lot in [lot for lot in self.backlog.parked() if lot.first.rank]:  # without one it cannot be ordered
            self.backlog.wake(lot)

    def freed(self, slot: int) -> None:
        self._freed.add(slot)
        self.backlog.notice(Change.POD_LEFT)

    def step(self, now: float) -> bool:
        """Try the next pod. Returns whether there was one."""
        if self._freed:
            slots, self._freed, fits = self._freed, set(), self.cluster.resources.fits
            self.backlog.wake_where(Change.ROOM, lambda task: any(fits(task.pod.requests, slot) for slot in slots))
        lot = self.backlog.next(now)
        if lot is None:
            return False
        if lot.first.unit and self._gathering(lot, now):
            self.backlog.defer(lot, now + GATHER_QUIET)
        elif any(task.alone and self._needs_advice(task.pod) for task in _members(lot)):
            self.to_consult[lot] = None
        else:
            self._attempt(lot, now)
        return True

    def next_to_consult(self) -> Lot | None:
        """The caller gives each of the lot's tasks its advice, and then calls `consulted`."""
        lot = next(iter(self.to_consult), None)
        if lot:
            del self.to_consult[lot]
        return lot

    def candidates(self, task: Task, now: float) -> list[str]:
        """The nodes that pass the plugins, for the extenders to choose from."""
        task.advice = None
        try:
            feasible = self.placer.feasible(task, self.placer.begin(task, now))
        except PluginError:
            return []  # the attempt that follows reports it
        return (
            [] if isinstance(feasible, Verdict) else [self.cluster.nodes.names[slot] for slot in feasible.nonzero()[0]]
        )

    def consulted(self, lot: Lot, now: float) -> None:
        # A unit that gained a pod meanwhile is back in the backlog already.
        if lot.tasks and all(task.advice or not self._needs_advice(task.pod) for task in _members(lot)):
            self._attempt(lot, now)

    def current(self, placement: Placement) -> bool:
        """Whether the pod still waits to be bound by this placement."""
        return self.in_flight.get(placement.task.pod.uid) is placement

    def failed(self, placement: Placement, reason: Reason, now: float) -> None:
        """The pod is known not to be bound."""
        if self.current(placement):
            self._release(placement)
            self._back_off(placement.task, reason, now)

    def task(self, pod: Pod) -> Task:
        settings = self.resolver.resolve(pod)
        profile = self.profiles.get(settings.profile) or self.profiles[pod.spec.scheduler_name]
        return Task(pod, settings, profile, alone=profile.opaque or self._needs_advice(pod))

    def _needs_advice(self, pod: Pod) -> bool:
        return any(extender.wants(pod.requests) for extender in self.cluster.config.extenders)

    @staticmethod
    def _gathering(lot: Lot, now: float) -> bool:
        """A controller creates its pods one after another, so a unit waits for a pause."""
        since, grown = lot.gathering_since or now, lot.grown
        lot.grown, lot.gathering_since = False, since if grown and now < since + GATHER_AT_MOST else None
        return lot.gathering_since is not None

    def _attempt(self, lot: Lot, now: float) -> None:
        tasks = _members(lot)
        try:
            placements, verdict = (
                place_batch(self.placer, tasks, now) if tasks[0].unit else self._place_one(tasks[0], now)
            )
            placements, verdict = self._permitted(placements, verdict)
        except PluginError as error:
            log.exception("plugin failed", pod=str(tasks[0].pod))
            for placement in [self.in_flight[task.pod.uid] for task in tasks if task.pod.uid in self.in_flight]:
                self.placer.retract(placement)
            for task in tasks:
                self._back_off(task, reasons.FAILED.of(str(error)), now)
            return
        for placement in placements:
            self.backlog.remove(placement.task.pod.uid)
            self.outbox.append([placement])
            self.backlog.notice(Change.POD_CAME)
        if verdict:
            self.backlog.park(lot, verdict, now)

    def _place_one(self, task: Task, now: float) -> tuple[list[Placement], Verdict | None]:
        outcome = self.placer.place(task, now)
        return ([], outcome) if isinstance(outcome, Verdict) else ([outcome], None)

    def _permitted(
        self, placements: list[Placement], verdict: Verdict | None
    ) -> tuple[list[Placement], Verdict | None]:
        allowed = []
        for placement in placements:
            if refused := self.placer.permit(placement):
                self.placer.retract(placement)
                placement.task.verdict, verdict = refused if placement.task.unit else None, verdict or refused
            else:
                allowed.append(placement)
        return allowed, verdict

    def _release(self, placement: Placement) -> None:
        self.placer.retract(placement)
        self.cluster.tidy(placement.allocation.slot)
        self.freed(placement.allocation.slot)

    def _back_off(self, failed: Task, reason: Reason, now: float) -> None:
        """A fault says nothing about similar pods, so this one waits alone."""
        config, task = self.cluster.config, self.task(failed.pod)
        task.rank, task.failures = failed.rank, failed.failures + 1
        delay = min(config.pod_initial_backoff_seconds * 2 ** min(failed.failures, 16), config.pod_max_backoff_seconds)
        self.backlog.remove(task.pod.uid)
        self.backlog.park(
            self.backlog.add(task, task.unit or task.pod.uid), refusal(reason._replace(retry_after=delay)), now
        )


def _members(lot: Lot) -> list[Task]:
    """The pods that one attempt is about."""
    return list(lot.tasks.values()) if lot.first.unit else [lot.first]
