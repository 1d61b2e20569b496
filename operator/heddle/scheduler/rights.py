"""Whose room a waiting pod may take. Preemption, reclaim and reservation differ only in this."""

from collections import Counter
from collections.abc import Iterable
from enum import Enum, IntEnum, auto

import numpy as np

from heddle.cluster.allocation import Allocation, State
from heddle.cluster.allocation_table import VACANT
from heddle.cluster.state import Cluster
from heddle.cluster.usage import HELD_OR_TERMINATING, USED
from heddle.queues.shares import exceeds
from heddle.queues.tree import QueueNode
from heddle.scheduler.lots import Task


class Tier(IntEnum):
    """The order in which victims are taken."""

    FREE = 0  # on its way out already, or only a hold that must give way
    BORROWER = 1
    OVER_SHARE = 2
    LOWER_PRIORITY = 3
    NONE = 4


class Aim(Enum):
    EVICT = auto()
    CONFIRM = auto()  # check that room which was freed earlier is still coming
    AWAIT = auto()  # plan to wait for pods to end by themselves


class Rights:
    def __init__(self, cluster: Cluster, task: Task, demand: Counter[str], aim: Aim) -> None:
        """`demand` is that of all the pods that are to be placed with this one in its queue and partition."""
        self._cluster, self._usage, self.aim = cluster, cluster.usage, aim
        self._queue, self._partition = task.settings.decision.queue, task.settings.partition
        self._priority, self._path = task.pod.spec.priority, cluster.usage.tree.path(self._queue)
        # Counted up from the leaf: how many of its queues would stay within their guarantees.
        self.entitled = next(
            (up for up, each in enumerate(reversed(self._path)) if not self._within(each, demand)), len(self._path)
        )
        evicts = aim is Aim.EVICT and task.pod.spec.preemption_policy != "Never"
        declared = cluster.catalog.partitions.valid.get(self._partition)
        self.reclaims = bool(evicts and declared and declared.reclaim)
        rivals = [self._usage.priorities[self._queue]] if self._queue else self._usage.priorities.values()
        self.preempts = evicts and task.profile.preempts and any(min(each) < self._priority for each in rivals if each)

    @property
    def any(self) -> bool:
        return self.reclaims or self.preempts or self._usage.holds > 0 or self.aim is not Aim.EVICT

    def survey(self) -> None:
        """Gives each row of the census its tier. Rows change hands when a transaction is undone, so call it anew."""
        table = self._cluster.table
        held, leaving = table.state == State.HELD, table.state == State.TERMINATING
        tiers = self.tiers = np.full(len(held), Tier.NONE, np.int8)
        lower = table.priority < self._priority
        if self._queue:
            lower &= table.queue == table.queues.get(self._queue, -1)
        over = np.zeros(len(held), np.bool_)
        if self.entitled and (self.reclaims or self._usage.holds):
            over = np.array([self._over(queue) for queue in table.queues], np.bool_)[table.queue]
        if self.preempts:
            tiers[lower] = Tier.LOWER_PRIORITY
        if self.reclaims:
            tiers[over], tiers[table.borrower] = Tier.OVER_SHARE, Tier.BORROWER
        if self.aim is Aim.AWAIT:
            tiers[:] = Tier.LOWER_PRIORITY
        tiers[held | leaving | table.non_evictable | (table.state == VACANT)] = Tier.NONE
        if self.reclaims or self.preempts or self.aim is not Aim.EVICT:
            tiers[leaving] = Tier.FREE
        if self.aim is Aim.EVICT:
            tiers[held & (lower | over)] = Tier.FREE

    def keeps_guarantee(self, victims: list[Allocation], before: Iterable[Allocation], scarce: Iterable[str]) -> bool:
        """Whether the victims' queues, less these and the pods taken `before`, still have what they are guaranteed.

        It is enough that they do in one resource that the victims use and the claimant is short of.
        """
        tree, nodes, queue = self._usage.tree, self._cluster.nodes, victims[0].decision.queue
        for queue_node in self._apart(queue)[1]:
            guarantee, taken = self._usage.shares(self._partition)[queue_node.name].guarantee, Counter[str]()
            for each in (*before, *victims):
                if (
                    queue_node in tree.path(each.decision.queue)
                    and nodes.members(self._partition)[each.slot]
                    and each.state is State.BOUND
                ):
                    taken.update(dict(each.pod.requests.amounts))
            measured = [resource for resource in guarantee if victims[0].pod.requests.get(resource)]
            used, fleeting = (
                self._usage.account(kind, queue_node.name, self._partition) for kind in (USED, HELD_OR_TERMINATING)
            )
            telling = [resource for resource in measured if resource in scarce] or measured
            if measured and all(
                exceeds(guarantee[each], used[each] - fleeting[each] - taken[each]) for each in telling
            ):
                return False
        return True

    def surplus(self, queue: str) -> float:
        """Of two victims otherwise alike, the one whose queue is further above its guarantee goes."""
        unpromised, ratio, _ = self._usage.share_ratio(queue, self._partition)
        return float("inf") if unpromised else ratio

    def _within(self, queue_node: QueueNode, demand: Counter[str]) -> bool:
        share = self._usage.shares(self._partition).get(queue_node.name)
        if not (share and share.sound):
            return False
        used = self._usage.account(USED, queue_node.name, self._partition)
        measured = demand.keys() & share.guarantee.keys()
        return bool(measured) and not any(
            exceeds(used[each] + demand[each], share.guarantee[each]) for each in measured
        )

    def _apart(self, queue: str) -> tuple[int, list[QueueNode]]:
        """Below the queue that the two have in common: how many levels the claimant has, and the other's levels."""
        theirs = self._usage.tree.path(queue)
        common = sum(one is other for one, other in zip(self._path, theirs, strict=False))
        return len(self._path) - common, [
            each for each in theirs[common:] if each.name in self._usage.shares(self._partition)
        ]

    def _over(self, queue: str) -> bool:
        levels, theirs = self._apart(queue)
        if not 0 < levels <= self.entitled:
            return False
        shares = self._usage.shares(self._partition)
        return all(shares[each.name].sound and exceeds(self.surplus(each.name), 1) for each in theirs)
