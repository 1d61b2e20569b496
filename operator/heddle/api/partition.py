"""Partition: which nodes belong together."""

import math
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, WithJsonSchema

from heddle.api.node_settings import NodeSettings, NodeSettingsSpec, no_reserved_keys
from heddle.api.schema import Duration, Int32, LabelMap, Model, Rule, Status, filled, seconds_of
from heddle.api.selectors import Namespaces, Selector, chosen_namespaces
from heddle.match.expr import ALWAYS, Expr, Has, Not, all_of
from heddle.model import names
from heddle.model.taints import NO_SCHEDULE, PREFER_NO_SCHEDULE, Taint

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
    node_settings: NodeSettings
    size: int | str | None
    priority: int
    shared: bool
    reclaim: bool
    override_budgets_after: int | None  # seconds
    admits: Expr
    autoscaled_by: Selector | None  # the terms that its pods get

    def room(self, matching: int) -> int:
        """How many of the matching nodes it takes."""
        if isinstance(self.size, str):
            return math.ceil(matching * int(self.size.removesuffix("%")) / 100)
        return matching if self.size is None else self.size


class PartitionSpec(NodeSettingsSpec):
    """Which nodes belong together. Members are labelled and tainted heddle.dev/partition=NAME."""

    size: Size | None = None
    """Take only this many of the matching nodes, or a percentage of them ("25%", rounded up)."""
    priority: Int32 = 0
    """A node that two partitions want goes to the higher, then stays where it is, then goes by name."""
    exclusive: bool = True
    """If false, pods of the default partition may borrow idle room."""
    reclaim: bool = False
    """Evict borrowers, and then queues above their guarantee, when one of the partition's own pods waits."""
    override_budgets_after: Duration | None = None
    """Once a PodDisruptionBudget has blocked a reclaim for this long, such as 15m, its pods are deleted anyway."""
    namespace_selector: Selector | None = None
    """Who may run here, by their namespace's labels. Without it or `namespaces`, anyone who asks."""
    namespaces: Namespaces | None = None
    """Who may run here, by their namespace's name. "*" is every namespace."""
    autoscaled: bool = False
    """Give its pods nodeSelector's terms too, so that an autoscaler grows the right group of nodes."""
    labels: LabelMap = {}
    """Labels for the member nodes."""

    rules = (
        no_reserved_keys("labels"),
        Rule(
            "an autoscaled partition cannot have nodeNames, since its pods get nodeSelector's terms",
            f"!(self.autoscaled && {filled('nodeNames')})",
            lambda self: not (self.autoscaled and self.node_names),
        ),
    )

    @property
    def fits_default(self) -> bool:
        chooses = self.node_selector or self.node_names or self.size is not None
        return self.exclusive and not (
            chooses or self.labels or self.taints or self.namespace_selector or self.namespaces
        )

    def compile(self, name: str) -> Partition:
        admits = chosen_namespaces(self.namespace_selector, self.namespaces) or ALWAYS
        # Where Heddle has nothing to enforce, any scheduler's pods may borrow.
        open_to_all = not (self.exclusive or self.reclaim) and admits == ALWAYS
        own = Taint(names.PARTITION, PREFER_NO_SCHEDULE if open_to_all else NO_SCHEDULE, name)
        labels = {names.PARTITION: name, **self.labels}
        return Partition(
            name=name,
            node_settings=self.node_settings(f"Partition/{name}", labels, among=_WORKERS, taints=(own,)),
            size=self.size,
            priority=self.priority,
            shared=not self.exclusive,
            reclaim=self.reclaim,
            override_budgets_after=seconds_of(self.override_budgets_after),
            admits=admits,
            autoscaled_by=self.node_selector if self.autoscaled else None,
        )


_CHOOSES = f"(has(self.nodeSelector) || {filled('nodeNames')})".replace("self.", "self.spec.")
_MARKS = (
    f"(has(self.size) || {filled('labels')} || {filled('taints')} || !self.exclusive "
    "|| has(self.namespaceSelector) || has(self.namespaces))"
).replace("self.", "self.spec.")

OBJECT_RULES = (
    Rule(
        "a partition needs nodeSelector or nodeNames",
        f"self.metadata.name == 'default' || {_CHOOSES}",
        lambda self: self.name == names.DEFAULT or self.spec.node_selector or self.spec.node_names,
    ),
    Rule(
        "the default partition holds the nodes that no other claims: "
        "it sets only reclaim, overrideBudgetsAfter and autoscaled",
        f"self.metadata.name != 'default' || !({_CHOOSES} || {_MARKS})",
        lambda self: self.name != names.DEFAULT or self.spec.fits_default,
    ),
)


class Trespassers(Model):
    """Pods of namespaces that it does not admit and, unless it is shared, pods that Heddle did not place here."""

    count: int
    """How many."""
    pods: list[str]
    """The first 20, as NAMESPACE/NAME."""


class PartitionStatus(Status):
    """The partition as it is now."""

    nodes: int | None = None
    """How many nodes are members."""
    capacity: dict[str, str] = {}
    """What the members that are ready, and neither cordoned nor drained, offer, by resource."""
    used: dict[str, str] = {}
    """What the pods on those nodes request, by resource."""
    held: dict[str, str] = {}
    """What is being kept for pods that wait. Other pods may still be running on it."""
    gpus: str | None = None
    """GPUs in use, out of the capacity."""
    trespassers: Trespassers | None = None
