"""nodeSelector, and required and preferred node affinity."""

from typing import Any

import msgspec
import numpy as np

from heddle.api.schema import Model
from heddle.framework import Plugin, Rejections, Scores, Slots, reasons, relative_to_best
from heddle.framework.cycle import CycleState
from heddle.match import selectors
from heddle.match.expr import ALWAYS
from heddle.model import affinity
from heddle.model.wire import Json, decoder


class AffinityArgs(Model):
    added_affinity: dict[str, Any] = {}


class NodeAffinity(Plugin):
    def __init__(self, args: Json) -> None:
        added = AffinityArgs.model_validate(args).added_affinity
        self._added = decoder(affinity.NodeAffinity)(msgspec.json.encode(added))

    def filter(self, cycle: CycleState) -> Rejections:
        if self._added.required:
            yield reasons.NOT_IN_PROFILE, ~cycle.cluster.nodes.mask(selectors.node_selector(self._added.required))
        if (required := selectors.required_nodes(cycle.pod.spec)) != ALWAYS:
            yield reasons.NOT_SELECTED, ~cycle.cluster.nodes.mask(required)

    def score(self, cycle: CycleState, nodes: Slots) -> Scores | None:
        own, table = cycle.pod.spec.affinity.node_affinity, cycle.cluster.nodes
        if not (terms := self._added.preferred + (own.preferred if own else ())):
            return None

        def weights() -> Scores:
            total = np.zeros(table.size)
            for term in terms:
                total += term.weight * table.mask(selectors.node_term(term.preference))
            return total

        return relative_to_best(table.cached(terms, weights)[nodes])
