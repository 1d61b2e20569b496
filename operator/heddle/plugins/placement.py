"""YARN's placement constraints: `placement`, `maxPer` and `prefer`."""

from functools import lru_cache

import numpy as np

from heddle.cluster.constraint_masks import counts_in, satisfied
from heddle.framework import Plugin, Reason, Rejections, Scores, Slots, reasons, relative_to_best
from heddle.framework.cycle import CycleState
from heddle.match.expr import Count, Has, Not, conjuncts
from heddle.policy.constraints import Constraint

_SHOWN = 200  # characters of a constraint, in a message


@lru_cache(maxsize=1024)
def _reason(constraint: Constraint) -> Reason:
    counts = counts_in(constraint.expr)
    if any(count.least for count in counts):
        # Evicting pods cannot help where a constraint needs them.
        reason = reasons.WANTS_COMPANY._replace(preemptible=any(not count.least for count in counts))
    else:
        reason = reasons.OVER_LIMIT if counts else reasons.LACKS_ATTRIBUTES
    source = f' (policy "{constraint.policy.name}")' if constraint.policy else ""
    return reason.of(constraint.text[:_SHOWN] + source)


class Placement(Plugin):
    def pre_filter(self, cycle: CycleState) -> Reason | None:
        fault = cycle.settings.constraints.fault
        return reasons.INVALID.of(*fault) if fault else None

    def filter(self, cycle: CycleState) -> Rejections:
        cluster = cycle.cluster
        for constraint in cycle.settings.constraints.hard:
            fails = ~satisfied(cluster, constraint.expr, cycle.facts)
            for part in conjuncts(constraint.expr):
                if isinstance(part, Count) and part.scope != "NODE":
                    key = cluster.config.scopes.key(part.scope)
                    unlabelled = cluster.nodes.mask(Not(Has(key)))
                    yield reasons.NO_SCOPE_LABEL.of(key), unlabelled
                    fails &= ~unlabelled
            yield _reason(constraint), fails


class PlacementPreference(Plugin):
    def score(self, cycle: CycleState, nodes: Slots) -> Scores | None:
        if not (soft := cycle.settings.constraints.soft):
            return None
        total = np.zeros(len(nodes))
        for each in soft:
            total += each.weight * satisfied(cycle.cluster, each.expr, cycle.facts)[nodes]
        return relative_to_best(total)
