"""When room comes free, activates just the pods that it can help."""

import math
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from heddle.cluster.allocation import Allocation, State
from heddle.cluster.arrays import Slots
from heddle.cluster.state import Cluster
from heddle.framework.reasons import Change
from heddle.scheduler.holds import HeldRoom, Holds
from heddle.scheduler.queue.pods import QueuedPod
from heddle.scheduler.queue.scheduling_queue import SchedulingQueue


@dataclass
class _Neighbours:
    """The evictable pods on some nodes."""

    lowest_priority: dict[str, int] = field(default_factory=dict)  # by queue
    any_borrower: bool = False


class QueueingHints:
    """The nodes and queues that have lost an allocation since the last attempt.

    A hint may activate a pod in vain, but must never leave one parked that an attempt would now start.
    """

    def __init__(self, cluster: Cluster, queue: SchedulingQueue, holds: Holds) -> None:
        self._cluster, self._queue, self._holds = cluster, queue, holds
        self._slots: set[int] = set()
        self._queues: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._slots)

    def freed(self, gone: Allocation) -> None:
        """An allocation has been removed for good."""
        self._slots.add(gone.slot)
        self._queues.add(gone.decision.queue)
        self._cluster.tidy(gone.slot)
        self._queue.notice(Change.POD_LEFT)

    def apply(self) -> None:
        if not self._slots:
            return
        cluster, slots, tree = self._cluster, np.array(sorted(self._slots)), self._cluster.usage.tree
        # A pod may outrank a reservation.
        with self._holds.overlooking(self._reserved_on(slots)):
            most = {name: int(cluster.resources.free(name)[slots].max()) for name in cluster.resources.names}
        top_queues = {top for queue in self._queues for top in tree.path(queue)[:1]}
        self._slots, self._queues = set(), set()
        neighbours = cache(lambda: self._neighbours(slots))

        def may_fit(queued: QueuedPod) -> bool:
            if queued.pod.claims:
                return True  # its requests may count more devices than it needs
            # A resource that no node has may be one that the profile ignores.
            fits = all(amount <= most.get(resource, amount) for resource, amount in queued.pod.requests.amounts)
            return fits or self._may_preempt(queued, neighbours())

        def shares_a_limit(queued: QueuedPod) -> bool:
            return not top_queues.isdisjoint(tree.path(queued.settings.decision.queue))

        self._queue.activate_where(Change.ROOM, may_fit)
        self._queue.activate_where(Change.QUOTA, shares_a_limit)
        if self._holds:
            for slot in slots:
                self.activate_holders(slot)

    def activate_holders(self, slot: int) -> None:
        for each in self._cluster.residents[slot].values():
            if isinstance(each, HeldRoom):
                self._queue.activate_pod(each.hold.owner.pod.uid)
                self._queue.activate_pod(each.pod.uid)

    def _reserved_on(self, slots: Slots) -> list[HeldRoom]:
        residents = (each for slot in slots if self._holds for each in self._cluster.residents[slot].values())
        return [each for each in residents if isinstance(each, HeldRoom) and each.state is State.RESERVED]

    def _neighbours(self, slots: Slots) -> _Neighbours:
        found = _Neighbours()
        for slot in slots:
            node = self._cluster.nodes.records[slot]
            for each in self._cluster.residents[slot].values():
                if node and not each.non_evictable and each.state is not State.RESERVED:
                    queue, priority = each.decision.queue, each.pod.spec.priority
                    found.lowest_priority[queue] = min(found.lowest_priority.get(queue, priority), priority)
                    found.any_borrower |= each.borrows(node.partition)
        return found

    def _may_preempt(self, queued: QueuedPod, neighbours: _Neighbours) -> bool:
        """Room that is too little by itself may be enough with that of some victims."""
        queue, partition = queued.decision.queue, queued.settings.partition
        by_queue = neighbours.lowest_priority
        # An exempt pod, which has no queue, may preempt the pods of any.
        lowest = by_queue.get(queue, math.inf) if queue else min(by_queue.values(), default=math.inf)
        if lowest < queued.pod.spec.priority:
            return True
        declared = self._cluster.catalog.partitions.valid.get(partition)
        if not (declared and declared.reclaim):
            return False
        other_queues, asked = by_queue.keys() - {queue}, dict(queued.pod.requests.amounts)
        may_reclaim = other_queues and not self._cluster.usage.is_above_guarantee(queue, partition, asked)
        return neighbours.any_borrower or bool(may_reclaim)
