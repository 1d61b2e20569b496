"""Who may be a victim, and which victims cost the least. Preemption and reservation differ only in this."""

from abc import ABC, abstractmethod
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from heddle.cluster.allocation import Allocation, State
from heddle.cluster.allocation_table import VACANT
from heddle.cluster.arrays import Scores, Slots
from heddle.cluster.gangs import gang_key
from heddle.scheduler.budgets import Disruptions
from heddle.scheduler.cycle import CycleRunner
from heddle.scheduler.eviction import Evictions
from heddle.scheduler.holds import HeldRoom, HoldKind, Rank
from heddle.scheduler.preemption.rights import Rights
from heddle.scheduler.queue.pods import QueuedPod


class Tier(IntEnum):
    """The order in which victims are taken."""

    FREE = 0  # terminating already, or only a hold that must give way
    BORROWER = 1
    OVER_SHARE = 2
    LOWER_PRIORITY = 3
    AWAITED = 4  # not evicted, but waited for
    NONE = 5


_TIERS = list(Tier)


class Victim(NamedTuple):
    tier: Tier
    pods: list[Allocation]  # which go together; the first is on the node in question


class Cost(NamedTuple):
    tier: Tier
    last_resort: bool  # a driver, whose whole job goes with it; or, to wait for, a pod that may never end
    priority: int


def pods_of(victims: list[Victim]) -> list[Allocation]:
    return [each for victim in victims for each in victim.pods]


def is_overdue(runner: CycleRunner, allocation: Allocation) -> bool:
    """A pod that has long outlived its grace period may never go."""
    return 0 < allocation.pod.deleting < runner.now - runner.cluster.config.eviction.victim_timeout_seconds


class VictimPolicy(ABC):
    """For the pods of one shape.

    `tiers` has the tier of each row of the allocation table, as the rows were when the policy was made. A rolled-back
    transaction gives every allocation its row back, and the only allocations added meanwhile are the preemptor's own.
    """

    def __init__(self, runner: CycleRunner) -> None:
        self._runner, self._table = runner, runner.cluster.table
        self.tiers: NDArray[np.int8] = np.full(len(self._table.state), Tier.NONE, np.int8)
        self.obstacle = ""  # something passing that kept a victim from being taken
        table = self._table
        self._evictable = ~table.non_evictable & (table.state != VACANT)
        self._held, self._terminating = table.state == State.HELD, table.state == State.TERMINATING
        self._running = self._evictable & ~self._held & ~self._terminating

    def victim(self, allocation: Allocation) -> Victim | None:
        row = self._table.rows[allocation]
        tier = _TIERS[self.tiers.item(row)] if row < len(self.tiers) else Tier.NONE
        if tier is Tier.NONE or is_overdue(self._runner, allocation):
            return None
        return self._victim(allocation, tier)

    @abstractmethod
    def _victim(self, allocation: Allocation, tier: Tier) -> Victim | None: ...

    @abstractmethod
    def levels(self, rows: Slots) -> Scores:
        """Roughly `cost`, for many rows at once."""

    @abstractmethod
    def cost(self, victim: Victim) -> Cost: ...

    def surplus(self, victim: Victim) -> float:
        """Of two victims otherwise alike, the one with more of this goes."""
        return 0

    def disruptions(self, victims: list[Victim]) -> Disruptions:
        return Disruptions()

    def allows(self, victim: Victim, chosen: list[Victim], scarce: list[str], planned: Disruptions) -> bool:
        """Whether it may go as well as those `chosen`, for the sake of the `scarce` resources."""
        return True


