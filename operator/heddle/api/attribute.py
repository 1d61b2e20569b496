"""NodeAttribute: facts about nodes."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from heddle.api.node_settings import NodeSettings, NodeSettingsSpec, no_reserved_keys
from heddle.api.schema import LabelMap, Model, Rule, Status, filled
from heddle.model import names
from heddle.model.taints import NO_SCHEDULE, Taint


@dataclass(frozen=True, eq=False)
class NodeAttribute:
    name: str
    node_settings: NodeSettings
    drain: int  # how many nodes at a time; zero for none


class Drain(Model):
    """Taints the nodes heddle.dev/drain:NoSchedule, and then empties them through the Eviction API."""

    max_nodes: Annotated[int, Field(ge=1, le=5000)] = 1
    """How many nodes are emptied at a time."""


class DrainStatus(Model):
    """How far the drain has got."""

    drained: int
    """How many of the nodes are empty."""
    draining: list[str] = []
    """The nodes that are being emptied now."""
    blockers: list[str] = []
    """Pods that cannot be evicted, and why."""


class NodeAttributeSpec(NodeSettingsSpec):
    """Labels and taints for some nodes. The selector sees only labels that Heddle did not write."""

    attributes: LabelMap = {}
    """Written to the nodes as plain labels. Quote numbers and booleans."""
    drain: Drain | None = None

    rules = (
        no_reserved_keys("attributes"),
        Rule(
            "a NodeAttribute needs nodeSelector or nodeNames",
            f"has(self.nodeSelector) || {filled('nodeNames')}",
            lambda self: self.node_selector or self.node_names,
        ),
        Rule(
            "a NodeAttribute needs attributes, taints or drain",
            f"{filled('attributes')} || {filled('taints')} || has(self.drain)",
            lambda self: self.attributes or self.taints or self.drain,
        ),
    )

    def compile(self, name: str) -> NodeAttribute:
        taints = (Taint(names.DRAIN, NO_SCHEDULE),) if self.drain else ()
        node_settings = self.node_settings(f"NodeAttribute/{name}", self.attributes, taints=taints)
        return NodeAttribute(name, node_settings, self.drain.max_nodes if self.drain else 0)


class NodeAttributeStatus(Status):
    """How far the attributes and taints have got."""

    nodes: int | None = None
    """How many nodes are chosen."""
    drain: DrainStatus | None = None
