"""Finds the cheapest pods to take away so that a job stays within its queue's maximum. They may be on any node."""

import numpy as np

from heddle.cluster.usage import PROTECTED, Excess
from heddle.scheduler.dryrun import DryRun
from heddle.scheduler.preemption.policy import Tier, Toll, Victim, VictimPolicy, pods_of

_COMPARED = 256  # pods at a time, from the head of the ranking


class QuotaSearch:
    """For one maximum, within one dry run, from which it removes the victims."""

    def __init__(self, dry_run: DryRun, policy: VictimPolicy, excess: Excess, partition: str) -> None:
        self._dry_run, self._policy, self._excess = dry_run, policy, excess
        self._cluster = dry_run.runner.cluster
        self._counted = self._cluster.nodes.members(partition) & self._cluster.nodes.healthy

    def run(self, toll: Toll) -> tuple[list[Victim], Toll] | None:
        """None if there are too few."""
        victims, lack, resource = list[Victim](), self._excess.over, self._excess.resource
        table, rows = self._cluster.table, self._ranking()
        for start in range(0, len(rows), _COMPARED):
            ranked = (table.allocations[row] for row in rows[start : start + _COMPARED])
            pool = [victim for each in ranked if each for victim in self._policy.victims(each)]
            # The largest that does not overshoot, or else the smallest that does.
            sized = [(self._freed(victim), victim) for victim in pool]
            sized.sort(key=lambda pair: (pair[1].cost, -min(pair[0], lack), pair[0], -pair[1].pods[0].pod.bound_at))
            for _, offered in sized:
                victim = offered._replace(pods=[each for each in offered.pods if each in table.rows])
                is_left = victim.pods[:1] == offered.pods[:1]
                if is_left and (freed := self._freed(victim)) and self._policy.allows(victim, [], [resource], toll):
                    toll = self._policy.toll(toll, [victim])
                    self._dry_run.remove(pods_of([victim]))
                    victims.append(victim)
                    if (lack := lack - freed) <= 0:
                        return victims, toll
        return None

    def _ranking(self) -> list[int]:
        table, tree, policy = self._cluster.table, self._cluster.usage.tree, self._policy
        below = table.in_queues(lambda queue: tree.nodes[self._excess.queue] in tree.path(queue))
        sizes = table.requests(self._excess.resource)
        helps = (below & self._counted[table.slot] & (sizes > 0))[: len(policy.tiers)]
        rows = np.flatnonzero(helps & (policy.tiers < Tier.NONE))
        order = np.lexsort((sizes[rows], -np.minimum(sizes[rows], self._excess.over), policy.levels(rows)))
        ranked: list[int] = rows[order].tolist()
        return ranked

    def _freed(self, victim: Victim) -> int:
        tree, excess = self._cluster.usage.tree, self._excess
        return sum(
            each.pod.requests.get(excess.resource)
            for each in victim.pods
            if self._counted[each.slot]
            and not each.decision.borrowed
            and tree.nodes[excess.queue] in tree.path(each.decision.queue)
            and (each.protection.lasting if excess.kind == PROTECTED else excess.kind in ("", each.pod.namespace))
        )
