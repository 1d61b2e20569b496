"""Whose turn it is: a partition, then queues by use over guarantee, then an application, then its first pod.

Each level is a heap. When a key changes, a new entry is pushed, and the old one is dropped when it surfaces.
"""

import heapq
import itertools
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from heddle.cluster.state import Cluster
from heddle.policy.settings import ANYWHERE
from heddle.scheduler.lots import Lot

# What a fork is, says the length of its name: (partition,), (partition, queue) or (partition, queue, application).
Name = tuple[Any, ...]


@dataclass(slots=True, eq=False)
class _Fork:
    name: Name
    parent: "_Fork | None"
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
        self._root = _Fork((), None)
        self._forks: dict[Hashable, _Fork] = {}
        self._changed: dict[Hashable, None] = {}
        self._serial = itertools.count(1)

    def __bool__(self) -> bool:
        """Whether there may be a lot."""
        return bool(self._forks)

    def push(self, lot: Lot) -> None:
        """The lot stays in line until it is taken, or its ticket changes."""
        task = lot.first
        partition, decision = task.settings.partition, task.settings.decision
        name: Name = (partition, decision.queue, f"{task.pod.namespace}/{decision.app}" if decision.app else lot)
        if self._cluster.usage.gang_is_short(task.pod.namespace, decision.gang):
            name = (ANYWHERE, "", lot)  # its running members hold GPUs idle, so it goes first, with the exempt pods
        if name not in self._forks:
            queues = [branch.name for branch in self._cluster.usage.tree.path(name[1])] or [name[1]]
            parent = self._root
            for each in (name[:1], *((name[0], queue) for queue in queues), name):
                if each not in self._forks:
                    self._forks[each], self._changed[each] = _Fork(each, parent), None
                parent = self._forks[each]
        self._forks[name].push(task.rank, lot)
        self._changed[name] = None

    def take(self) -> Lot | None:
        touched = self._cluster.usage.touched
        for name in itertools.chain(self._changed, touched.difference(self._changed)):
            if name in self._forks:
                self._requeue(self._forks[name])
        self._changed.clear()
        touched.clear()

        fork = self._root
        while not isinstance(child := fork.top(), Lot):
            if child:
                fork = child
            elif fork.parent:
                self._drop(fork)
                fork = fork.parent
            else:
                return None
        heapq.heappop(fork.heap)
        self._changed[fork.name] = self._changed[fork.name[:1]] = None  # partitions of one kind take turns
        return child

    def _drop(self, fork: _Fork) -> None:
        fork.ticket = 0
        del self._forks[fork.name]

    def _requeue(self, fork: _Fork) -> None:
        assert fork.parent is not None
        if len(fork.name) == 3 and fork.top() is None:
            self._drop(fork)
        else:
            fork.ticket = next(self._serial)
            fork.parent.push(self._key(fork), fork)

    def _key(self, fork: _Fork) -> Any:
        usage, partition = self._cluster.usage, fork.name[0]
        if len(fork.name) == 1:
            # A shared partition's own pods come before those that might borrow from it.
            declared = self._cluster.catalog.partitions.valid.get(partition)
            return bool(partition), not (declared and declared.shared)
        if len(fork.name) == 2:
            return usage.standing(fork.name[1], partition)
        lot = fork.top()
        assert isinstance(lot, Lot)
        task, app = lot.first, usage.apps.get(fork.name[1:])
        share = usage.dominant_share(app.used, partition) if app else 0
        return task.rank[:1], share, min(app.since, task.pod.created) if app else task.pod.created, task.rank
