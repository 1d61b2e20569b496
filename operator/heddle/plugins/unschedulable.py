"""A cordoned node takes only pods that tolerate that."""

from heddle.framework import Plugin, Rejections, reasons
from heddle.framework.cycle import CycleState
from heddle.model.node import Node
from heddle.model.taints import NO_SCHEDULE, Taint, tolerated

_CORDON = Taint("node.kubernetes.io/unschedulable", NO_SCHEDULE)


def _cordoned(node: Node) -> bool:
    return node.unschedulable


class NodeUnschedulable(Plugin):
    def filter(self, cycle: CycleState) -> Rejections:
        nodes, tolerations = cycle.cluster.nodes, cycle.tolerations

        def rejections() -> Rejections:
            cordoned = nodes.column(_cordoned).map(bool)
            return [(reasons.CORDONED, cordoned)] if cordoned.any() and not tolerated(_CORDON, tolerations) else []

        return nodes.cached((self.name, tolerations), rejections)
