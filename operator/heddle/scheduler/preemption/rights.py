"""What a waiting pod's queue, partition and priority entitle it to."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import NamedTuple

from heddle.cluster.allocation import Allocation, State
from heddle.cluster.arrays import exact_sum
from heddle.cluster.state import Cluster
from heddle.cluster.usage import COMMITTED, NOMINATED
from heddle.model import names
from heddle.queues.shares import exceeds
from heddle.queues.tree import QueueNode
from heddle.scheduler.queue.pods import QueuedPod, demands

Taken = Mapping[tuple[str, str], int]  # by queue and resource


class Loss(NamedTuple):
    """What some victims take from their queues."""

    total: Taken
    largest: Taken  # of any one victim


class Rights:
    """As of when it is made. The victims' queues are read as they are, so a dry run's removals count."""

    def __init__(self, cluster: Cluster, queued: QueuedPod, demand: Counter[str], now: float) -> None:
        """`demand` is that of all the pods that are to be placed with this one in its queue and partition."""
        self._cluster, self._usage, self._now = cluster, cluster.usage, now
        self.queue, self.priority, self.demand = queued.decision.queue, queued.pod.spec.priority, demand
        self.partition, self._path = queued.settings.partition, cluster.usage.tree.path(self.queue)
        self._shares = cluster.usage.shares(self.partition)
        self.limiting: str | None = None  # the resource that takes the pod beyond its own queue's guarantee
        self.settles_at = 0.0  # of the last queue that was passed over for a recent edit

        self._entitlements: list[frozenset[str]] = []  # from its own queue upwards, for as long as there are any
        for queue_node in reversed(self._path):
            if not (entitled := self._entitlement(queue_node)):
                break
            self._entitlements.append(entitled)

        may_evict = queued.pod.spec.preemption_policy != "Never" and not queued.backoff.refusal
        partition = cluster.catalog.partitions.valid.get(self.partition)
        self.reclaims = bool(may_evict and partition and partition.reclaim)
        self.preempts = may_evict and queued.profile.preempts and self._has_lower_priorities()

    @property
    def within_guarantee(self) -> bool:
        return bool(self._entitlements)

    @property
    def guaranteed(self) -> bool:
        """Whether it may take room back from queues above their guarantees."""
        return self.reclaims and self.within_guarantee

    @property
    def telling(self) -> list[str]:
        """What the pod is measured in: its GPUs, or else all that it asks for."""
        return [each for each in self.demand if each in names.GPUS] or [each for each in self.demand if each != "pods"]

    @property
    def has_unused_guarantee(self) -> bool:
        """Whether a smaller job of its queue would be within it."""
        return any(self._above(self.queue, resource) < 0 for resource in self.telling)

    def outranks(self, other: Allocation) -> bool:
        """Priority counts only within a queue. An exempt pod has none, and may preempt the pods of any."""
        return other.pod.spec.priority < self.priority and self.queue in ("", other.decision.queue)

    def surplus(self, queue: str, resource: str) -> float:
        """How far that queue is above its guarantee in a resource that this pod may take back from it, or zero.

        It must be above at every level at which it is apart from this pod's queue, and this one within.
        """
        entitled, theirs = self._against(queue)
        if resource not in entitled:
            return 0
        least = min((self._above(each.name, resource) for each in theirs), default=0)
        return least if least > 0 and self._are_settled([*self._path, *self._usage.tree.path(queue)]) else 0

    def others_are_above(self) -> bool:
        """Whether any queue has something that this pod may take back."""
        return any(self.surplus(queue, resource) for queue in list(self._usage.priorities) for resource in self.telling)

    def loss(self, victims: Iterable[list[Allocation]], largest: Taken) -> Loss:
        """`largest` is that of earlier victims, which are out of the accounts already."""
        total, most = Counter[tuple[str, str]](), Counter(largest)
        for pods in victims:
            total += (taken := self._taken(pods))
            most |= taken
        return Loss(total, most)

    def may_reclaim(self, victim: list[Allocation], earlier: Loss, scarce: Collection[str]) -> bool:
        """Whether the victim's queue is still above its guarantee when it goes, with the largest victim going last.

        A resource other than GPUs counts only if it is `scarce`, so a queue loses no GPUs for CPUs that nobody needs.
        """
        (entitled, theirs), taken = self._against(victim[0].decision.queue), self._taken(victim)
        has_gpus = any(each.pod.requests.gpus for each in victim)

        def is_above(queue: str, resource: str) -> bool:
            key, is_gpu = (queue, resource), resource in names.GPUS
            is_promised = queue in self._shares and resource in self._shares[queue].guarantee
            counts = is_gpu or (resource in scarce and (is_promised or not has_gpus))
            gone = earlier.total.get(key, 0) + taken[key] - max(taken[key], earlier.largest.get(key, 0))
            return counts and taken[key] > 0 and self._above(queue, resource, gone) > 0

        return all(any(is_above(each.name, resource) for resource in entitled) for each in theirs)

    def breaches(self, victims: list[list[Allocation]]) -> bool:
        """Whether these victims would leave a queue below its guarantee."""
        lost = self.loss(victims, {}).total
        for pods in victims:
            entitled, theirs = self._against(pods[0].decision.queue)
            for queue_node in theirs:
                for resource in entitled.intersection(names.GPUS) or entitled:
                    gone = lost.get((queue_node.name, resource), 0)
                    if gone and self._above(queue_node.name, resource, gone) < 0:
                        return True
        return False

    def _above(self, queue: str, resource: str, gone: int = 0) -> float:
        """What the queue would run, less its guarantee. It is zero where the two are equal but for rounding."""
        committed, nominated = (self._usage.account(kind, queue, self.partition) for kind in (COMMITTED, NOMINATED))
        running = committed[resource] - nominated[resource] - gone
        guarantee = self._shares[queue].guarantee.get(resource, 0) if queue in self._shares else 0
        return running - guarantee if exceeds(running, guarantee) or exceeds(guarantee, running) else 0

    def _taken(self, pods: list[Allocation]) -> Counter[tuple[str, str]]:
        nodes, taken = self._cluster.nodes, Counter[tuple[str, str]]()
        in_partition, healthy = nodes.members(self.partition), nodes.healthy
        for each in pods:
            if each.state in (State.ASSUMED, State.BOUND) and in_partition[each.slot] and healthy[each.slot]:
                for queue_node in () if each.decision.borrowed else self._usage.tree.path(each.decision.queue):
                    for resource, amount in each.pod.requests.amounts:
                        taken[queue_node.name, resource] += amount
        return taken

    def _has_lower_priorities(self) -> bool:
        by_queue = self._usage.priorities
        rivals = [by_queue[self.queue]] if self.queue else by_queue.values()
        return any(min(priorities) < self.priority for priorities in rivals if priorities)

    def _entitlement(self, queue_node: QueueNode) -> frozenset[str]:
        """The resources in which the queue stays within its guarantee. None at all, unless those are enough.

        A guarantee in GPUs holds whatever the queue uses of a resource that is not short.
        """
        share = self._shares.get(queue_node.name)
        guarantee, demand = share.guarantee if share else {}, self.demand
        used = self._usage.account(COMMITTED, queue_node.name, self.partition)
        measured = {resource for resource in demand if resource in guarantee or resource in names.GPUS}
        beyond = {each for each in measured if exceeds(used[each] + demand[each], guarantee.get(each, 0))}
        has_gpus = not measured.isdisjoint(names.GPUS)
        limiting = sorted(beyond.intersection(names.GPUS)) or [
            each for each in sorted(beyond) if not has_gpus or self._is_short(each)
        ]
        if limiting:
            self.limiting = None if self._entitlements else limiting[0]
            return frozenset()
        return frozenset(measured - beyond)

    def _is_short(self, resource: str) -> bool:
        nodes, held = self._cluster.nodes, self._usage.held[self.partition][resource]
        free = self._cluster.resources.free(resource)[nodes.members(self.partition) & nodes.healthy]
        return exact_sum(free) + held < self.demand[resource]

    def _are_settled(self, queue_nodes: list[QueueNode]) -> bool:
        until = max(self._usage.settling.until(self.partition, each.name) for each in queue_nodes)
        if until > self._now:
            self.settles_at = until
        return until <= self._now

    def _against(self, queue: str) -> tuple[frozenset[str], list[QueueNode]]:
        """Below the queue that the two have in common: what this pod's levels entitle it to, and the other's levels."""
        theirs = self._usage.tree.path(queue)
        common = sum(one is other for one, other in zip(self._path, theirs, strict=False))
        own_levels = len(self._path) - common
        if not 0 < own_levels <= len(self._entitlements):
            return frozenset(), []
        return frozenset.intersection(*self._entitlements[:own_levels]), list(theirs[common:])


def rights_by_shape(cluster: Cluster, pods: list[QueuedPod], now: float) -> dict[Hashable, Rights]:
    totals = demands(pods)
    return {
        shape: Rights(cluster, queued, totals[queued.decision.queue, queued.decision.partition], now)
        for shape, queued in {each.shape: each for each in pods}.items()
    }


def are_within_guarantee(rights: Mapping[Hashable, Rights]) -> bool:
    """Of a job, it is the pods with GPUs that count: a gang's leader is often in a partition where it has no share."""
    with_gpus = [each for each in rights.values() if not each.demand.keys().isdisjoint(names.GPUS)]
    return all(each.within_guarantee for each in with_gpus or rights.values())
