"""When room comes free, wakes just the pods that it can help."""

from functools import cache

import numpy as np

from heddle.cluster.allocation import Allocation
from heddle.cluster.arrays import Slots
from heddle.cluster.state import Cluster
from heddle.framework.reasons import Change
from heddle.scheduler.backlog import Backlog
from heddle.scheduler.lots import Task


class Vacancies:
    def __init__(self, cluster: Cluster, backlog: Backlog) -> None:
        self._cluster, self._backlog = cluster, backlog
        self._slots: set[int] = set()
        self._queues: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._slots)

    def note(self, gone: Allocation) -> None:
        """An allocation has been removed for good."""
        self._slots.add(gone.slot)
        self._queues.add(gone.decision.queue)
        self._cluster.tidy(gone.slot)
        self._backlog.notice(Change.POD_LEFT)

    def announce(self) -> None:
        if not self._slots:
            return
        cluster, slots, tree = self._cluster, np.array(list(self._slots)), self._cluster.usage.tree
        most = {resource: int(cluster.resources.free(resource)[slots].max()) for resource in cluster.resources.names}
        families = {queue_node for queue in self._queues for queue_node in tree.path(queue)[:1]}
        self._slots, self._queues = set(), set()
        neighbours = cache(lambda: self._lowest_priorities(slots))

        def may_fit(task: Task) -> bool:
            if task.pod.claims:
                return True  # its requests may count more devices than it needs
            if cluster.usage.holds and task.pod.spec.active_deadline_seconds:
                return True  # it may fill in on held room
            # A resource that no node has may be one that the profile ignores.
            fits = all(amount <= most.get(resource, amount) for resource, amount in task.pod.requests.amounts)
            return fits or self._may_evict(task, neighbours())

        self._backlog.wake_where(Change.ROOM, may_fit)
        self._backlog.wake_where(
            Change.QUOTA, lambda task: not families.isdisjoint(tree.path(task.settings.decision.queue))
        )
        for slot in slots if cluster.usage.holds else ():
            self.wake_holders(slot)

    def wake_holders(self, slot: int) -> None:
        for each in self._cluster.residents[slot].values():
            if each.held:
                self._backlog.wake_pod(each.pod.uid)

    def _lowest_priorities(self, slots: Slots) -> dict[str | None, int]:
        """Of the pods on these nodes, by queue. Borrowers are also under None."""
        lowest: dict[str | None, int] = {}
        for slot in slots:
            node = self._cluster.nodes.records[slot]
            for each in self._cluster.residents[slot].values():
                if node and not each.non_evictable:
                    priority = each.pod.spec.priority
                    for key in (each.decision.queue, None)[: 1 + each.borrows(node.partition)]:
                        lowest[key] = min(lowest.get(key, priority), priority)
        return lowest

    def _may_evict(self, task: Task, neighbours: dict[str | None, int]) -> bool:
        """Room that is too little by itself may be enough with that of some victims."""
        queue, partition, priority = task.decision.queue, task.settings.partition, task.pod.spec.priority
        if (neighbours.get(queue, priority) if queue else min(neighbours.values(), default=priority)) < priority:
            return True
        declared = self._cluster.catalog.partitions.valid.get(partition)
        if not (declared and declared.reclaim):
            return False
        unpromised, use, _ = self._cluster.usage.share_ratio(queue, partition)
        return None in neighbours or (not unpromised and use < 1 and bool(neighbours.keys() - {queue}))
