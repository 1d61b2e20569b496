"""Takes waiting pods in order and places them.

    submit -> backlog -> step -> in flight -> forget   (the watch shows it bound, or gone)
                 ^                   |
                 +----- failed ------+

A pod in flight is charged to its node, with no expiry: only the watch or a failure settles it.
"""

import random
from collections.abc import Mapping

import structlog

from heddle.cluster.allocation import State
from heddle.cluster.state import Cluster
from heddle.framework import reasons
from heddle.framework.profile import PluginError, Profile
from heddle.framework.reasons import Change
from heddle.framework.verdict import Verdict, refusal
from heddle.model.pod import Pod
from heddle.policy.settings import Resolver
from heddle.scheduler.backlog import RETRY_AFTER, Backlog, Task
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
        self._freed: set[int] = set()

    @property
    def due(self) -> float:
        return 0.0 if self._freed else self.backlog.due

    def submit(self, pod: Pod) -> None:
        """A pod of one of the profiles waits, or has changed while it waits."""
        if placement := self.in_flight.get(pod.uid):
            placement.task.pod = pod
            return
        task = Task(pod, self.resolver.resolve(pod), self.profiles[pod.spec.scheduler_name])
        known = self.backlog.tasks.get(pod.uid)
        if known and known.likeness == task.likeness:
            known.pod = pod
            return
        self.backlog.remove(pod.uid)
        task.rank = task.profile.rank(pod)
        self.backlog.add(task, task.likeness)

    def forget(self, uid: str) -> None:
        """The pod no longer waits. Its allocation is the caller's to settle."""
        self.backlog.remove(uid)
        self.in_flight.pop(uid, None)

    def withdraw(self, uid: str) -> None:
        """The pod is going away unbound."""
        if placement := self.in_flight.get(uid):
            self._release(placement)
        self.backlog.remove(uid)

    def reload(self) -> None:
        """A resource or a namespace has changed, so any waiting pod's settings or verdict may have."""
        for task in list(self.backlog.tasks.values()):
            self.submit(task.pod)
        for lot in list(self.backlog.parked()):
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
        task = lot.first
        try:
            outcome = self.placer.place(task, now)
        except PluginError as error:
            log.exception("plugin failed", pod=str(task.pod))
            self._back_off(task, str(error), now)
            return True
        if isinstance(outcome, Verdict):
            self.backlog.park(lot, outcome, now + RETRY_AFTER)
        else:
            self.backlog.remove(task.pod.uid)
            self.in_flight[task.pod.uid] = outcome
            self.outbox.append([outcome])
            self.backlog.notice(Change.POD_CAME)
        return True

    def current(self, placement: Placement) -> bool:
        """Whether the pod still waits to be bound by this placement."""
        return self.in_flight.get(placement.task.pod.uid) is placement

    def failed(self, placement: Placement, message: str, now: float) -> None:
        """The pod is known not to be bound."""
        if self.current(placement):
            self._release(placement)
            self._back_off(placement.task, message, now)

    def _release(self, placement: Placement) -> None:
        del self.in_flight[placement.task.pod.uid]
        for error in placement.task.profile.give_up(placement.cycle, placement.node):
            log.error("plugin failed", pod=str(placement.task.pod), error=str(error))
        assert placement.allocation.state is State.ASSUMED
        self.cluster.remove(placement.allocation)
        self.cluster.tidy(placement.allocation.slot)
        self.freed(placement.allocation.slot)

    def _back_off(self, failed: Task, message: str, now: float) -> None:
        """A fault says nothing about similar pods, so this one waits alone."""
        pod, config = failed.pod, self.cluster.config
        self.backlog.remove(pod.uid)
        task = Task(pod, self.resolver.resolve(pod), failed.profile, failed.rank, failed.failures + 1)
        delay = min(config.pod_initial_backoff_seconds * 2 ** min(failed.failures, 16), config.pod_max_backoff_seconds)
        self.backlog.park(self.backlog.add(task, pod.uid), refusal(reasons.FAILED.of(message)), now + delay)
