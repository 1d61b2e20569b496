"""Applies what the HTTP extenders said about a pod. They are asked before its cycle, never during it."""

import numpy as np

from heddle.framework import Effect, Plugin, Rejections, Scores, Slots, reasons
from heddle.framework.cycle import CycleState
from heddle.match.expr import one_of
from heddle.model.effects import ExtenderBinding
from heddle.model.node import NODE_NAME

_NAMED_OBJECTIONS = 4  # in a message


class Extenders(Plugin):
    def filter(self, cycle: CycleState) -> Rejections:
        if not (extender_result := cycle.extender_result):
            return
        nodes = cycle.cluster.nodes
        objections: dict[tuple[str, bool], list[str]] = {}
        for name, objection in extender_result.objections.items():
            if objection not in objections and len(objections) >= _NAMED_OBJECTIONS:
                objection = ("for other reasons", objection[1])
            objections.setdefault(objection, []).append(name)
        for (why, resolvable), names in objections.items():
            reason = reasons.EXTENDER_OBJECTS._replace(preemptible=resolvable).of(why)
            yield reason, nodes.evaluate(one_of(NODE_NAME, names))
        yield reasons.NOT_PUT_TO_EXTENDER, ~nodes.evaluate(one_of(NODE_NAME, extender_result.asked))

    def score(self, cycle: CycleState, nodes: Slots) -> Scores | None:
        if not (cycle.extender_result and cycle.extender_result.scores):
            return None
        names, scores = cycle.cluster.nodes.names, cycle.extender_result.scores
        return np.array([scores.get(names[slot], 0) for slot in nodes], np.float64)

    def bind(self, cycle: CycleState, node: str) -> Effect | None:
        for extender in cycle.cluster.config.extenders:
            if extender.bind_verb and extender.wants(cycle.pod.requests):
                return ExtenderBinding(cycle.pod, node)
        return None
