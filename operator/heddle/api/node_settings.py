"""What Partitions and NodeAttributes have in common: they choose nodes, and mark them with labels and taints."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, field_validator

from heddle.api.schema import LabelKey, LabelValue, Model, NodeName, Rule
from heddle.api.selectors import Selector
from heddle.match.expr import ALWAYS, Expr, all_of, any_of, one_of
from heddle.model.names import REPORTED
from heddle.model.node import NODE_NAME
from heddle.model.taints import Taint

_RESERVED = ("heddle.dev/", REPORTED)
_RESERVED_MESSAGE = "keys under heddle.dev/ and node.heddle.dev/ are Heddle's own"


def _unreserved(key: str) -> str:
    return " && ".join(f"!{key}.startsWith('{prefix}')" for prefix in _RESERVED)


def no_reserved_keys(field: str) -> Rule:
    return Rule(
        _RESERVED_MESSAGE,
        f"!has(self.{field}) || self.{field}.all(key, {_unreserved('key')})",
        lambda self: not any(key.startswith(_RESERVED) for key in getattr(self, field)),
    )


class TaintSpec(Model):
    """A taint to put on the nodes."""

    key: LabelKey
    """The taint's key."""
    value: LabelValue = ""
    """The taint's value."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    """NoExecute also deletes the running pods that do not tolerate it, each when its tolerationSeconds are up."""

    rules = (Rule(_RESERVED_MESSAGE, _unreserved("self.key"), lambda self: not self.key.startswith(_RESERVED)),)


@dataclass(frozen=True, eq=False)
class NodeSettings:
    owner: str  # Kind/name
    selects: Expr
    node_names: tuple[str, ...]
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    overwrite: bool
    allow_shut_out: frozenset[str]
    max_evicted_nodes: int


class NodeSettingsSpec(Model):
    node_selector: Selector | None = None
    """Chooses nodes by label."""
    node_names: Annotated[list[NodeName], Field(max_length=5000)] = []
    """Chooses nodes by name, in addition to those of nodeSelector."""
    taints: Annotated[
        list[TaintSpec],
        Field(
            max_length=32,
            json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["key", "effect"]},
        ),
    ] = []
    """Taints for the nodes."""
    overwrite: bool = False
    """Take over a label or taint that someone else has set to another value. That value returns afterwards."""
    allow_shut_out: Annotated[
        list[Annotated[str, Field(max_length=317, pattern=r"^(\*|[-a-z0-9]+/[-.a-z0-9]+)$")]], Field(max_length=256)
    ] = []
    """DaemonSets (NAMESPACE/NAME, or "*") that the taints may shut out. Any other holds a new hard taint back."""
    max_evicted_nodes: Annotated[int, Field(ge=0, le=100_000)] = 0
    """How many nodes with a pod to evict the NoExecute taints may newly hit in an hour, where that is more than
    the usual limit: 10% of a partition, and at least 3."""

    @field_validator("taints")
    @classmethod
    def _distinct(cls, taints: list[TaintSpec]) -> list[TaintSpec]:
        if len({(taint.key, taint.effect) for taint in taints}) < len(taints):
            raise ValueError("duplicate key and effect")
        return taints

    def node_settings(
        self, owner: str, labels: Mapping[str, str], *, among: Expr = ALWAYS, taints: tuple[Taint, ...] = ()
    ) -> NodeSettings:
        """`among` narrows the selector, but not the names."""
        choices: list[Expr] = [one_of(NODE_NAME, self.node_names)] if self.node_names else []
        if self.node_selector:
            choices.append(all_of(self.node_selector.compile(), among))
        return NodeSettings(
            owner=owner,
            selects=any_of(*choices),
            node_names=tuple(self.node_names),
            labels=labels,
            taints=taints + tuple(Taint(taint.key, taint.effect, taint.value) for taint in self.taints),
            overwrite=self.overwrite,
            allow_shut_out=frozenset(self.allow_shut_out),
            max_evicted_nodes=self.max_evicted_nodes,
        )
