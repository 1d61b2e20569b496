"""Finds the cheapest pods to take away so that one pod fits.

Nodes are ranked all at once, from the allocation table. Only those at the head of the ranking are then looked at pod
by pod. What comes out is only a proposal, which a dry run has yet to confirm.
"""

import itertools
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from heddle.cluster.allocation import Allocation, State
from heddle.cluster.arrays import Mask
from heddle.framework.cycle import CycleState
from heddle.framework.diagnosis import Diagnosis
from heddle.framework.reasons import Change
from heddle.scheduler.cycle import CycleRunner
from heddle.scheduler.dryrun import DryRun
from heddle.scheduler.preemption.conflicts import Conflicts
from heddle.scheduler.preemption.policy import Cost, Tier, Toll, Victim, VictimPolicy, joined, pods_of
from heddle.scheduler.queue.pods import QueuedPod

LEVELS = 6  # of tier and priority that are ranked one by one, before all the rest together
EXAMINED, EXAMINED_IN_VAIN = 64, 1024  # nodes for one pod, at most; and while none has victims
REMOTE_VICTIMS = 256  # on other nodes, that are considered for one pod: each costs a dry run
_SIZES_TRIED = 6
_SMALLEST_FIRST, _LARGEST_FIRST = 1, -1


class CandidateCost(NamedTuple):
    dearest: Cost
    pods: int
    gpus: int
    negated_surplus: float
    negated_start: float  # of the pod that has run the longest


class Candidate(NamedTuple):
    """A node, and who would have to leave it."""

    slot: int
    victims: list[Victim]
    cost: CandidateCost


class VictimSearch:
    """For the pods of one shape, within one dry run. The ranking is made once, and each pod goes on down it."""

    def __init__(self, runner: CycleRunner, policy: VictimPolicy) -> None:
        self._runner, self._policy = runner, policy
        self._ranking: Iterator[list[int]] | None = None
        self._shortlist: list[int] = []
        self._conflicts: Conflicts | None = None

    def candidates(
        self, queued: QueuedPod, cycle: CycleState, region: Mask, wanted: int, toll: Toll
    ) -> list[Candidate]:
        """Up to `wanted` of them, the cheapest first. `cycle` has been through its filters."""
        possible, needs_refilter = region & cycle.home, np.zeros(len(region), np.bool_)
        for _, reason, nodes in cycle.rejections:
            if not reason.preemptible:
                possible &= ~nodes
            elif Change.ROOM not in reason.wakes:
                needs_refilter |= nodes
        demand = cycle.demand
        self._ranking = self._ranking or _rank(self._runner, self._policy, demand, possible)
        if needs_refilter.any():
            self._conflicts = self._conflicts or Conflicts(self._runner.cluster, queued)
        found: list[Candidate] = []
        remote_left = REMOTE_VICTIMS
        # A node that is ranked by its quick victims may turn out to have only slow ones that can go.
        slow: dict[int, Candidate] = {}
        for examined in itertools.count():
            if examined >= (EXAMINED if found else EXAMINED * 4 if slow else EXAMINED_IN_VAIN):
                break
            if not self._shortlist:
                self._shortlist = next(self._ranking, [])
            # With some found, the next list is not worth a look: its victims are dearer.
            if len(found) in (wanted, len(self._shortlist)):
                break
            slot, candidate = self._shortlist[len(found)], None
            if possible[slot] and slot not in slow:
                remote = self._conflicts.near(slot) if self._conflicts and needs_refilter[slot] else []
                remote = remote if len(remote) <= remote_left else []
                remote_left -= len(remote)
                node = NodeSearch(self._runner, self._policy, queued, demand, slot, bool(needs_refilter[slot]), remote)
                candidate = node.cheapest(toll)
            if candidate and not (candidate.cost.dearest.slow and self._policy.has_quick_victims):
                found.append(candidate)
                continue
            if candidate:
                slow[slot] = candidate
            del self._shortlist[len(found)]
        if not found:
            self._shortlist += slow  # for the next pod of a gang
        return sorted(found or slow.values(), key=lambda candidate: candidate.cost)[:wanted]


