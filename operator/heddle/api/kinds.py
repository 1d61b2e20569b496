"""The custom resource kinds, and what `kubectl get` shows of each."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from heddle.api import partition, queue
from heddle.api.attribute import NodeAttributeSpec, NodeAttributeStatus
from heddle.api.policy import PlacementPolicySpec, PlacementPolicyStatus
from heddle.api.schema import Model, Rule, Status
from heddle.model import names
from heddle.model.resources import Resource

_NAME_IS_A_LABEL_VALUE = Rule(
    "the name must be at most 63 characters, since it is used as a label's value",
    "size(self.metadata.name) <= 63",
    lambda self: len(self.name) <= 63,
)


class Column(NamedTuple):
    name: str
    type: str
    path: str
    wide: bool = False


class _Named(NamedTuple):
    name: str
    spec: Any


@dataclass(frozen=True, eq=False)
class Kind:
    name: str
    plural: str
    short: str
    spec: type[Model]
    status: type[Status]
    columns: tuple[Column, ...]
    rules: tuple[Rule, ...] = ()  # those that need the object's name

    @property
    def resource(self) -> Resource:
        return Resource(names.API_VERSION, self.plural)

    def compile(self, name: str, spec: object) -> Any:
        """Raises ValueError for a spec that breaks the schema or a rule."""
        named = _Named(name, self.spec.model_validate(spec))
        for rule in self.rules:
            if not rule.passes(named):
                raise ValueError(rule.message)
        return named.spec.compile(name)


PARTITION = Kind(
    "Partition",
    "partitions",
    "hpart",
    partition.PartitionSpec,
    partition.PartitionStatus,
    (
        Column("Nodes", "integer", ".status.nodes"),
        Column("GPUs", "string", ".status.gpus"),
        Column("Exclusive", "boolean", ".spec.exclusive"),
        Column("Reclaim", "boolean", ".spec.reclaim", wide=True),
        Column("Priority", "integer", ".spec.priority", wide=True),
    ),
    (_NAME_IS_A_LABEL_VALUE, *partition.OBJECT_RULES),
)
ATTRIBUTE = Kind(
    "NodeAttribute",
    "nodeattributes",
    "hattr",
    NodeAttributeSpec,
    NodeAttributeStatus,
    (Column("Nodes", "integer", ".status.nodes"), Column("Attributes", "string", ".spec.attributes", wide=True)),
)
POLICY = Kind(
    "PlacementPolicy",
    "placementpolicies",
    "hpol",
    PlacementPolicySpec,
    PlacementPolicyStatus,
    (
        Column("Partition", "string", ".spec.partition"),
        Column("Queue", "string", ".spec.queue"),
        Column("Pods", "integer", ".status.pods"),
        Column("Waiting", "integer", ".status.waiting"),
        Column("Priority", "integer", ".spec.priority", wide=True),
    ),
)
QUEUE = Kind(
    "Queue",
    "queues",
    "hq",
    queue.QueueSpec,
    queue.QueueStatus,
    (
        Column("Parent", "string", ".spec.parent"),
        Column("Guaranteed", "string", ".status.guaranteed"),
        Column("Maximum", "string", ".status.maximum"),
        Column("Used", "string", ".status.used"),
        Column("Waiting", "integer", ".status.waiting"),
        Column("Apps", "integer", ".status.runningApps", wide=True),
    ),
    (_NAME_IS_A_LABEL_VALUE, *queue.OBJECT_RULES),
)
KINDS = (PARTITION, ATTRIBUTE, POLICY, QUEUE)
