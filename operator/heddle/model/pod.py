"""A pod, cut down to what scheduling reads. Replicas share everything but their identity."""

import sys
from datetime import datetime
from enum import IntEnum, auto
from functools import lru_cache

import msgspec

from heddle.model import names
from heddle.model.affinity import Affinity, SpreadConstraint
from heddle.model.devices import PodClaim
from heddle.model.requests import Container, ContainerStatus, Port, Requests, Resources, pod_requests
from heddle.model.storage import Volume
from heddle.model.taints import Toleration
from heddle.model.wire import (
    NO_LABELS,
    SHARING,
    Condition,
    Labels,
    Meta,
    Owner,
    Record,
    condition,
    decoder,
    seconds,
    shared,
    shared_labels,
)

# A bound pod keeps only these annotations: the rest can be large, and differ from pod to pod.
_KEPT_ANNOTATIONS = (f"{names.GROUP}/", names.MIRROR, *names.VOLCANO_GROUP)


# These keep their pods running for good.
_ENDLESS_OWNERS = ("ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet")


class Health(IntEnum):
    """What a disruption budget looks at."""

    READY = auto()
    UNREADY = auto()
    PENDING = auto()


class Named(Record, frozen=True):
    name: str


class _SchedulingGroup(Record, frozen=True):
    pod_group_name: str


class _WorkloadRef(Record, frozen=True):
    name: str
    pod_group: str = ""
    pod_group_replica_key: str = ""


class Spec(Record, frozen=True, cache_hash=True):
    scheduler_name: str = names.DEFAULT_SCHEDULER
    priority: int = 0
    preemption_policy: str = ""
    node_selector: Labels = NO_LABELS
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    scheduling_gates: tuple[Named, ...] = ()
    resource_claims: tuple[PodClaim, ...] = ()
    active_deadline_seconds: int | None = None
    termination_grace_period_seconds: int = 30
    scheduling_group: _SchedulingGroup | None = None  # from Kubernetes 1.36
    workload_ref: _WorkloadRef | None = None  # in Kubernetes 1.35


class Footprint(Record, frozen=True, cache_hash=True):
    """What a pod's containers bring to a node besides their requests."""

    images: tuple[str, ...]
    host_ports: tuple[Port, ...]


class Pod(Record, frozen=True):
    uid: str
    namespace: str
    name: str
    version: str  # empty once bound, so that a running pod's status updates compare equal
    labels: Labels
    annotations: Labels
    owner: Owner | None
    created: float
    deleting: float  # when its grace period ends; zero unless it is being deleted
    spec: Spec
    requests: Requests
    footprint: Footprint
    volumes: tuple[Volume, ...]  # only those that bear on placement
    node: str
    bound_at: float
    started_at: float
    nominated: str
    unscheduled: Condition | None
    device_classes: frozenset[str] = frozenset()  # those that its claims name, once the engine has seen them
    claims: tuple[str, ...] = ()  # the key of each of `spec.resource_claims`; empty for one that is not needed
    eviction_intent: Condition | None = None  # Heddle's record that its gang is to be evicted
    health: Health = Health.READY  # once it is bound
    fault: str = ""  # why Heddle could not take the real pod in, if this is a `stand_in`

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def key(self) -> str:
        return self.uid

    def stand_in(self, fault: str) -> "Pod":
        """This pod with nothing left that a rule could fail on."""
        return msgspec.structs.replace(
            self,
            labels=NO_LABELS,
            annotations=NO_LABELS,
            owner=None,
            spec=Spec(self.spec.scheduler_name),
            requests=Requests((), (), ()),
            footprint=Footprint((), ()),
            volumes=(),
            claims=(),
            fault=fault,
        )

    def claim_key(self, volume: Volume) -> str:
        """Empty for a volume without a claim."""
        if volume.persistent_volume_claim:
            return f"{self.namespace}/{volume.persistent_volume_claim.claim_name}"
        return f"{self.namespace}/{self.name}-{volume.name}" if volume.ephemeral else ""

    @property
    def driver(self) -> bool:
        return any(self.labels.get(key) == value for key, value in names.DRIVER_LABELS)

    @property
    def creates_workers(self) -> bool:
        return self.labels.get("spark-role") == "driver"

    def ends_by(self, now: float) -> float:
        """When its activeDeadlineSeconds are up, if it starts now at the latest. Zero if it has none."""
        limit = self.spec.active_deadline_seconds
        return (self.started_at or self.bound_at or now) + limit if limit else 0.0

    @property
    def endless(self) -> bool:
        """Whether it must be expected to run until somebody stops it."""
        owned_for_good = self.owner is not None and self.owner.kind in _ENDLESS_OWNERS
        return (owned_for_good or self.static) and not self.spec.active_deadline_seconds

    @property
    def static(self) -> bool:
        return names.MIRROR in self.annotations

    @property
    def daemon_set(self) -> str | None:
        return f"{self.namespace}/{self.owner.name}" if self.owner and self.owner.kind == "DaemonSet" else None


