"""A node, cut down to what labelling and scheduling read."""

from functools import lru_cache

import msgspec

from heddle.model import names
from heddle.model.requests import amounts
from heddle.model.taints import Taint
from heddle.model.wire import NO_LABELS, Condition, Labels, Meta, Record, condition, decoder, seconds, shared

# Expressions read a node's name under this key, which no label can have.
NODE_NAME = ":name"
# And an attribute under this prefix and its name, as a constraint writes it.
ATTRIBUTE = ":attribute:"


@lru_cache(maxsize=1024)
def _labels_for(attribute: str) -> tuple[str, ...]:
    """A bare name is the plain label, or else the reported one. YARN's two prefixes each mean just one of them."""
    prefix, _, name = attribute.removeprefix(ATTRIBUTE).rpartition("/")
    reported = names.REPORTED + name
    return {"": (name, reported), "rm.yarn.io": (name,), "nm.yarn.io": (reported,)}.get(prefix, (f"{prefix}/{name}",))


class Image(Record, frozen=True):
    names: tuple[str, ...] | None = None
    size_bytes: int = 0


class Node(Record, frozen=True):
    name: str
    uid: str
    version: str
    labels: Labels
    owned: str  # Heddle's record of what it wrote here
    taints: tuple[Taint, ...]
    unschedulable: bool
    draining: bool
    allocatable: tuple[tuple[str, int], ...]
    not_ready_since: float | None
    images: tuple[Image, ...]

    @property
    def key(self) -> str:
        return self.name

    @property
    def partition(self) -> str:
        return self.labels.get(names.PARTITION) or names.DEFAULT

    @property
    def healthy(self) -> bool:
        """Whether it counts as capacity."""
        return self.not_ready_since is None and not (self.unschedulable or self.draining)

    def get(self, key: str) -> str | None:
        if key.startswith(ATTRIBUTE):
            return next((self.labels[label] for label in _labels_for(key) if label in self.labels), None)
        return self.name if key == NODE_NAME else self.labels.get(key)

    def same_as(self, other: "Node") -> bool:
        """Whether only a heartbeat, or a list of images, lies between the two."""
        return msgspec.structs.replace(self, version=other.version, images=other.images) == other


class _WireSpec(Record, frozen=True):
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False


class _WireStatus(Record, frozen=True):
    allocatable: Labels = NO_LABELS
    conditions: tuple[Condition, ...] = ()
    images: tuple[Image, ...] = ()


class WireNode(Record, frozen=True):
    metadata: Meta
    spec: _WireSpec = _WireSpec()
    status: _WireStatus = _WireStatus()


_decode = decoder(WireNode)


def decode_node(raw: bytes | msgspec.Raw) -> Node:
    wire = _decode(raw)
    meta, status = wire.metadata, wire.status
    ready = condition(status.conditions, "Ready")
    return Node(
        name=meta.name,
        uid=meta.uid,
        version=meta.resource_version,
        labels=meta.labels,
        owned=meta.annotations.get(names.OWNED, ""),
        taints=shared(wire.spec.taints),
        unschedulable=wire.spec.unschedulable,
        draining=any(taint.key == names.DRAIN for taint in wire.spec.taints),
        allocatable=shared(tuple(amounts(status.allocatable).items())),
        not_ready_since=seconds(ready.last_transition_time) if ready and ready.status != "True" else None,
        images=tuple(map(shared, status.images)),
    )
