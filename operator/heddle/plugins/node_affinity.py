"""nodeSelector, and required and preferred node affinity."""

import numpy as np

from heddle.framework import Cycle, Plugin, Rejections, Scores, Slots, reasons, relative_to_best
from heddle.match import selectors
from heddle.match.expr import ALWAYS


class NodeAffinity(Plugin):
    def filter(self, cycle: Cycle) -> Rejections:
        if (required := selectors.required_nodes(cycle.pod.spec)) != ALWAYS:
            yield reasons.NOT_SELECTED, ~cycle.cluster.nodes.mask(required)

    def score(self, cycle: Cycle, nodes: Slots) -> Scores | None:
        affinity, table = cycle.pod.spec.affinity.node_affinity, cycle.cluster.nodes
        if not (terms := affinity.preferred if affinity else ()):
            return None

        def weights() -> Scores:
            total = np.zeros(table.size)
            for term in terms:
                total += term.weight * table.mask(selectors.node_term(term.preference))
            return total

        return relative_to_best(table.cached(terms, weights)[nodes])