class NodeSearch:
    """For one pod on one node."""

    def __init__(
        self,
        runner: CycleRunner,
        policy: VictimPolicy,
        queued: QueuedPod,
        demand: dict[str, int],
        slot: int,
        needs_refilter: bool,
        remote: Sequence[Allocation] = (),
    ) -> None:
        """A node `needs_refilter` if more than its resources rules it out: only the filters can tell what helps.

        `remote` pods are in the way from other nodes.
        """
        self._runner, self._policy, self._queued = runner, policy, queued
        residents = runner.cluster.residents[slot].values()
        self._slot, self._pods = slot, [*residents, *remote]
        # A claim that pods share is charged to one of them, and comes free only when all have gone.
        claims = [key for each in residents for key in each.pod.claims if key] if queued.pod.claims else []
        self._needs_refilter = needs_refilter or len(set(claims)) < len(claims)
        free = runner.cluster.resources.free
        lacking = {resource: amount - free(resource).item(slot) for resource, amount in demand.items()}
        self._lacking = {resource: lack for resource, lack in lacking.items() if lack > 0}

    def cheapest(self, toll: Toll, among: Collection[str] | None = None) -> Candidate | None:
        """`among` has the uids that an extender has approved."""
        pool = [victim for victim in self._pool() if among is None or victim.pods[0].pod.uid in among]
        if not (pool and self._enough(pool)):
            return None
        # Small victims waste the least room, and large ones are the fewest.
        sizes_differ = len({(victim.pods[0].pod.requests, len(victim.pods)) for victim in pool}) > 1
        directions = (_SMALLEST_FIRST, _LARGEST_FIRST) if sizes_differ else (_SMALLEST_FIRST,)
        orders = [sorted(pool, key=partial(self._order, direction=direction)) for direction in directions]
        choices = [self._choose(order, toll) for order in orders]
        if sizes_differ and not any(choices):
            # Cheap small victims may have used up what a queue or budget can lose. So each size gets to go first.
            firsts = {(each.pods[0].decision.queue, self._size(each)): each for each in reversed(orders[0])}
            reordered = (
                [first, *(each for each in order if each is not first)]
                for first in itertools.islice(firsts.values(), _SIZES_TRIED)
                for order in orders
            )
            choices = [self._choose(order, toll) for order in reordered]
        candidates = [self._candidate(self._pruned(chosen)) for chosen in choices if chosen]
        return min(candidates, key=lambda candidate: candidate.cost, default=None)

    def _pool(self) -> list[Victim]:
        pool: list[Victim] = []
        pooled: set[Allocation] = set()  # with their whole gangs
        for each in self._pods:
            may_help = self._needs_refilter or any(map(each.pod.requests.get, self._lacking))
            is_preemptors_own = each.pod.uid in self._runner.assumed
            if not may_help or is_preemptors_own or (each in pooled and not self._runner.cluster.gangs.surplus(each)):
                continue
            for victim in self._policy.victims(each):
                if victim.is_surplus:
                    pool.append(victim)
                elif each not in pooled:
                    pool.append(victim)
                    pooled.update(victim.pods)
        return pool

    def _choose(self, order: list[Victim], toll: Toll) -> list[Victim] | None:
        chosen: list[Victim] = []
        for victim in order:
            scarce = self._scarce(chosen)
            helps = self._needs_refilter or any(self._freed([victim], resource) for resource in scarce)
            is_chosen = victim.is_surplus and victim.pods[0] in pods_of(chosen)
            if helps and not is_chosen and self._policy.allows(victim, chosen, scarce, toll):
                chosen = joined(chosen, victim)
                if self._enough(chosen):
                    return chosen
        return None

    def _order(self, victim: Victim, direction: int) -> tuple[Any, ...]:
        pod = victim.pods[0].pod
        size = (direction * pod.requests.gpus, direction * pod.requests.get("cpu"))
        return victim.cost, len(victim.pods), size, -self._policy.surplus(victim), -pod.bound_at, pod.name

    def _size(self, victim: Victim) -> tuple[int, ...]:
        return len(victim.pods), *(self._freed([victim], resource) for resource in self._lacking)

    def _freed(self, victims: list[Victim], resource: str) -> int:
        return sum(each.pod.requests.get(resource) for each in pods_of(victims) if each.slot == self._slot)

    def _scarce(self, victims: list[Victim]) -> list[str]:
        return [resource for resource, lack in self._lacking.items() if lack > self._freed(victims, resource)]

    def _enough(self, victims: list[Victim]) -> bool:
        if self._scarce(victims):
            return False
        if not self._needs_refilter:
            return True
        with DryRun(self._runner) as dry_run:
            dry_run.remove(pods_of(victims))
            _, feasible = dry_run.runner.filter(self._queued)
            return not isinstance(feasible, Diagnosis) and bool(feasible[self._slot])

    def _pruned(self, chosen: list[Victim]) -> list[Victim]:
        """The last one was needed. Each before it is spared if the rest will do, the dearest first."""
        for victim in reversed(chosen[:-1]):
            if self._enough(fewer := [each for each in chosen if each is not victim]):
                chosen = fewer
        return chosen

    def _candidate(self, victims: list[Victim]) -> Candidate:
        costly = [victim for victim in victims if victim.tier is not Tier.FREE]
        dearest = max((victim.cost for victim in victims), default=Cost())
        pods = [each.pod for each in pods_of(costly)]
        surpluses = [self._policy.surplus(victim) for victim in costly if victim.tier is Tier.OVER_SHARE]
        cost = CandidateCost(
            dearest=dearest._replace(breaches=(len(costly) > 1 and self._policy.breaches(costly)) or dearest.breaches),
            pods=len(pods),
            gpus=sum(pod.requests.gpus for pod in pods),
            negated_surplus=-min(surpluses, default=0),
            negated_start=-min((pod.bound_at for pod in pods), default=0),
        )
        return Candidate(self._slot, victims, cost)


