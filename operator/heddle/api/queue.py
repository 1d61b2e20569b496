"""Queue: who gets how much of each partition."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field, WithJsonSchema

from heddle.api.schema import LabelKey, Model, Rule, ShortName, Status
from heddle.api.selectors import Namespaces, Selector, chosen_namespaces
from heddle.match.expr import Expr
from heddle.model import names, quantity

MAX_DEPTH = 16
_PERCENT = r"^(100|[0-9]{1,2}(\.[0-9]+)?)%$"
_QUANTITY = r"^[0-9]{1,18}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$"

# A structural schema has no unions, so this one names no type, and each keyword checks the type that it is for.
Portion = Annotated[
    Annotated[float, Field(ge=0, le=100)]
    | Annotated[str, Field(pattern=_PERCENT)]
    | Annotated[
        dict[LabelKey, Annotated[int, Field(ge=0)] | Annotated[str, Field(pattern=_QUANTITY)]],
        Field(min_length=1, max_length=32),
    ],
    WithJsonSchema(
        {
            "x-kubernetes-preserve-unknown-fields": True,
            "minimum": 0,
            "maximum": 100,
            "pattern": _PERCENT,
            "maxItems": 0,
            "minProperties": 1,
            "maxProperties": 32,
            "additionalProperties": {"x-kubernetes-int-or-string": True, "minimum": 0, "pattern": _QUANTITY},
        }
    ),
]

# A fraction of the parent's figure, or amounts by resource.
Part = float | Mapping[str, int]


@dataclass(frozen=True)
class Allowance:
    capacity: Part = 0.0
    maximum: Part = 1.0


@dataclass(frozen=True, eq=False)
class Queue:
    name: str
    parent: str | None = None
    admits: Expr | None = None
    allowances: Mapping[str, Allowance] = field(default_factory=dict)  # by partition
    default_partition: str | None = None
    fair: bool = False
    max_running_apps: int | None = None
    namespace_limit: float = 1.0
    stopped: bool = False


def _part(portion: float | str | Mapping[str, int | str]) -> Part:
    if isinstance(portion, Mapping):
        return {resource: quantity.amount(resource, str(amount)) for resource, amount in portion.items()}
    return float(str(portion).removesuffix("%")) / 100


class AllowanceSpec(Model):
    """The queue's part of one partition."""

    capacity: Portion = 0
    """What it is guaranteed: a percentage of each resource of the parent's guarantee, or amounts by resource."""
    max_capacity: Portion = 100
    """What it may use at most: a percentage of each resource of the parent's maximum, or amounts by resource."""


class QueueSpec(Model):
    """A share of each partition, for the namespaces that it admits. At the top, shares are of the live capacity."""

    parent: ShortName | None = None
    """The queue that this one is a part of. Pods run only in queues without children."""
    namespace_selector: Selector | None = None
    """Admits namespaces by label. Without it or `namespaces`, it admits those of its parent; at the top, none."""
    namespaces: Namespaces | None = None
    """Admits namespaces by name. "*" is every namespace."""
    partitions: Annotated[dict[ShortName, AllowanceSpec], Field(max_length=256)] = {}
    """The partitions that it may use, by name. The default partition is always open."""
    default_partition: ShortName | None = None
    """For pods that get no partition from a label or a policy. Without it, the parent's if this queue may use that."""
    ordering: Literal["FIFO", "Fair"] = "FIFO"
    """Among applications of one priority: the oldest first, or the one with the smallest dominant share."""
    max_running_apps: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    """Further applications wait."""
    namespace_limit: Annotated[int, Field(ge=1, le=100)] = 100
    """The percentage of the queue's maximum that one namespace may hold."""
    stopped: bool = False
    """No new application starts, here or below. Those that are running can finish."""

    rules = (
        Rule(
            "the default queue cannot be a parent",
            "!has(self.parent) || self.parent != 'default'",
            lambda self: self.parent != names.DEFAULT,
        ),
        Rule(
            "defaultPartition must be default, or one of partitions",
            "!has(self.defaultPartition) || self.defaultPartition == 'default' "
            "|| (has(self.partitions) && self.defaultPartition in self.partitions)",
            lambda self: self.default_partition in (None, names.DEFAULT, *self.partitions),
        ),
    )

    def compile(self, name: str) -> Queue:
        return Queue(
            name=name,
            parent=self.parent,
            admits=chosen_namespaces(self.namespace_selector, self.namespaces),
            allowances={
                key: Allowance(_part(each.capacity), _part(each.max_capacity)) for key, each in self.partitions.items()
            },
            default_partition=self.default_partition,
            fair=self.ordering == "Fair",
            max_running_apps=self.max_running_apps,
            namespace_limit=self.namespace_limit / 100,
            stopped=self.stopped,
        )


OBJECT_RULES = (
    Rule(
        "the default queue serves the namespaces that no other admits: "
        "it takes no parent, namespaceSelector or namespaces",
        "self.metadata.name != 'default' "
        "|| !(has(self.spec.parent) || has(self.spec.namespaceSelector) || has(self.spec.namespaces))",
        lambda self: (
            self.name != names.DEFAULT or not (self.spec.parent or self.spec.namespace_selector or self.spec.namespaces)
        ),
    ),
)


class ShareStatus(Model):
    """The queue in one partition, counted over the nodes that are ready, and neither cordoned nor drained."""

    guaranteed: dict[str, str] = {}
    """By resource."""
    maximum: dict[str, str] = {}
    """By resource."""
    used: dict[str, str] = {}
    """What its pods, and those of the queues below it, request."""
    held: dict[str, str] = {}
    """What is being kept for those that wait. Other pods may still be running on it."""
    borrowed: dict[str, str] = {}
    """What its pods of the default partition use here besides. It counts against neither figure."""


class QueueStatus(Status):
    """The queue as it is now."""

    partitions: dict[str, ShareStatus] = {}
    """By partition."""
    guaranteed: str | None = None
    """Over all partitions: in GPUs where it has any, and otherwise in CPUs."""
    maximum: str | None = None
    """Likewise."""
    used: str | None = None
    """Likewise."""
    running_apps: int | None = None
    """Applications with a pod on a node."""
    waiting: int | None = None
    """Pods that wait for Heddle to place them."""
