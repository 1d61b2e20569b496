"""The custom resources that exist now, each compiled once per generation."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from heddle.api import kinds
from heddle.api.attribute import NodeAttribute
from heddle.api.partition import Partition
from heddle.api.policy import Policy
from heddle.api.queue import Queue
from heddle.api.schema import explain
from heddle.model.faults import Faults, Stage
from heddle.model.wire import Json

T = TypeVar("T")


@dataclass(slots=True)
class Declared:
    uid: str
    generation: int
    spec: Json
    status: Json  # as last read or written
    fault: str = ""


class ResourceStore(Generic[T]):
    """The resources of one kind."""

    def __init__(self, kind: kinds.Kind) -> None:
        self.kind = kind
        self.declared: dict[str, Declared] = {}
        self.valid: dict[str, T] = {}

    def replace(self, bodies: list[Json], faults: Faults) -> bool:
        """Take a complete list. Returns whether any spec changed."""
        before, self.declared = self.declared, {}
        compiled, self.valid = self.valid, {}
        changed = len(before) != len(bodies)
        for body in sorted(bodies, key=lambda body: body["metadata"]["name"]):
            meta = body["metadata"]
            name = meta["name"]
            entry = Declared(
                meta.get("uid", ""), meta.get("generation", 1), body.get("spec", {}), body.get("status", {})
            )
            self.declared[name] = entry
            if name in compiled and before[name].spec == entry.spec:
                self.valid[name] = compiled[name]
                continue
            changed |= name not in before or before[name].spec != entry.spec
            try:
                self.valid[name] = self.kind.compile(name, entry.spec)
            except ValueError as error:
                entry.fault = explain(error)
            except Exception as error:
                entry.fault = faults.record(Stage.INTAKE, f"{self.kind.name} {name}", error)
        return changed

    def set_status(self, name: str, uid: str, status: Json) -> None:
        """It has been written, and the next list may be some time in coming."""
        if name in self.declared and self.declared[name].uid == uid:
            self.declared[name].status = status

    def broken(self) -> set[str]:
        return self.declared.keys() - self.valid.keys()


class Catalog:
    """A resource is `declared` as long as it exists, and `valid` only if it compiles."""

    def __init__(self) -> None:
        self.partitions = ResourceStore[Partition](kinds.PARTITION)
        self.attributes = ResourceStore[NodeAttribute](kinds.ATTRIBUTE)
        self.policies = ResourceStore[Policy](kinds.POLICY)
        self.queues = ResourceStore[Queue](kinds.QUEUE)
        stores: tuple[ResourceStore[Any], ...] = (self.partitions, self.attributes, self.policies, self.queues)
        self.by_kind = {store.kind: store for store in stores}
