"""Who may be a victim, and which victims cost the least. Preemption and reservation differ only in this."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from heddle.cluster.allocation import Allocation, State
from heddle.cluster.allocation_table import VACANT
from heddle.cluster.arrays import Mask, Scores, Slots
from heddle.cluster.gangs import gang_key
from heddle.model import names
from heddle.scheduler.budgets import Disruptions, Obstacle
from heddle.scheduler.cycle import CycleRunner
from heddle.scheduler.eviction import Evictions
from heddle.scheduler.holds import HeldRoom, Rank
from heddle.scheduler.preemption.rights import Rights, Taken
from heddle.scheduler.queue.pods import QueuedPod

LONG_GRACE = 600  # seconds; a pod that takes longer to end is evicted or waited for only if no other will do


class Tier(IntEnum):
    """The order in which victims are taken."""

    FREE = 0  # terminating already, or a nomination that it outranks
    BORROWER = 1
    OVER_SHARE = 2
    LOWER_PRIORITY = 3
    AWAITED = 4  # not evicted, but waited for
    NONE = 5


_TIERS = list(Tier)
RECLAIMED = (Tier.BORROWER, Tier.OVER_SHARE)


class Cost(NamedTuple):
    obstructed: bool = False  # only in a search that overlooks obstacles
    slow: bool = False
    displaces: bool = False  # a nomination, whose victims then went in vain
    tier: Tier = Tier.FREE
    breaches: bool = False  # it takes its queue below the guarantee
    last_resort: bool = False  # a driver or the first of a series, on which the rest of its job depends
    priority: int = 0


class Victim(NamedTuple):
    pods: list[Allocation]  # which go together; the first is the one that is in the way
    cost: Cost
    is_surplus: bool = False  # its gang goes on without it

    @property
    def tier(self) -> Tier:
        return self.cost.tier

    @property
    def is_evicted(self) -> bool:
        return Tier.FREE < self.tier < Tier.AWAITED


class Toll(NamedTuple):
    """What is left to know of victims that a dry run has removed."""

    disruptions: Disruptions
    largest: Taken = {}


def pods_of(victims: list[Victim]) -> list[Allocation]:
    return [each for victim in victims for each in victim.pods]


def joined(victims: list[Victim], further: Victim) -> list[Victim]:
    """A gang that goes whole takes in its surplus members, so that none of them can be spared and left alone."""
    if further.is_surplus or not (further.is_evicted and further.pods[0].decision.gang):
        return [*victims, further]
    key = gang_key(further.pods[0])
    own = [each for each in victims if each.is_surplus and gang_key(each.pods[0]) == key]
    pods = list(dict.fromkeys([*further.pods, *pods_of(own)]))
    return [*(each for each in victims if each not in own), further._replace(pods=pods)]


def is_overdue(runner: CycleRunner, allocation: Allocation) -> bool:
    """A pod that has long outlived its grace period may never go."""
    return 0 < allocation.pod.deleting < runner.now - runner.cluster.config.eviction.victim_timeout_seconds


class VictimPolicy(ABC):
    """For the pods of one shape.

    Its arrays are by row of the allocation table, as the rows were when the policy was made. A rolled-back transaction
    gives every allocation its row back, and the only allocations added meanwhile are the preemptor's own.
    """

    def __init__(self, runner: CycleRunner) -> None:
        self._runner, self._table = runner, runner.cluster.table
        table = self._table
        self.tiers: NDArray[np.int8] = np.full(len(table.state), Tier.NONE, np.int8)
        self.slow: Mask = np.where(table.deleting > 0, table.deleting - runner.now, table.grace) > LONG_GRACE
        self._some_are_slow = bool(self.slow.any())
        self._terminating = table.state == State.TERMINATING
        self._running = ~table.non_evictable & (table.state != VACANT) & (table.state >= State.ASSUMED)
        self._running &= ~self._terminating

    @property
    def has_victims(self) -> bool:
        return bool((self.tiers < Tier.NONE).any())

    @cached_property
    def has_quick_victims(self) -> bool:
        return bool(((self.tiers < Tier.NONE) & ~self.slow).any())

    def victims(self, allocation: Allocation) -> list[Victim]:
        """The ways in which it may go: a surplus member has two."""
        row = self._table.rows[allocation]
        tier = _TIERS[self.tiers.item(row)] if row < len(self.tiers) else Tier.NONE
        if tier is Tier.NONE or is_overdue(self._runner, allocation):
            return []
        return self._victims(allocation, tier)

    @abstractmethod
    def _victims(self, allocation: Allocation, tier: Tier) -> list[Victim]: ...

    @abstractmethod
    def levels(self, rows: Slots) -> Scores:
        """Roughly the victims' costs, for many rows at once."""

    @abstractmethod
    def allows(self, victim: Victim, chosen: list[Victim], scarce: Collection[str], toll: Toll) -> bool:
        """Whether it may go as well as those `chosen`, for the sake of the `scarce` resources."""

    def toll(self, earlier: Toll, victims: list[Victim]) -> Toll:
        return earlier

    def breaches(self, victims: list[Victim]) -> bool:
        return False

    def surplus(self, victim: Victim) -> float:
        """Of two victims otherwise alike, the one with more of this goes."""
        return 0

    def _is_slow(self, pods: list[Allocation]) -> bool:
        return self._some_are_slow and any(self.slow.item(self._table.rows[each]) for each in pods)


