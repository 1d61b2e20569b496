"""Waiting pods, and the lots that they wait in.

Pods that no rule can tell apart form a lot: when its first pod fails, the rest would too, so a thousand replicas
that cannot fit cost one attempt. The pods of a unit form a lot too, however they differ, and are tried together.

Lots that differ only in ways that had no part in their failure form a kin, such as ten thousand Jobs that each wait for
a GPU. When one comes free, the first of them gets it, and the failure of the second parks all the others untried.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from msgspec import structs

from heddle.framework.diagnosis import Diagnosis, FailureScope
from heddle.framework.profile import Profile
from heddle.model import names
from heddle.model.decision import Decision
from heddle.model.effects import ExtenderResult
from heddle.model.pod import Pod
from heddle.model.requests import SCORED, Requests
from heddle.policy.settings import Settings


@dataclass(slots=True, eq=False)
class Task:
    pod: Pod
    settings: Settings
    profile: Profile
    decision: Decision  # that of its settings, with what its gang adds at each attempt
    alone: bool = False  # something outside Heddle has a say, so no other pod's verdict holds for it
    rank: tuple[Any, ...] = ()
    failures: int = 0
    lot: "Lot | None" = None
    extender_result: ExtenderResult | None = None  # good for one attempt
    diagnosis: Diagnosis | None = None  # its own, where its lot's is not about it alone

    @property
    def shown(self) -> Diagnosis | None:
        """Why it waits, as far as is known."""
        return self.diagnosis or (self.lot.diagnosis if self.lot else None)

    @property
    def unit(self) -> Hashable:
        """Pods with the same one are placed together. None for a pod that is placed by itself."""
        decision = self.settings.decision
        if decision.gang:
            return "gang", self.pod.namespace, decision.gang
        return ("batch", self.pod.namespace, decision.app) if self.settings.batched and decision.app else None

    @property
    def shape(self) -> Hashable:
        """Pods of one shape differ at most in labels and volumes."""
        return self.settings, self.pod.spec, self.pod.requests, self.pod.footprint

    @property
    def likeness(self) -> Hashable:
        pod, own = self.pod, None
        if self.alone or any(volume.ephemeral for volume in pod.volumes):
            own = (pod.uid, frozenset(pair for pair in pod.annotations.items() if pair[0] != names.DECISION))
        return self.shape, pod.labels, pod.namespace, pod.volumes, pod.claims, own


@dataclass(slots=True, eq=False)
class Sleeper:
    """What the backlog parks and wakes."""

    key: Hashable
    diagnosis: Diagnosis | None = field(default=None, kw_only=True)  # of the last attempt that failed
    parked: bool = field(default=False, kw_only=True)
    ticket: int = field(default=0, kw_only=True)  # only the heap entries with this number are current


@dataclass(slots=True, eq=False)
class Kin(Sleeper):
    least: Task  # what cannot help this pod helps none of the kin
    lots: int = 0

    @property
    def members(self) -> list[Task]:
        return [self.least]


@dataclass(slots=True, eq=False)
class Lot(Sleeper):
    tasks: dict[str, Task] = field(default_factory=dict)
    kin: Kin | None = None
    refresh_at: float = 0.0  # when it leaves its kin
    grown: bool = False  # a unit has gained a pod since it was last looked at
    gathering_since: float | None = None
    setbacks: int = 0  # how often room that was freed for it did not come
    calm_until: float = 0.0  # it evicts nobody before then
    plan_at: float = 0.0  # a gang plans no reservation before then
    tried_at: float = 0.0
    _order: list[tuple[tuple[Any, ...], int, Task]] = field(default_factory=list)

    @property
    def first(self) -> Task:
        while self._order[0][2].lot is not self:
            heapq.heappop(self._order)
        return self._order[0][2]

    @property
    def members(self) -> list[Task]:
        """The pods that one attempt is about."""
        return list(self.tasks.values()) if self.first.unit else [self.first]

    def add(self, task: Task, serial: int) -> None:
        if len(self._order) > 2 * len(self.tasks):
            self._order = sorted(entry for entry in self._order if entry[2].lot is self)
        task.lot, self.tasks[task.pod.uid] = self, task
        heapq.heappush(self._order, (task.rank, serial, task))


def demands(tasks: Iterable[Task]) -> dict[tuple[str, str], Counter[str]]:
    """What these pods ask for in all, by queue and partition."""
    totals: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for (queue, partition, requests), count in Counter(
        (task.decision.queue, task.decision.partition, task.pod.requests) for task in tasks
    ).items():
        totals[queue, partition].update({resource: amount * count for resource, amount in requests.amounts})
    return totals


def kins_of(lot: Lot, diagnosis: Diagnosis) -> list[Kin]:
    """Those that this failure speaks for, from the narrowest to the widest."""
    task = lot.first
    pod, settings, failure = task.pod, task.settings, (diagnosis.condition, diagnosis.wakes)
    # A lot under its pod's uid has had a hold or a fault. With a deadline, a pod may fill in on held room.
    particular = pod.volumes or pod.claims or pod.nominated or pod.spec.active_deadline_seconds or lot.key == pod.uid
    if particular or task.alone or task.unit or diagnosis.scope is FailureScope.POD:
        return []
    sizes = [pod.requests]
    if diagnosis.scope is FailureScope.ANY_SIZE:
        sizes.append(Requests(tuple(each for each in pod.requests.amounts if each[0] not in SCORED), (), ()))
    anonymous = structs.replace(settings, decision=structs.replace(settings.decision, app=""))
    common = anonymous, pod.namespace, pod.spec, pod.footprint.host_ports, failure
    return [Kin((common, size), replace(task, pod=structs.replace(pod, requests=size), lot=None)) for size in sizes]
