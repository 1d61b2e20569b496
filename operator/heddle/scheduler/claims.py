"""Simulates the whole placement of pods that do not fit yet. It always rolls back, and yields a claim."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from heddle.cluster.allocation import State
from heddle.cluster.arrays import Mask
from heddle.framework.cycle import CycleState
from heddle.scheduler.lots import Task, demands
from heddle.scheduler.placement import Placer
from heddle.scheduler.rights import Aim, Rights
from heddle.scheduler.victims import Hunt, Plan, Victim

# How many nodes' plans are compared: for a pod by itself, and for each of several.
COMPARED, COMPARED_IN_A_UNIT = 12, 3


@dataclass
class Claim:
    places: dict[Task, int] = field(default_factory=dict)
    victims: list[Victim] = field(default_factory=list)
    spent: Counter[str] = field(default_factory=Counter)  # of each disruption budget


class Claimant:
    def __init__(self, placer: Placer, tasks: list[Task], aim: Aim, now: float) -> None:
        self._placer, self._cluster, self._tasks, self._now = placer, placer.cluster, tasks, now
        totals = demands(tasks)
        self.rights = {
            shape: Rights(self._cluster, task, totals[task.decision.queue, task.decision.partition], aim)
            for shape, task in {task.shape: task for task in tasks}.items()
        }
        self.obstacle = ""

    def claim(self, region: Mask, pinned: Mapping[Task, int] | None = None) -> Claim | None:
        """A place for every pod, within the region or on the node that it is pinned to, or None."""
        if not any(rights.any for rights in self.rights.values()):
            return None
        cluster, claim = self._cluster, Claim()
        hunts = {shape: Hunt(self._placer, rights, self._now) for shape, rights in self.rights.items()}
        for rights in self.rights.values():
            rights.survey()
        with cluster.transaction():
            for task in self._tasks:
                hunt, nodes = hunts[task.shape], region
                if pinned:
                    hunt = Hunt(self._placer, self.rights[task.shape], self._now)
                    nodes = np.arange(len(region)) == pinned[task]
                slot = self._make_room(task, hunt, nodes, claim)
                self.obstacle = self.obstacle or hunt.obstacle
                if slot is None:
                    return None
                claim.places[task] = slot
                task.profile.dry_run_reserve(cycle := self._placer.imagine(task, self._now), cluster.nodes.names[slot])
                cluster.allocate(task.pod, task.settings.decision, slot, State.ASSUMED, cycle.marks)
        return claim

    def proposals(self) -> dict[str, list[Victim]]:
        """For a pod by itself: the victims on each of the best nodes, for extenders to choose from."""
        (task,), (rights,) = self._tasks, self.rights.values()
        cycle = self._placer.imagine(task, self._now)
        if not rights.any or task.profile.run_pre_filter(cycle) or task.profile.run_filter(cycle).any():
            return {}
        rights.survey()
        hunt = Hunt(self._placer, rights, self._now)
        plans = hunt.plans(task, cycle, self._cluster.nodes.present, COMPARED, Counter())
        return {self._cluster.nodes.names[plan.slot]: plan.victims for plan in plans}

    def _make_room(self, task: Task, hunt: Hunt, region: Mask, claim: Claim) -> int | None:
        cycle = self._placer.imagine(task, self._now)
        if task.profile.run_pre_filter(cycle):
            return None
        feasible = task.profile.run_filter(cycle) & region & cycle.home
        if feasible.any():
            # A pod by itself gets here only when an extender turned these nodes down.
            return (
                None
                if task.extender_result and len(self._tasks) == 1 and not task.pod.nominated
                else self._placer.best(task, cycle, feasible)
            )
        for plan in self._plans(task, hunt, cycle, region, claim):
            with self._cluster.transaction() as trial:
                taken = {each for victim in plan.victims for each in victim.pods}
                for each in taken:
                    self._cluster.remove(each)
                if task.profile.run_filter(self._placer.imagine(task, self._now))[plan.slot]:
                    trial.commit()
                    claim.victims += plan.victims
                    running = (each.pod for each in taken if each.state is State.BOUND)
                    claim.spent.update(self._cluster.disruptions.cost(running))
                    return plan.slot
        return None

    def _plans(self, task: Task, hunt: Hunt, cycle: CycleState, region: Mask, claim: Claim) -> list[Plan]:
        spent = claim.spent
        if not task.extender_result or task.extender_result.victims is None or len(self._tasks) > 1:
            return hunt.plans(task, cycle, region, COMPARED if len(self._tasks) == 1 else COMPARED_IN_A_UNIT, spent)
        slots = self._cluster.nodes.slots
        approved = [
            (slots[node], uids)
            for node, uids in task.extender_result.victims.items()
            if node in slots and region[slots[node]]
        ]
        plans = (hunt.plan(task, cycle.demand, slot, True, spent, only=uids) for slot, uids in approved)
        return sorted(filter(None, plans), key=lambda plan: plan.cost)