Overlooks = Callable[[Victim, Obstacle], bool]


class EvictionPolicy(VictimPolicy):
    """For a nomination: the pods that the preemptor's rights let it evict, and the nominations that it outranks."""

    def __init__(
        self,
        runner: CycleRunner,
        evictions: Evictions,
        queued: QueuedPod,
        rights: Rights,
        rank: Rank,
        overlooks: Overlooks | None = None,
    ) -> None:
        super().__init__(runner)
        self._evictions, self._rights, self._rank, self._overlooks = evictions, rights, rank, overlooks
        self._own_gang = (queued.pod.namespace, queued.decision.gang) if queued.decision.gang else None
        self.met: dict[Obstacle, None] = {}  # those that have kept a victim from being taken
        table, tiers = self._table, self.tiers
        lower = table.priority < rights.priority
        if rights.queue:
            lower &= table.queue == table.queues.get(rights.queue, -1)
        nominated = table.state == State.NOMINATED
        self._breaching = np.zeros(len(tiers), np.bool_)

        if rights.preempts:
            tiers[self._running & lower] = Tier.LOWER_PRIORITY
        if rights.guaranteed:
            tiers[self._running & self._over_share()] = Tier.OVER_SHARE
            tiers[nominated] = Tier.FREE
        if rights.reclaims:
            tiers[self._running & table.borrower] = Tier.BORROWER
        if rights.preempts or rights.reclaims:
            tiers[self._terminating] = Tier.FREE
        tiers[nominated & (lower | table.borrower)] = Tier.FREE

    def _over_share(self) -> Mask:
        """Roughly, and never too few: `allows` has the last word."""
        cluster, table, rights = self._runner.cluster, self._table, self._rights
        over, limits = np.zeros(len(self.tiers), np.bool_), cluster.usage.shares(rights.partition)[rights.queue].limits
        for resource, amount in rights.demand.items():
            surplus = np.array([*(rights.surplus(queue, resource) for queue in table.queues), 0])
            if not surplus.any():
                continue
            above = surplus[table.queue] > 0
            if resource in names.GPUS:
                self._breaching |= above & (table.requests(resource) > surplus[table.queue])
            elif resource not in limits:
                above &= cluster.resources.free(resource)[table.slot] < amount
            over |= above
        without_gpus = np.logical_and.reduce([table.requests(each) == 0 for each in rights.telling])
        if (without_gpus & self._running).any():
            over |= without_gpus & table.in_queues(rights.displaces_cpu_work)
        if over.any():
            self._breaching |= table.in_queues(rights.is_remote)
        counted: Mask = over & cluster.nodes.members(rights.partition)[table.slot]
        return counted

    def _victims(self, allocation: Allocation, tier: Tier) -> list[Victim]:
        if gang_key(allocation) == self._own_gang and allocation.state is not State.TERMINATING:
            return []
        if isinstance(allocation, HeldRoom):
            return [Victim([allocation], Cost(displaces=True))] if self._may_displace(allocation) else []
        if tier is Tier.FREE:
            return [Victim([allocation], Cost(slow=self._is_slow([allocation])))]
        found, whole = [], self._evictions.whole_gang(allocation)
        if len(whole) > 1 and self._runner.cluster.gangs.surplus(allocation):
            found.append(self._victim([allocation], tier, is_surplus=True))
        # Whatever the first member has done, priority is what counts for those in the preemptor's own queue.
        peers = [each for each in whole if tier is Tier.LOWER_PRIORITY or each.decision.queue == self._rights.queue]
        if tier is Tier.BORROWER or all(each.pod.spec.priority < self._rights.priority for each in peers):
            found.append(self._victim(whole, tier))
        return found

    def _victim(self, pods: list[Allocation], tier: Tier, *, is_surplus: bool = False) -> Victim:
        first = pods[0].pod
        is_first_index = is_surplus and any(first.labels.get(key) == "0" for key in names.INDEX_LABELS)
        cost = Cost(
            slow=self._is_slow(pods),
            tier=tier,
            breaches=tier is Tier.OVER_SHARE and self._rights.breaches([pods]),
            last_resort=first.driver or is_first_index,
            priority=max(each.pod.spec.priority for each in pods),
        )
        victim = Victim(pods, cost, is_surplus)
        if self._overlooks and any(self.obstacles(victim, Disruptions())):
            return victim._replace(cost=cost._replace(obstructed=True))
        return victim

    def _may_displace(self, part: HeldRoom) -> bool:
        """Without reclaim, a guarantee is no reason to take room that others have been evicted from."""
        if self._rank >= part.hold.rank:
            return False
        rights, borrows = self._rights, self._table.borrower.item(self._table.rows[part])
        by_guarantee = rights.guaranteed and part.hold.rank.beyond_guarantee and part.decision.queue != rights.queue
        return rights.outranks(part) or by_guarantee or (rights.reclaims and borrows)

    def levels(self, rows: Slots) -> Scores:
        table = self._table
        tiers = np.where(table.state[rows] == State.NOMINATED, np.int8(Tier.AWAITED), self.tiers[rows])
        slow, is_free = self.slow[rows], tiers == Tier.FREE
        protected = (table.protected_until[rows] > self._runner.now) & ~is_free
        steps = ((protected * np.int8(2) + slow) * np.int8(len(Tier)) + tiers) * np.int8(2) + self._breaching[rows]
        priorities_per_step = 2.0**33
        return np.where(is_free & ~slow, -np.inf, steps * priorities_per_step + table.priority[rows])

    def surplus(self, victim: Victim) -> float:
        if victim.tier is not Tier.OVER_SHARE:
            return 0
        usage = self._runner.cluster.usage
        return usage.share_ratio(victim.pods[0].decision.queue, self._rights.partition).of_guarantee

    def breaches(self, victims: list[Victim]) -> bool:
        return self._rights.breaches([each.pods for each in victims if each.tier is Tier.OVER_SHARE])

    def toll(self, earlier: Toll, victims: list[Victim]) -> Toll:
        evicted = [each for each in victims if each.is_evicted]
        largest = self._rights.loss([each.pods for each in evicted if each.tier is Tier.OVER_SHARE], earlier.largest)
        return Toll(earlier.disruptions + self._evictions.cost(pods_of(evicted)), largest.largest)

    def allows(self, victim: Victim, chosen: list[Victim], scarce: Collection[str], toll: Toll) -> bool:
        if victim.tier is Tier.FREE:
            return True
        *others, victim = joined([each for each in chosen if each.is_evicted], victim)
        if victim.is_surplus:
            key = gang_key(victim.pods[0])
            gone = sum(each.is_surplus and gang_key(each.pods[0]) == key for each in others)
            if gone >= self._runner.cluster.gangs.surplus(victim.pods[0]):
                return False
        if victim.tier is Tier.OVER_SHARE:
            earlier = self._rights.loss([each.pods for each in others], toll.largest)
            if not self._rights.may_reclaim(victim.pods, earlier, scarce):
                return False
        for obstacle in self.obstacles(victim, toll.disruptions + self._evictions.cost(pods_of(others))):
            if not (self._overlooks and self._overlooks(victim, obstacle)):
                self.met[obstacle] = None
                return False
        return True

    def obstacles(self, victim: Victim, planned: Disruptions) -> Iterator[Obstacle]:
        now, evictions = self._runner.now, self._evictions
        for each in victim.pods:
            if each.protected_until == math.inf and self._stays_protected(each, victim.pods):
                yield Obstacle(f"{each.pod} is not preemptible")
            elif now < each.protected_until < math.inf:
                yield Obstacle(f"{each.pod} has not run for its minRuntime", until=each.protected_until)
        if passing := evictions.obstacle(victim.pods, now, None):
            yield passing
        if budget := evictions.budgets.objection([each.pod for each in victim.pods], planned):
            yield budget

    def _stays_protected(self, allocation: Allocation, group: list[Allocation]) -> bool:
        """A pod that became non-preemptible while it ran was never held to the guarantee, and so is now."""
        if allocation.decision.protected:
            return True
        if any(each.pod.requests.gpus and not each.protection.lasting for each in group):
            return False
        home, nothing_more = self._rights.partition, [(name, 0) for name, _ in allocation.pod.requests.amounts]
        usage = self._runner.cluster.usage
        return not (allocation.decision.borrowed or usage.unguaranteed(allocation.decision.queue, home, nothing_more))


