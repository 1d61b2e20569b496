"""Waiting pods, and the lots that they wait in.

Pods that no rule can tell apart form a lot: when its first pod fails, the rest would too, so a thousand replicas
that cannot fit cost one attempt. The pods of a unit form a lot too, however they differ, and are tried together.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from heddle.framework.profile import Profile
from heddle.framework.verdict import Verdict
from heddle.model import names
from heddle.model.decision import Decision
from heddle.model.effects import Advice
from heddle.model.pod import Pod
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
    advice: Advice | None = None  # good for one attempt
    verdict: Verdict | None = None  # its own, where its lot's is not about it alone

    @property
    def shown(self) -> Verdict | None:
        """Why it waits, as far as is known."""
        return self.verdict or (self.lot.verdict if self.lot else None)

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
class Lot:
    key: Hashable
    tasks: dict[str, Task] = field(default_factory=dict)
    verdict: Verdict | None = None  # of the last attempt that failed
    parked: bool = False
    ticket: int = 0  # only the heap entries with this number are current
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
