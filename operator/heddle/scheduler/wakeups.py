"""When room comes free, wakes just the pods that it can help."""

import numpy as np

from heddle.cluster.allocation import Allocation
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
        families = {branch for queue in self._queues for branch in tree.path(queue)[:1]}
        self._slots, self._queues = set(), set()

        def may_fit(task: Task) -> bool:
            if task.pod.claims:
                return True  # its requests may count more devices than it needs
            if cluster.usage.holds and task.pod.spec.active_deadline_seconds:
                return True  # it may fill in on held room
            # A resource that no node has may be one that the profile ignores.
            return all(amount <= most.get(resource, amount) for resource, amount in task.pod.requests.amounts)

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