class EvictionPolicy(VictimPolicy):
    """For a nomination: the pods that the preemptor's rights let it evict, and the holds that it outranks."""

    def __init__(
        self, runner: CycleRunner, evictions: Evictions, queued: QueuedPod, rights: Rights, rank: Rank
    ) -> None:
        super().__init__(runner)
        self._evictions, self._rights, self._rank = evictions, rights, rank
        self._own_gang = (queued.pod.namespace, queued.decision.gang) if queued.decision.gang else None
        table, tiers = self._table, self.tiers
        lower = table.priority < rights.priority
        if rights.queue:
            lower &= table.queue == table.queues.get(rights.queue, -1)
        over = np.zeros(len(tiers), np.bool_)
        if rights.levels_within_guarantee and (rights.reclaims or self._held.any()) and table.queues:
            over = np.array([rights.is_over_guarantee(queue) for queue in table.queues], np.bool_)[table.queue]

        if rights.preempts:
            tiers[self._running & lower] = Tier.LOWER_PRIORITY
        if rights.reclaims:
            tiers[self._running & over] = Tier.OVER_SHARE
            tiers[self._running & table.borrower] = Tier.BORROWER
        if rights.preempts or rights.reclaims:
            tiers[self._terminating] = Tier.FREE
        tiers[self._held & (lower | over | table.borrower)] = Tier.FREE

    def _victim(self, allocation: Allocation, tier: Tier) -> Victim | None:
        if isinstance(allocation, HeldRoom):
            return Victim(tier, [allocation]) if self._may_displace(allocation) else None
        if tier is Tier.FREE:
            return Victim(tier, [allocation])
        if gang_key(allocation) == self._own_gang:
            return None
        group = self._evictions.group(allocation)
        if tier is Tier.LOWER_PRIORITY and any(each.pod.spec.priority >= self._rights.priority for each in group):
            return None
        return Victim(tier, group)

    def _may_displace(self, part: HeldRoom) -> bool:
        if self._rank >= part.hold.rank or gang_key(part) == self._own_gang:
            return False
        # Without reclaim, a guarantee is no reason to take room that others have been evicted from.
        return part.hold.kind is HoldKind.RESERVATION or self._rights.reclaims or self._rights.outranks(part)

    def levels(self, rows: Slots) -> Scores:
        tiers = self.tiers[rows]
        priorities_per_tier = 2.0**33
        return np.where(tiers == Tier.FREE, -np.inf, tiers * priorities_per_tier + self._table.priority[rows])

    def cost(self, victim: Victim) -> Cost:
        priority = max(each.pod.spec.priority for each in victim.pods)
        return Cost(victim.tier, victim.pods[0].pod.driver, priority)

    def surplus(self, victim: Victim) -> float:
        return self._rights.surplus(victim.pods[0].decision.queue) if victim.tier is Tier.OVER_SHARE else 0

    def disruptions(self, victims: list[Victim]) -> Disruptions:
        return self._evictions.cost(pods_of(victims))

    def allows(self, victim: Victim, chosen: list[Victim], scarce: list[str], planned: Disruptions) -> bool:
        if victim.tier is Tier.FREE:
            return True
        before = pods_of(chosen)
        if victim.tier is Tier.OVER_SHARE and not self._rights.keeps_guarantee(victim.pods, before, scarce):
            return False
        obstacle = self._evictions.obstacle(victim.pods, self._runner.now, planned + self.disruptions(chosen))
        self.obstacle = obstacle or self.obstacle
        return not obstacle


class WaitingPolicy(VictimPolicy):
    """For a reservation: any pod may be waited for, and nobody is evicted."""

    def __init__(self, runner: CycleRunner) -> None:
        super().__init__(runner)
        self.tiers[self._running] = Tier.AWAITED
        self.tiers[self._terminating] = Tier.FREE

    def _victim(self, allocation: Allocation, tier: Tier) -> Victim:
        return Victim(tier, [allocation])

    def levels(self, rows: Slots) -> Scores:
        return np.zeros(len(rows))

    def cost(self, victim: Victim) -> Cost:
        owner = victim.pods[0].pod.owner
        return Cost(victim.tier, bool(owner and owner.kind in ("ReplicaSet", "StatefulSet")), 0)
