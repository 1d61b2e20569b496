"""Tells a job that starves from one that merely waits its turn.

A job that cannot start blocks no other, so smaller ones can pass it for ever. A reservation ends that, but leaves room
idle and bends the fair order, so a job makes one only when it has really been overtaken.
"""

from collections import defaultdict, deque
from collections.abc import Hashable
from typing import NamedTuple

from heddle.cluster.allocation import Allocation
from heddle.cluster.state import Cluster
from heddle.cluster.usage import ShareRatio
from heddle.scheduler.queue.pods import QueuedPod

_REMEMBERED, _REMEMBERED_IN_A_QUEUE = 32, 8


class _Start(NamedTuple):
    at: float
    queue: str
    ratio: ShareRatio | None  # of its queue just before; None for a borrower
    place: tuple[int, float]
    gpus: int
    needs: Hashable


def _needs(queued: QueuedPod) -> Hashable:
    pod = queued.pod
    return pod.spec, pod.requests, pod.volumes, pod.footprint.host_ports, queued.settings.constraints, queued.group


class Starts:
    """The latest starts in each partition, and in each of its queues."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._in_partition: dict[str, deque[_Start]] = defaultdict(lambda: deque(maxlen=_REMEMBERED))
        self._in_queue: dict[tuple[str, str], deque[_Start]] = defaultdict(lambda: deque(maxlen=_REMEMBERED_IN_A_QUEUE))

    def record(self, queued: QueuedPod, allocation: Allocation, ratio: ShareRatio, now: float) -> None:
        node, queue = self._cluster.nodes.records[allocation.slot], queued.decision.queue
        if node and queue:
            own = None if allocation.decision.borrowed else ratio
            start = _Start(now, queue, own, queued.place, queued.gpus, _needs(queued))
            self._in_partition[node.partition].append(start)
            self._in_queue[node.partition, queue].append(start)

    def have_overtaken(self, pods: list[QueuedPod], partition: str) -> bool:
        """Whether, since these pods came, a different job has started whose turn was after theirs."""
        usage, first = self._cluster.usage, min(pods, key=lambda each: each.place)
        queue, needs, gpus = first.decision.queue, _needs(first), sum(each.gpus for each in pods)
        ratio = usage.share_ratio(queue, partition)

        def came_later(start: _Start) -> bool:
            if start.ratio is None or not queue:  # exempt pods go before all others
                return True
            if start.queue != queue:
                return start.ratio > ratio
            # Under Fair, age gives no claim to go first.
            smaller = usage.tree.is_fair(queue) and start.place[0] == first.place[0] and start.gpus < gpus
            return start.place > first.place or smaller

        starts = (*self._in_partition.get(partition, ()), *self._in_queue.get((partition, queue), ()))
        return any(each.at >= first.pod.created and each.needs != needs and came_later(each) for each in starts)