class _WireSpec(Spec, frozen=True):
    node_name: str = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources = Resources()
    overhead: Labels = NO_LABELS
    volumes: tuple[Volume, ...] = ()


class _WireStatus(Record, frozen=True):
    phase: str = ""
    conditions: tuple[Condition, ...] = ()
    nominated_node_name: str = ""
    resource_claim_statuses: tuple[PodClaim, ...] = ()
    start_time: datetime | None = None
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()


class WirePod(Record, frozen=True):
    metadata: Meta
    spec: _WireSpec
    status: _WireStatus = _WireStatus()


class _Whereabouts(Record, frozen=True):
    scheduler_name: str = names.DEFAULT_SCHEDULER
    node_name: str = ""


class _Conditions(Record, frozen=True):
    conditions: tuple[Condition, ...] = ()


class _Outline(Record, frozen=True):
    """The fields that the API server checks so strictly that they can always be read."""

    metadata: Meta
    spec: _Whereabouts
    status: _Conditions = _Conditions()


_decode = decoder(WirePod)
_SPEC_FIELDS = len(Spec.__struct_fields__)


@lru_cache(maxsize=SHARING)
def _footprint(containers: tuple[Container, ...], init_containers: tuple[Container, ...]) -> Footprint:
    lasting = containers + tuple(container for container in init_containers if container.sidecar)
    images = tuple(container.image for container in init_containers + containers)
    return shared(Footprint(images, tuple(port for container in lasting for port in container.ports if port.port)))


def _annotations(meta: Meta, bound: bool) -> Labels:
    if not meta.annotations:
        return NO_LABELS
    if not bound:
        return Labels(meta.annotations.items())
    return shared_labels(tuple(pair for pair in meta.annotations.items() if pair[0].startswith(_KEPT_ANNOTATIONS)))


def _claims(wire: WirePod) -> tuple[str, ...]:
    """A claim that is yet to be made from its template has a name that none can have."""
    made = {each.name: each.resource_claim_name for each in wire.status.resource_claim_statuses}
    named = (each.resource_claim_name or made.get(each.name, f":{each.name}") for each in wire.spec.resource_claims)
    return tuple(name and f"{wire.metadata.namespace}/{name}" for name in named)


def _health(status: _WireStatus) -> Health:
    if status.phase != "Running":
        return Health.PENDING if status.phase == "Pending" else Health.READY
    ready = condition(status.conditions, "Ready")
    return Health.READY if ready and ready.status == "True" else Health.UNREADY


def decode_pod(raw: bytes | msgspec.Raw) -> Pod:
    wire = _decode(raw)
    meta, spec, status = wire.metadata, wire.spec, wire.status
    bound = bool(spec.node_name)
    scheduled = condition(status.conditions, "PodScheduled")
    resize = condition(status.conditions, "PodResizePending")
    intent = condition(status.conditions, names.GANG_EVICTION)
    created = seconds(meta.creation_timestamp)
    return Pod(
        uid=meta.uid,
        namespace=sys.intern(meta.namespace),
        name=meta.name,
        version="" if bound else meta.resource_version,
        labels=meta.labels,
        annotations=_annotations(meta, bound),
        owner=shared(meta.owner),
        created=created,
        deleting=seconds(meta.deletion_timestamp),
        spec=shared(Spec(*msgspec.structs.astuple(spec)[:_SPEC_FIELDS])),
        requests=pod_requests(
            spec.containers,
            spec.init_containers,
            spec.resources,
            spec.overhead,
            status.container_statuses + status.init_container_statuses,
            resize is not None and resize.reason == "Infeasible",
        ),
        footprint=_footprint(spec.containers, spec.init_containers),
        volumes=tuple([volume for volume in spec.volumes if volume.constrains]),
        node=sys.intern(spec.node_name),
        bound_at=(scheduled and seconds(scheduled.last_transition_time)) or created if bound else 0.0,
        started_at=seconds(status.start_time),
        nominated=status.nominated_node_name,
        unscheduled=None if bound else scheduled,
        claims=_claims(wire) if spec.resource_claims else (),
        eviction_intent=intent if intent and intent.status == "True" else None,
        health=_health(status) if bound else Health.READY,
    )


def decode_stand_in(raw: bytes | msgspec.Raw, fault: str) -> Pod:
    """For a pod that `decode_pod` has failed on."""
    return decode_pod(msgspec.json.encode(decoder(_Outline)(raw))).stand_in(fault)