class WaitingPolicy(VictimPolicy):
    """For a reservation: any pod that will end may be waited for, and an endless one that could then be evicted."""

    def __init__(self, runner: CycleRunner, evicting: EvictionPolicy, shuns: Callable[[Allocation], bool]) -> None:
        super().__init__(runner)
        self._evicting, self._shuns = evicting, shuns
        self.tiers[self._running & (~self._table.endless | (evicting.tiers < Tier.NONE))] = Tier.AWAITED
        self.tiers[self._terminating] = Tier.FREE

    def _victims(self, allocation: Allocation, tier: Tier) -> list[Victim]:
        if tier is Tier.AWAITED and allocation.pod.endless:
            return self._evicting.victims(allocation)
        if self._shuns(allocation):
            return []
        return [Victim([allocation], Cost(slow=tier is Tier.FREE and self._is_slow([allocation]), tier=tier))]

    def levels(self, rows: Slots) -> Scores:
        return np.zeros(len(rows))

    def allows(self, victim: Victim, chosen: list[Victim], scarce: Collection[str], toll: Toll) -> bool:
        return not victim.is_evicted or self._evicting.allows(victim, chosen, scarce, toll)

    def toll(self, earlier: Toll, victims: list[Victim]) -> Toll:
        return self._evicting.toll(earlier, victims)
