"""What a waiting pod's queue, partition and priority entitle it to."""

from collections import Counter
from collections.abc import Iterable

from heddle.cluster.allocation import Allocation, State
from heddle.cluster.state import Cluster
from heddle.cluster.usage import HELD_OR_TERMINATING, USED
from heddle.queues.shares import exceeds
from heddle.queues.tree import QueueNode
from heddle.scheduler.queue.pods import QueuedPod


class Rights:
    def __init__(self, cluster: Cluster, queued: QueuedPod, demand: Counter[str]) -> None:
        """`demand` is that of all the pods that are to be placed with this one in its queue and partition."""
        self._nodes, self._usage = cluster.nodes, cluster.usage
        self.queue, self.priority = queued.settings.decision.queue, queued.pod.spec.priority
        self._partition, self._path = queued.settings.partition, cluster.usage.tree.path(self.queue)
        self._shares = cluster.usage.shares(self._partition)

        self.levels_within_guarantee = 0  # with its demand added; counted from its own queue upwards
        for queue_node in reversed(self._path):
            if not self._stays_within_guarantee(queue_node, demand):
                break
            self.levels_within_guarantee += 1

        may_evict = queued.pod.spec.preemption_policy != "Never"
        partition = cluster.catalog.partitions.valid.get(self._partition)
        self.reclaims = bool(may_evict and partition and partition.reclaim)
        self.preempts = may_evict and queued.profile.preempts and self._has_lower_priorities()

    @property
    def guaranteed(self) -> bool:
        """Whether it may take room back from queues above their guarantees."""
        return self.reclaims and self.levels_within_guarantee > 0

    def outranks(self, other: Allocation) -> bool:
        """Priority counts only within a queue. An exempt pod has none, and may preempt the pods of any."""
        return other.pod.spec.priority < self.priority and self.queue in ("", other.decision.queue)

    def is_over_guarantee(self, queue: str) -> bool:
        """Whether that queue has more than its due, at every level at which it is apart from this pod's."""
        own_levels, theirs = self._apart(queue)
        if not 0 < own_levels <= self.levels_within_guarantee:
            return False
        return all(self._shares[each.name].sound and exceeds(self.surplus(each.name), 1) for each in theirs)

    def surplus(self, queue: str) -> float:
        """A queue's use over its guarantee."""
        return self._usage.share_ratio(queue, self._partition).of_guarantee

    def keeps_guarantee(self, victims: list[Allocation], before: Iterable[Allocation], scarce: Iterable[str]) -> bool:
        """Whether the victims' queues, less these and the pods taken `before`, still have what they are guaranteed.

        It is enough that they do in one resource that the victims use and the preemptor is short of.
        """
        usage, in_partition = self._usage, self._nodes.members(self._partition)
        running = [each for each in (*before, *victims) if in_partition[each.slot] and each.state is State.BOUND]
        for queue_node in self._apart(victims[0].decision.queue)[1]:
            guarantee = self._shares[queue_node.name].guarantee
            left = Counter(usage.account(USED, queue_node.name, self._partition))
            left.subtract(usage.account(HELD_OR_TERMINATING, queue_node.name, self._partition))
            for each in running:
                if queue_node in usage.tree.path(each.decision.queue):
                    left.subtract(dict(each.pod.requests.amounts))
            measured = [resource for resource in guarantee if victims[0].pod.requests.get(resource)]
            telling = [resource for resource in measured if resource in scarce] or measured
            if telling and all(exceeds(guarantee[resource], left[resource]) for resource in telling):
                return False
        return True

    def _has_lower_priorities(self) -> bool:
        by_queue = self._usage.priorities
        rivals = [by_queue[self.queue]] if self.queue else by_queue.values()
        return any(min(priorities) < self.priority for priorities in rivals if priorities)

    def _stays_within_guarantee(self, queue_node: QueueNode, demand: Counter[str]) -> bool:
        share = self._shares.get(queue_node.name)
        if not (share and share.sound):
            return False
        used = self._usage.account(USED, queue_node.name, self._partition)
        measured = demand.keys() & share.guarantee.keys()
        return bool(measured) and not any(
            exceeds(used[resource] + demand[resource], share.guarantee[resource]) for resource in measured
        )

    def _apart(self, queue: str) -> tuple[int, list[QueueNode]]:
        """Below the queue that the two have in common: how many levels this pod's has, and the other's levels."""
        theirs = self._usage.tree.path(queue)
        common = sum(one is other for one, other in zip(self._path, theirs, strict=False))
        return len(self._path) - common, [each for each in theirs[common:] if each.name in self._shares]
