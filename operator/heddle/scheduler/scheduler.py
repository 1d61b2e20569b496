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

from heddle.cluster.allocation import State
from heddle.cluster.state import Cluster
from heddle.framework import reasons
from heddle.framework.profile import PluginError, Profile
from heddle.framework.reasons import Change, Reason
from heddle.framework.verdict import Verdict, refusal
from heddle.model.pod import Pod
from heddle.policy.settings import Resolver
from heddle.scheduler.backlog import Backlog, Lot, Task
from heddle.scheduler.placement import Placement, Placer

log = structlog.get_logger()


class Scheduler:
    def __init__(self, cluster: Cluster, profiles: Mapping[str, Profile], rng: random.Random) -> None:
        self.cluster, self.profiles = cluster, profiles
        self.resolver = Resolver(cluster.catalog, cluster.namespaces, cluster.config)
        self.placer = Placer(cluster, rng)
        self.backlog = Backlog()
        self.in_flight: dict[str, Placement] = {}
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
            self.backlog.add(task, task.likeness)

    def forget(self, uid: str) -> None:
        """The pod no longer waits. Its allocation is the caller's to settle."""
        self.backlog.remove(uid)
        self.in_flight.pop(uid, None)
        self.placer.waiting.pop(uid, None)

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
        if self._needs_advice(lot.first.pod):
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
        if lot.tasks and lot.first.advice:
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

    def _attempt(self, lot: Lot, now: float) -> None:
        task = lot.first
        try:
            outcome = self.placer.place(task, now)
        except PluginError as error:
            log.exception("plugin failed", pod=str(task.pod))
            self._back_off(task, reasons.FAILED.of(str(error)), now)
            return
        if isinstance(outcome, Verdict):
            self.backlog.park(lot, outcome, now)
        else:
            self.backlog.remove(task.pod.uid)
            self.in_flight[task.pod.uid] = outcome
            self.outbox.append([outcome])
            self.backlog.notice(Change.POD_CAME)

    def _release(self, placement: Placement) -> None:
        self.forget(placement.task.pod.uid)
        for error in placement.task.profile.give_up(placement.cycle, placement.node):
            log.error("plugin failed", pod=str(placement.task.pod), error=str(error))
        assert placement.allocation.state is State.ASSUMED
        self.cluster.remove(placement.allocation)
        self.cluster.tidy(placement.allocation.slot)
        self.freed(placement.allocation.slot)

    def _back_off(self, failed: Task, reason: Reason, now: float) -> None:
        """A fault says nothing about similar pods, so this one waits alone."""
        config, task = self.cluster.config, self.task(failed.pod)
        task.rank, task.failures = failed.rank, failed.failures + 1
        delay = min(config.pod_initial_backoff_seconds * 2 ** min(failed.failures, 16), config.pod_max_backoff_seconds)
        self.backlog.remove(task.pod.uid)
        self.backlog.park(self.backlog.add(task, task.pod.uid), refusal(reason._replace(retry_after=delay)), now)
