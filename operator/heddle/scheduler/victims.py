"""Finds the cheapest pods to take away so that one pod fits.

Nodes are ranked all at once, from the census. Only those at the head of the ranking are then looked at pod by pod.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from heddle.cluster.allocation import Allocation, State
from heddle.cluster.arrays import Mask
from heddle.framework.cycle import CycleState
from heddle.framework.reasons import Change
from heddle.scheduler.lots import Task
from heddle.scheduler.placement import Placer
from heddle.scheduler.rights import Aim, Rights, Tier

LEVELS = 6  # of tier and priority that are ranked one by one, before all the rest together
EXAMINED = 64  # nodes for one pod, at most


class Victim(NamedTuple):
    tier: Tier
    pods: list[Allocation]  # which go together; the first is on the node in question


@dataclass
class Plan:
    slot: int
    victims: list[Victim]
    cost: tuple[Any, ...]


class Hunt:
    """For the pods of one shape, within one transaction."""

    def __init__(self, placer: Placer, rights: Rights, now: float) -> None:
        self._placer, self._cluster, self._rights, self._now = placer, placer.cluster, rights, now
        self._ranking: Iterator[list[int]] | None = None
        self._shortlist: list[int] = []
        self.obstacle = ""  # something passing that stood in the way

    def plans(self, task: Task, cycle: CycleState, region: Mask, wanted: int, spent: Counter[str]) -> list[Plan]:
        """Up to `wanted` plans, the cheapest first. `cycle` has failed its filters.

        `spent` is what earlier victims take from each disruption budget.
        """
        possible, tangled = region & cycle.home, np.zeros(len(region), np.bool_)
        for _, reason, nodes in cycle.rejections:
            if not reason.preemptible:
                possible &= ~nodes
            elif Change.ROOM not in reason.wakes:
                tangled |= nodes
        demand = cycle.demand
        self._ranking = self._ranking or _rank(self._placer, self._rights, demand, possible)
        plans: list[Plan] = []
        for _ in range(EXAMINED):
            if len(plans) == len(self._shortlist):  # a plan from a later list would have dearer victims
                self._shortlist = self._shortlist if plans else next(self._ranking, [])
            if len(plans) in (wanted, len(self._shortlist)):
                break
            slot = self._shortlist[len(plans)]
            if possible[slot] and (plan := self.plan(task, demand, slot, bool(tangled[slot]), spent)):
                plans.append(plan)
            else:
                del self._shortlist[len(plans)]
        return sorted(plans, key=lambda plan: plan.cost)

    def plan(
        self,
        task: Task,
        demand: dict[str, int],
        slot: int,
        tangled: bool,
        spent: Counter[str],
        only: set[str] | None = None,
    ) -> Plan | None:
        """A node is `tangled` if more than its resources rules it out, so that only the filters can tell what helps."""
        free = self._cluster.resources.free
        lacking = {resource: amount - int(free(resource)[slot]) for resource, amount in demand.items()}

        def scarce(victims: list[Victim]) -> list[str]:
            gone = [each.pod.requests for victim in victims for each in victim.pods if each.slot == slot]
            return [
                resource
                for resource, lack in lacking.items()
                if lack > 0 and lack > sum(each.get(resource) for each in gone)
            ]

        def enough(victims: list[Victim]) -> bool:
            return not scarce(victims) and (not tangled or self._passes(task, slot, victims))

        pool = self._pool(slot, None if tangled else scarce([]))
        pool = [victim for victim in pool if only is None or victim.pods[0].pod.uid in only]
        if not enough(pool):
            return None
        plans = []
        # Small victims waste the least room, and large ones are the fewest.
        for sign in (1, -1)[: len({victim.pods[0].pod.requests for victim in pool})]:
            chosen: list[Victim] = []
            for victim in sorted(pool, key=lambda victim, sign=sign: self._order(victim, sign)):  # type: ignore[misc]
                short = scarce(chosen)
                helps = tangled or any(
                    each.pod.requests.get(resource) for each in victim.pods if each.slot == slot for resource in short
                )
                if helps and self._allowed(victim, chosen, spent, short):
                    chosen.append(victim)
                    if enough(chosen):
                        plans.append(self._pruned(slot, chosen, enough))
                        break
        return min(plans, key=lambda plan: plan.cost, default=None)

    def _pool(self, slot: int, using: list[str] | None) -> list[Victim]:
        """Those on a node who may be taken: all, or just the users of some resources."""
        cluster, tiers = self._cluster, self._rights.tiers
        overdue = self._now - cluster.config.eviction.victim_timeout_seconds
        pool, pooled = [], set[Allocation]()
        for each in cluster.residents[slot].values():
            if using is not None and not any(map(each.pod.requests.get, using)):
                continue
            row = cluster.table.rows[each]
            if row >= len(tiers) or tiers[row] == Tier.NONE or 0 < each.pod.deleting < overdue:
                continue
            if each.state is State.ASSUMED and each.pod.uid not in self._placer.reserved:
                continue  # one of the claimant's own
            together = [each] if self._rights.aim is Aim.AWAIT else cluster.companions(each)
            if self._rights.aim is not Aim.AWAIT and any(other.state is State.ASSUMED for other in together):
                self.obstacle = "they are still being bound"
            elif together[-1] not in pooled:
                pool.append(Victim(Tier(tiers[row]), together))
                pooled.update(together)
        return pool

    def _order(self, victim: Victim, sign: int) -> tuple[Any, ...]:
        first = victim.pods[0]
        driver, priority, *rest = first.eviction_cost
        surplus = self._rights.surplus(first.decision.queue) if victim.tier is Tier.OVER_SHARE else 0
        size = (sign * first.pod.requests.gpus, sign * first.pod.requests.get("cpu"))
        if self._rights.aim is Aim.AWAIT:  # a service's pod may never end
            driver, priority = bool(first.pod.owner and first.pod.owner.kind in ("ReplicaSet", "StatefulSet")), 0
        return victim.tier, driver, priority, len(victim.pods), size, -surplus, *rest

    def _allowed(self, victim: Victim, chosen: list[Victim], spent: Counter[str], scarce: list[str]) -> bool:
        if victim.tier is Tier.FREE or self._rights.aim is Aim.AWAIT:
            return True
        before = [each for other in chosen for each in other.pods]
        if victim.tier is Tier.OVER_SHARE and not self._rights.keeps_guarantee(victim.pods, before, scarce):
            return False
        pods = [each.pod for each in (*before, *victim.pods) if each.state is State.BOUND]
        if obstacle := self._cluster.disruptions.obstacle(pods, self._now, spent):
            self.obstacle = obstacle
        return not obstacle

    def _passes(self, task: Task, slot: int, victims: list[Victim]) -> bool:
        with self._cluster.transaction():
            for each in {each for victim in victims for each in victim.pods}:
                self._cluster.remove(each)
            return bool(task.profile.run_filter(self._placer.imagine(task, self._now))[slot])

    def _pruned(self, slot: int, chosen: list[Victim], enough: Any) -> Plan:
        for victim in chosen[-2::-1]:
            if enough(fewer := [each for each in chosen if each is not victim]):
                chosen = fewer
        real = [victim for victim in chosen if victim.tier is not Tier.FREE]
        pods = [each.pod for victim in real for each in victim.pods]
        dearest = max((self._order(victim, 1)[:3] for victim in real), default=(Tier.FREE, False, 0))
        surplus = min(
            (self._rights.surplus(each.pods[0].decision.queue) for each in real if each.tier is Tier.OVER_SHARE),
            default=0,
        )
        cost = (
            dearest,
            len(pods),
            sum(pod.requests.gpus for pod in pods),
            -surplus,
            -min((pod.bound_at for pod in pods), default=0),
        )
        return Plan(slot, chosen, cost)


def _rank(placer: Placer, rights: Rights, demand: dict[str, int], possible: Mask) -> Iterator[list[int]]:
    """Lists of slots, for ever dearer victims. In each, the nodes that should need the fewest come first.

    It is no method, since its large arrays would then be part of a cycle, and outlive the hunt.
    """
    table, size = placer.cluster.table, len(possible)
    rows = np.flatnonzero((rights.tiers < Tier.NONE) & possible[table.slot[: len(rights.tiers)]])
    tiers, slots = rights.tiers[rows], table.slot[rows]
    levels = np.where(tiers == Tier.FREE, -np.inf, tiers * 2.0**33 + table.priority[rows])
    if rights.aim is Aim.AWAIT:
        levels[:] = 0  # no pod is dearer to wait for than another
    lacks = {resource: amount - placer.cluster.resources.free(resource) for resource, amount in demand.items()}
    sizes = {resource: table.requests(resource)[rows] for resource, lack in lacks.items() if (lack[possible] > 0).any()}
    left = levels
    for number in range(LEVELS + 1):
        if not len(left):
            return
        level = left.min() if number < LEVELS else np.inf
        left, taken = left[left > level], levels <= level
        enough, count = np.bincount(slots[taken], minlength=size) > 0, np.zeros(size)
        for resource, amounts in sizes.items():
            enough &= np.bincount(slots, amounts * taken, size) >= lacks[resource]
            largest = np.ones(size)
            np.maximum.at(largest, slots, amounts * taken)
            coming = np.bincount(slots, amounts * (tiers == Tier.FREE), size)
            count = np.maximum(count, np.ceil((lacks[resource] - coming) / largest))
        found = np.flatnonzero(enough)
        if len(found):
            found = np.roll(found, placer.rng.randrange(len(found)))
            yield found[np.argsort(count[found], kind="stable")].tolist()
