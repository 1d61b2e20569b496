"""Pod affinity and anti-affinity, required and preferred, the pod's own and those of the pods already placed."""

from typing import Annotated

import numpy as np
from pydantic import Field

from heddle.api.schema import Model
from heddle.framework import MAX_SCORE, Mask, Plugin, Rejections, Scores, Slots, reasons
from heddle.framework.cycle import CycleState
from heddle.match.expr import Has, Not, all_of
from heddle.match.facts import HELD
from heddle.match.terms import Term, terms_of
from heddle.model.wire import Json


class AffinityArgs(Model):
    hard_pod_affinity_weight: Annotated[int, Field(ge=0, le=100)] = 1
    ignore_preferred_terms_of_existing_pods: bool = False


class InterPodAffinity(Plugin):
    def __init__(self, args: Json) -> None:
        self._args = AffinityArgs.model_validate(args)

    def filter(self, cycle: CycleState) -> Rejections:
        nodes, counts = cycle.cluster.nodes, cycle.cluster.counts
        own = [term for term in terms_of(cycle.pod.spec.affinity, cycle.pod.namespace) if not term.weight]
        if attracting := [term for term in own if term.attracts]:
            yield reasons.NO_AFFINITY, self._far(cycle, attracting)
        for term in own:
            if not term.attracts:
                yield reasons.ANTI_AFFINITY, nodes.label(term.key).fold(counts.matching(term.selects)) > 0
        for term in self._theirs(cycle):
            if not (term.attracts or term.weight):
                yield reasons.THEIR_ANTI_AFFINITY, nodes.label(term.key).fold(counts.marked(term)) > 0

    def score(self, cycle: CycleState, nodes: Slots) -> Scores | None:
        counts = cycle.cluster.counts
        own = [term for term in terms_of(cycle.pod.spec.affinity, cycle.pod.namespace) if term.weight]
        if not own and self._args.ignore_preferred_terms_of_existing_pods:
            return None
        tallies = [(term, counts.matching(term.selects)) for term in own]
        tallies += [(term, counts.marked(term)) for term in self._theirs(cycle) if term.weight or term.attracts]
        if not tallies:
            return None
        total = np.zeros(len(nodes))
        for term, tally in tallies:
            weight = term.weight or self._args.hard_pod_affinity_weight
            total += cycle.cluster.nodes.label(term.key).fold(tally)[nodes] * (weight if term.attracts else -weight)
        lowest, highest = total.min(), total.max()
        return np.floor(MAX_SCORE * ((total - lowest) / (highest - lowest))) if highest > lowest else None

    @staticmethod
    def _theirs(cycle: CycleState) -> list[Term]:
        """The terms of placed pods that select this one."""
        terms = cycle.cluster.counts.terms
        return terms.matching(cycle.facts) if terms else []

    @staticmethod
    def _far(cycle: CycleState, terms: list[Term]) -> Mask:
        """A neighbour counts only if it matches every term. The first pod of a group may start anywhere."""
        wanted = all_of(*(term.selects for term in terms))
        tally = cycle.cluster.counts.matching(all_of(wanted, Not(Has(HELD))))
        columns = [cycle.cluster.nodes.label(term.key) for term in terms]
        near = [column.fold(tally) > 0 for column in columns]
        if not any(mask.any() for mask in near) and wanted.matches(cycle.facts):
            near = [column.codes > 0 for column in columns]
        far: Mask = ~np.logical_and.reduce(near)
        return far
