"""Whose turn it is: a partition, then queues by use over guarantee, then an application, then its first pod.

Each level is a heap. When a key changes, a new entry is pushed, and the old one is dropped when it surfaces. The lots
of a kin stay in line below a fork of their own, which is passed over while the kin is parked.
"""

import heapq
import itertools
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from heddle.cluster.state import Cluster
from heddle.policy.settings import ANYWHERE
from heddle.scheduler.lots import Kin, Lot

# What a fork is, says the length of its name: (partition,), (partition, queue) or (partition, queue, application).
# A kin's own fork has None for the application.
Name = tuple[Any, ...]


@dataclass(slots=True, eq=False)
class _Fork:
    name: Name
    kin: Kin | None = None
    ticket: int = 0
    heap: list[tuple[Any, int, "_Fork | Lot"]] = field(default_factory=list)
    tidy_at: int = 64

    def top(self) -> "_Fork | Lot | None":
        while self.heap and self.heap[0][1] != self.heap[0][2].ticket:
            heapq.heappop(self.heap)
        return self.heap[0][2] if self.heap else None

    def push(self, key: Any, child: "_Fork | Lot") -> None:
        if len(self.heap) > self.tidy_at:
            self.heap = [entry for entry in self.heap if entry[1] == entry[2].ticket]
            heapq.heapify(self.heap)
            self.tidy_at = 64 + 2 * len(self.heap)
        heapq.heappush(self.heap, (key, child.ticket, child))


class Turns:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._root = _Fork(())
        self._forks: dict[Hashable, dict[Kin | None, _Fork]] = {}
        self._changed: dict[_Fork, None] = {}
        self._kinfolk: dict[Lot, _Fork] = {}
        self._serial = itertools.count(1)
        cluster.usage.touched.clear()

    def __bool__(self) -> bool:
        """Whether there may be a lot."""
        return bool(self._changed or self._root.heap)

    def push(self, lot: Lot) -> None:
        """The lot stays in line until it is taken, or its ticket changes."""
        task = lot.first
        partition, decision = task.settings.partition, task.settings.decision
        name: Name = (partition, decision.queue, f"{task.pod.namespace}/{decision.app}" if decision.app else lot)
        if self._cluster.usage.gang_is_short(task.pod.namespace, decision.gang):
            name = (ANYWHERE, "", lot)  # its running members hold GPUs idle, so it goes first, with the exempt pods
        fork = self._fork(name, lot.kin)
        fork.push(task.rank, lot)
        self._changed[fork] = None
        if lot.kin:
            self._kinfolk[lot] = fork

    def leave_kin(self, lot: Lot) -> None:
        """Its entry might never surface, so it is cleared away."""
        if fork := self._kinfolk.pop(lot, None):
            self._changed[fork] = None

    def review(self, kin: Kin) -> None:
        """The kin has been parked or woken."""
        settings = kin.least.settings
        self._changed[self._fork((settings.partition, settings.decision.queue, None), kin)] = None

    def take(self) -> Lot | None:
        touched = self._cluster.usage.touched
        for name in touched:
            if name in self._forks:
                self._changed.update(dict.fromkeys(self._forks[name].values()))
        for fork in self._changed:
            self._requeue(fork)
        self._changed.clear()
        touched.clear()
        trail = [self._root]
        while not isinstance(child := trail[-1].top(), Lot):
            if child:
                trail.append(child)
            elif len(trail) > 1:
                self._drop(trail.pop())
            else:
                return None
        heapq.heappop(trail[-1].heap)
        self._changed[trail[-1]] = self._changed[trail[1]] = None  # partitions of one kind take turns
        return child

    def _fork(self, name: Name, kin: Kin | None = None) -> _Fork:
        forks = self._forks.setdefault(name, {})
        return forks.get(kin) or forks.setdefault(kin, _Fork(name, kin))

    def _parent(self, fork: _Fork) -> _Fork:
        match fork.name:
            case partition, queue, app:
                return self._fork((partition, queue, None), fork.kin) if app and fork.kin else self._fork(fork.name[:2])
            case partition, queue:
                above = self._cluster.usage.tree.path(queue)[-2:-1]
                return self._fork((partition, *(queue_node.name for queue_node in above)))
        return self._root

    def _drop(self, fork: _Fork) -> None:
        fork.ticket, forks = 0, self._forks.get(fork.name, {})
        if forks.get(fork.kin) is fork:
            del forks[fork.kin]
            if not forks:
                del self._forks[fork.name]

    def _requeue(self, fork: _Fork) -> None:
        parent, of_kin = self._parent(fork), fork.name[2:] == (None,)
        if len(fork.name) == 3 and fork.top() is None:
            self._drop(fork)
        elif of_kin and fork.kin and fork.kin.parked:
            fork.ticket = 0
        else:
            fork.ticket = next(self._serial)
            parent.push(fork.heap[0][0] if of_kin else self._key(fork), fork)
        # A kin's key is that of its first application, and a fork that is new is in no heap yet.
        if parent.name and (parent.kin or not parent.ticket):
            self._requeue(parent)

    def _key(self, fork: _Fork) -> Any:
        usage, partition = self._cluster.usage, fork.name[0]
        if len(fork.name) == 1:
            # A shared partition's own pods come before those that might borrow from it.
            declared = self._cluster.catalog.partitions.valid.get(partition)
            return bool(partition), not (declared and declared.shared)
        if len(fork.name) == 2:
            return 0, usage.share_ratio(fork.name[1], partition)  # a parent's own pods come after its sub-queues
        lot = fork.top()
        assert isinstance(lot, Lot)
        task, app = lot.first, usage.apps.get(fork.name[1:])
        share = usage.dominant_share(app.used, partition) if app else 0
        return 1, task.rank[:1], share, min(app.since, task.pod.created) if app else task.pod.created, task.rank
