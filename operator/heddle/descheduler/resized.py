"""Evicts a pod that an in-place resize has taken past its queue's maximum.

Admission refuses such a resize, but it goes by the queue's last status, and may not be running.
"""

import math

from heddle.cluster.allocation import State
from heddle.cluster.state import Cluster
from heddle.cluster.usage import COMMITTED
from heddle.model import quantity
from heddle.model.pod import Pod
from heddle.scheduler.budgets import Disruptions
from heddle.scheduler.eviction import Evictions

GRACE = 10.0  # for an autoscaler that shrinks one pod as it grows another
RETRY_AFTER = 5.0
_RESIZABLE = ("cpu", "memory")  # what a pod is charged for devices can change too, through no act of its own


class ResizedPods:
    """It knows only the resizes that it has seen: a restart forgives the others."""

    def __init__(self, cluster: Cluster, evictions: Evictions) -> None:
        self._cluster, self._evictions = cluster, evictions
        self._before: dict[str, Pod] = {}  # by uid, the newest last: each pod as it was before it grew
        self._check_at: float | None = None

    @property
    def due(self) -> float:
        return (self._check_at or 0.0) if self._before else math.inf

    def note(self, before: Pod) -> None:
        self._before[before.uid] = self._before.pop(before.uid, before)

    def step(self, now: float) -> bool:
        if self._check_at is None:
            self._check_at = now + GRACE
            return False
        for before in reversed(list(self._before.values())):
            if self._is_settled(before, now):
                del self._before[before.uid]
        self._check_at = now + RETRY_AFTER if self._before else None
        return True

    def _is_settled(self, before: Pod, now: float) -> bool:
        allocation, usage = self._cluster.allocations.get(before.uid), self._cluster.usage
        node = allocation and self._cluster.nodes.records[allocation.slot]
        if not (allocation and node and node.healthy) or allocation.non_evictable or allocation.decision.borrowed:
            return True
        if allocation.state is not State.BOUND:
            return bool(allocation.pod.deleting)
        pod, queue = allocation.pod, allocation.decision.queue
        grown = [(name, 0) for name in _RESIZABLE if pod.requests.get(name) > before.requests.get(name)]
        if queue not in usage.shares(node.partition):
            return True
        if not (excess := usage.excess(queue, node.partition, pod.namespace, grown, kinds=(COMMITTED,))):
            return True
        group = self._evictions.group(allocation)
        if not self._evictions.obstacle(group, now, Disruptions()):
            limit = f"{quantity.rounded(excess.resource, excess.limit)} {excess.resource}"
            message = f'Evicted because resizing {pod.name} took queue "{excess.queue}" past its maximum of {limit}.'
            self._evictions.evict(group, "Resized", message)
        return False
