"""What a waiting pod's queue, partition and priority entitle it to."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import NamedTuple

from heddle.cluster.allocation import Allocation, State
from heddle.cluster.arrays import exact_sum
from heddle.cluster.state import Cluster
from heddle.cluster.usage import COMMITTED, NOMINATED
from heddle.model import names
from heddle.queues.shares import Figures, exceeds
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

        self._beyond: set[str] = set()  # the resources in which the pod takes its queue above the guarantee
        self._entitled = self._entitlement() if self._path else frozenset()

        may_evict = queued.pod.spec.preemption_policy != "Never" and not queued.backoff.refusal
        partition = cluster.catalog.partitions.valid.get(self.partition)
        self.reclaims = bool(may_evict and partition and partition.reclaim)
        self.preempts = may_evict and queued.profile.preempts and self._has_lower_priorities()

    @property
    def within_guarantee(self) -> bool:
        return bool(self._entitled)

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

    def forfeit(self) -> None:
        """Another part of its job is beyond a guarantee."""
        self._entitled = frozenset()

    def outranks(self, other: Allocation) -> bool:
        """Priority counts only within a queue. An exempt pod has none, and may preempt the pods of any."""
        return other.pod.spec.priority < self.priority and self.queue in ("", other.decision.queue)

    def surplus(self, queue: str, resource: str) -> float:
        """How far that queue is above its guarantee in a resource that this pod may take back from it, or zero.

        It must be above at every level at which it is apart from this pod's queue.
        """
        entitled, theirs = self._against(queue)
        if resource not in entitled:
            return 0
        least = min((self._above(each.name, resource) for each in theirs), default=0)
        return least if least > 0 and self._are_settled(queue) else 0

    def displaces_cpu_work(self, queue: str) -> bool:
        """Whether some of that queue's pods without GPUs may have to make way for this one's GPUs."""
        entitled, theirs = self._against(queue)
        if entitled.isdisjoint(names.GPUS) or not theirs:
            return False
        return all(self._is_unguaranteed(each.name, ("cpu", "memory")) for each in theirs) and self._are_settled(queue)

    def is_remote(self, queue: str) -> bool:
        """Whether room from there would take a queue above this pod's past its guarantee: siblings should give it."""
        common = sum(one is other for one, other in zip(self._path, self._usage.tree.path(queue), strict=False))
        return any(self._exceeding(each.name).intersection(self.telling) for each in self._path[common:-1])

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

        A job loses its GPUs for another resource only if that is `scarce`, and only to a pod that is within its
        guarantee in everything. Two jobs that are each above in something could otherwise evict each other for ever.
        """
        (entitled, theirs), taken = self._against(victim[0].decision.queue), self._taken(victim)
        has_gpus, needs_gpus = any(each.pod.requests.gpus for each in victim), not entitled.isdisjoint(names.GPUS)
        asked = {name for each in victim for name, _ in each.pod.requests.amounts}

        def gone(queue: str, resource: str) -> int:
            key = queue, resource
            return earlier.total.get(key, 0) + taken[key] - max(taken[key], earlier.largest.get(key, 0))

        def is_above(queue: str) -> bool:
            guarantee = self._guarantee(queue)
            if needs_gpus and not has_gpus:
                return self._is_unguaranteed(queue, asked, lambda resource: gone(queue, resource))
            others = [] if has_gpus and self._beyond else [each for each in scarce if each in guarantee or not has_gpus]
            counted = entitled.intersection([*names.GPUS, *others])
            return any(taken[queue, each] and self._above(queue, each, gone(queue, each)) > 0 for each in counted)

        return bool(theirs) and all(is_above(each.name) for each in theirs)

    def breaches(self, victims: list[list[Allocation]]) -> bool:
        """Whether these victims would leave a queue below its guarantee, or one above this pod's above its own."""
        if any(self.is_remote(pods[0].decision.queue) for pods in victims):
            return True
        lost = self.loss(victims, {}).total
        for pods in victims:
            entitled, theirs = self._against(pods[0].decision.queue)
            for queue_node in theirs:
                for resource in entitled.intersection(names.GPUS) or entitled:
                    gone = lost.get((queue_node.name, resource), 0)
                    if gone and self._above(queue_node.name, resource, gone) < 0:
                        return True
        return False

    def _guarantee(self, queue: str) -> Figures:
        return self._shares[queue].guarantee if queue in self._shares else {}

    def _is_unguaranteed(self, queue: str, resources: Iterable[str], gone: Callable[[str], int] = lambda _: 0) -> bool:
        """Whether the queue is promised none of these, or is above its guarantee in one."""
        promised = [each for each in resources if self._guarantee(queue).get(each)]
        return not promised or any(self._above(queue, each, gone(each)) > 0 for each in promised)

    def _above(self, queue: str, resource: str, gone: int = 0) -> float:
        """What the queue would run, less its guarantee. It is zero where the two are equal but for rounding."""
        committed, nominated = (self._usage.account(kind, queue, self.partition) for kind in (COMMITTED, NOMINATED))
        running = committed[resource] - nominated[resource] - gone
        guarantee = self._guarantee(queue).get(resource, 0)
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

    def _measured(self, queue: str) -> set[str]:
        return {resource for resource in self.demand if resource in self._guarantee(queue) or resource in names.GPUS}

    def _exceeding(self, queue: str) -> set[str]:
        used, guarantee = self._usage.account(COMMITTED, queue, self.partition), self._guarantee(queue)
        return {
            each for each in self._measured(queue) if exceeds(used[each] + self.demand[each], guarantee.get(each, 0))
        }

    def _entitlement(self) -> frozenset[str]:
        """The resources in which its queue stays within the guarantee. None at all, unless those are enough.

        A guarantee in GPUs holds whatever the queue uses of a resource that is not short.
        """
        measured = self._measured(self.queue)
        self._beyond = self._exceeding(self.queue)
        has_gpus = not measured.isdisjoint(names.GPUS)
        limiting = sorted(self._beyond.intersection(names.GPUS)) or [
            each for each in sorted(self._beyond) if not has_gpus or self._is_short(each)
        ]
        self.limiting = limiting[0] if limiting else None
        return frozenset() if limiting else frozenset(measured - self._beyond)

    def _is_short(self, resource: str) -> bool:
        nodes, held = self._cluster.nodes, self._usage.held[self.partition][resource]
        free = self._cluster.resources.free(resource)[nodes.members(self.partition) & nodes.healthy]
        return exact_sum(free) + held < self.demand[resource]

    def _are_settled(self, queue: str) -> bool:
        queue_nodes = (*self._path, *self._usage.tree.path(queue))
        until = max(self._usage.settling.until(self.partition, each.name) for each in queue_nodes)
        if until > self._now:
            self.settles_at = until
        return until <= self._now

    def _against(self, queue: str) -> tuple[frozenset[str], list[QueueNode]]:
        """Below the queue that the two have in common: what this pod is entitled to, and the other's levels.

        A guarantee counts outside a parent only in the resources that the parent is guaranteed too.
        """
        theirs = self._usage.tree.path(queue)
        common = sum(one is other for one, other in zip(self._path, theirs, strict=False))
        if common == len(self._path):
            return frozenset(), []
        parents = (self._guarantee(each.name) for each in self._path[common:-1])
        return self._entitled.intersection(*parents), list(theirs[common:])


def rights_by_shape(cluster: Cluster, pods: list[QueuedPod], now: float) -> dict[Hashable, Rights]:
    totals = demands(pods)
    rights = {
        shape: Rights(cluster, queued, totals[queued.decision.queue, queued.decision.partition], now)
        for shape, queued in {each.shape: each for each in pods}.items()
    }
    if len(rights) > 1 and not are_within_guarantee(rights):  # it could be reclaimed in turn, and so on for ever
        for each in rights.values():
            each.forfeit()
    return rights


def are_within_guarantee(rights: Mapping[Hashable, Rights]) -> bool:
    """Of a job, it is the pods with GPUs that count: a gang's leader is often in a partition where it has no share."""
    with_gpus = [each for each in rights.values() if not each.demand.keys().isdisjoint(names.GPUS)]
    return all(each.within_guarantee for each in with_gpus or rights.values())
