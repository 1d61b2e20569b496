"""Partition: which nodes belong together."""

import math
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, WithJsonSchema

from heddle.api.marking import Marking, MarkingSpec, no_reserved_keys
from heddle.api.schema import Int32, LabelMap, Rule, Status, filled
from heddle.match.expr import Has, Not, all_of
from heddle.model import names
from heddle.model.taints import NO_SCHEDULE, Taint

_PERCENT = "^(100|[1-9]?[0-9])%$"
_WORKERS = all_of(*(Not(Has(role)) for role in names.CONTROL_PLANE_ROLES))

Size = Annotated[
    Annotated[int, Field(ge=0)] | Annotated[str, Field(pattern=_PERCENT)],
    WithJsonSchema(
        {
            "x-kubernetes-int-or-string": True,
            "maxLength": 4,
            "x-kubernetes-validations": [
                {
                    "rule": f"type(self) == int ? self >= 0 : self.matches('{_PERCENT}')",
                    "message": 'size is a number of nodes, such as 8, or a percentage, such as "25%"',
                }
            ],
        }
    ),
]


@dataclass(frozen=True, eq=False)
class Partition:
    name: str
    marking: Marking
    size: int | str | None
    priority: int

    def room(self, matching: int) -> int:
        """How many of the matching nodes it takes."""
        if isinstance(self.size, str):
            return math.ceil(matching * int(self.size.removesuffix("%")) / 100)
        return matching if self.size is None else self.size


class PartitionSpec(MarkingSpec):
    """Which nodes belong together. Members are labelled and tainted heddle.dev/partition=NAME."""

    size: Size | None = None
    """Take only this many of the matching nodes, or a percentage of them ("25%", rounded up)."""
    priority: Int32 = 0
    """A node that two partitions want goes to the higher, then stays where it is, then goes by name."""
    labels: LabelMap = {}
    """Labels for the member nodes."""

    rules = (no_reserved_keys("labels"),)

    @property
    def touches_nodes(self) -> bool:
        return bool(self.node_selector or self.node_names or self.size is not None or self.labels or self.taints)

    def compile(self, name: str) -> Partition:
        own = Taint(names.PARTITION, NO_SCHEDULE, name)
        labels = {names.PARTITION: name, **self.labels}
        marking = self.marking(f"Partition/{name}", labels, among=_WORKERS, taints=(own,))
        return Partition(name, marking, self.size, self.priority)


_CHOOSES = f"(has(self.nodeSelector) || {filled('nodeNames')})".replace("self.", "self.spec.")
_MARKS = f"(has(self.size) || {filled('labels')} || {filled('taints')})".replace("self.", "self.spec.")

OBJECT_RULES = (
    Rule(
        "a partition needs nodeSelector or nodeNames",
        f"self.metadata.name == 'default' || {_CHOOSES}",
        lambda self: self.name == names.DEFAULT or self.spec.node_selector or self.spec.node_names,
    ),
    Rule(
        "the default partition holds the nodes that no other claims: it takes no nodeSelector, nodeNames, size, "
        "labels or taints",
        f"self.metadata.name != 'default' || !({_CHOOSES} || {_MARKS})",
        lambda self: self.name != names.DEFAULT or not self.spec.touches_nodes,
    ),
)


class PartitionStatus(Status):
    """The partition as it is now."""

    nodes: int | None = None
    """How many nodes are members."""
    capacity: dict[str, str] = {}
    """What the members that are ready and not cordoned offer, by resource."""
    used: dict[str, str] = {}
    """What the pods on those nodes request, by resource."""
    gpus: str | None = None
    """GPUs in use, out of the capacity."""
