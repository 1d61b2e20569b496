"""NodeAttribute: facts about nodes."""

from dataclasses import dataclass

from heddle.api.marking import Marking, MarkingSpec, no_reserved_keys
from heddle.api.schema import LabelMap, Rule, Status, filled


@dataclass(frozen=True, eq=False)
class NodeAttribute:
    name: str
    marking: Marking


class NodeAttributeSpec(MarkingSpec):
    """Labels and taints for some nodes. The selector sees only labels that Heddle did not write."""

    attributes: LabelMap = {}
    """Written to the nodes as plain labels. Quote numbers and booleans."""

    rules = (
        no_reserved_keys("attributes"),
        Rule(
            "a NodeAttribute needs nodeSelector or nodeNames",
            f"has(self.nodeSelector) || {filled('nodeNames')}",
            lambda self: self.node_selector or self.node_names,
        ),
        Rule(
            "a NodeAttribute needs attributes or taints",
            f"{filled('attributes')} || {filled('taints')}",
            lambda self: self.attributes or self.taints,
        ),
    )

    def compile(self, name: str) -> NodeAttribute:
        return NodeAttribute(name, self.marking(f"NodeAttribute/{name}", self.attributes))


class NodeAttributeStatus(Status):
    """How far the attributes and taints have got."""

    nodes: int | None = None
    """How many nodes are chosen."""