def _rank(runner: CycleRunner, policy: VictimPolicy, demand: dict[str, int], possible: Mask) -> Iterator[list[int]]:
    """Lists of slots, for ever dearer victims. In each, the nodes that should need the fewest come first.

    It is no method, since its large arrays would then be part of a reference cycle, and outlive the search.
    """
    table, size = runner.cluster.table, len(possible)
    rows = np.flatnonzero((policy.tiers < Tier.NONE) & possible[table.slot[: len(policy.tiers)]])
    slots, levels = table.slot[rows], policy.levels(rows)
    free_of_cost = (table.state[rows] == State.TERMINATING) & ~policy.slow[rows]
    lacks = {resource: amount - runner.cluster.resources.free(resource) for resource, amount in demand.items()}
    sizes = {resource: table.requests(resource)[rows] for resource, lack in lacks.items() if (lack[possible] > 0).any()}
    levels_left = levels
    for number in range(LEVELS + 1):
        if not len(levels_left):
            return
        level = levels_left.min() if number < LEVELS else np.inf
        levels_left = levels_left[levels_left > level]
        taken = levels <= level
        enough = np.bincount(slots[taken], minlength=size) > 0
        victims_needed = np.zeros(size)
        for resource, amounts in sizes.items():
            enough &= np.bincount(slots, amounts * taken, size) >= lacks[resource]
            largest = np.ones(size)
            np.maximum.at(largest, slots, amounts * taken)
            coming = np.bincount(slots, amounts * free_of_cost, size)
            victims_needed = np.maximum(victims_needed, np.ceil((lacks[resource] - coming) / largest))
        found = np.flatnonzero(enough)
        if len(found):
            found = np.roll(found, runner.rng.randrange(len(found)))
            yield found[np.argsort(victims_needed[found], kind="stable")].tolist()
