"""The kinds of Kubernetes object that the engine is fed, and where each goes."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import msgspec

from heddle.cluster.stores import Store
from heddle.cluster.volumes import touch_users
from heddle.engine.intake import Intake
from heddle.framework.reasons import Change
from heddle.model import devices, groups, resources, storage, workloads
from heddle.model.faults import Faults, Stage
from heddle.model.node import WireNode, decode_node
from heddle.model.pod import WirePod, decode_pod, decode_stand_in
from heddle.model.resources import Resource
from heddle.model.wire import Object, decoder

O = TypeVar("O", bound=Object)  # noqa: E741
V = TypeVar("V", storage.Claim, storage.PersistentVolume, storage.Attachment)

_decode_object = decoder(Object)


@dataclass(frozen=True)
class Source:
    """The way in for one kind of object."""

    resource: Resource
    decode: Callable[[bytes | msgspec.Raw], Any]  # to a record with a `key`
    put: Callable[[Any], None]
    drop: Callable[[str], None]
    keys: Collection[str]  # a live view of what has been put
    field_selector: str = ""
    wire: type | None = None  # the record that has every field which `decode` reads
    optional: tuple[Resource, ...] = ()  # for a kind that may not be served: all versions to try, this one first
    faults: Faults = field(default_factory=Faults)
    stand_in: Callable[[bytes | msgspec.Raw, str], Any] | None = None  # for an object that `decode` fails on

    @property
    def resources(self) -> tuple[Resource, ...]:
        return self.optional or (self.resource,)

    def take(self, raw: bytes | msgspec.Raw, *, deleted: bool = False) -> str:
        """Puts or drops an object, and returns its key. One that cannot be taken in keeps its earlier version."""
        try:
            record = self.decode(raw)
        except Exception as error:
            record = _decode_object(raw)
            fault = self.faults.record(Stage.INTAKE, f"{self.resource.plural}/{record.key}", error)
            if self.stand_in:
                record = self.stand_in(raw, fault)
            elif not deleted:
                return str(record.key)
        key: str = record.key
        try:
            if not deleted:
                self.put(record)
            elif key in self.keys:
                self.drop(key)
        except Exception as error:
            self.faults.record(Stage.INTAKE, f"{self.resource.plural}/{key}", error)
        return key


def _stored(resource: Resource, kind: type[O], store: Store[O], changed: Callable[[], None] = lambda: None) -> Source:
    def put(record: O) -> None:
        store.put(record.key, record)
        changed()

    def drop(key: str) -> None:
        store.drop(key)
        changed()

    return Source(resource, decoder(kind), put, drop, store, wire=kind)


def _in_use(resource: Resource, kind: type[V], store: Store[V], intake: Intake) -> Source:
    """For storage that counts towards a node's limit."""
    source = _stored(resource, kind, store, partial(intake.scheduler.queue.notice, Change.STORAGE))

    def put(record: V) -> None:
        if record.key in store:  # one that was deleted and made anew unseen may be on another node
            touch_users(intake.cluster, store[record.key])
        touch_users(intake.cluster, record)
        source.put(record)

    def drop(key: str) -> None:
        touch_users(intake.cluster, store[key])
        source.drop(key)

    return replace(source, put=put, drop=drop)


def _pods(intake: Intake) -> Source:
    return Source(
        resources.PODS,
        decode_pod,
        intake.put_pod,
        intake.drop_pod,
        intake.pods,
        resources.LIVE_PODS,
        WirePod,
        stand_in=decode_stand_in,
    )


def _namespaces(intake: Intake) -> Source:
    def put(namespace: Object) -> None:
        intake.put_namespace(namespace.key, namespace.metadata.labels)

    return Source(
        resources.NAMESPACES, decoder(Object), put, intake.drop_namespace, intake.cluster.namespaces, wire=Object
    )


def _claims(intake: Intake) -> list[Source]:
    """What tells the devices that a pod asks for."""
    asked = Source(
        resources.RESOURCE_CLAIMS,
        decoder(devices.ResourceClaim),
        lambda claim: intake.set_claim(claim.key, claim),
        lambda key: intake.set_claim(key, None),
        intake.cluster.devices.claims,
        wire=devices.ResourceClaim,
    )
    templates = _stored(resources.CLAIM_TEMPLATES, devices.ClaimTemplate, intake.cluster.stores.claim_templates)
    return [_if_served(asked), _if_served(templates)]


def _if_served(source: Source) -> Source:
    return replace(source, optional=(source.resource,))


def _surroundings(intake: Intake) -> list[Source]:
    """Everything but the pods."""
    stores, storage_changed = intake.cluster.stores, partial(intake.scheduler.queue.notice, Change.STORAGE)
    group_changed = partial(intake.scheduler.queue.notice, Change.GROUP)
    budget_changed = partial(intake.scheduler.queue.notice, Change.BUDGET)
    return [
        _namespaces(intake),
        Source(resources.NODES, decode_node, intake.put_node, intake.drop_node, intake.nodes, wire=WireNode),
        _stored(resources.DAEMON_SETS, workloads.DaemonSet, stores.daemon_sets, intake.daemon_sets_changed),
        _stored(resources.SERVICES, workloads.SelectsByMap, stores.services),
        _stored(resources.REPLICATION_CONTROLLERS, workloads.SelectsByMap, stores.replication_controllers),
        _stored(resources.REPLICA_SETS, workloads.Selects, stores.replica_sets, group_changed),
        _stored(resources.STATEFUL_SETS, workloads.Selects, stores.stateful_sets, group_changed),
        _stored(resources.JOBS, groups.Job, stores.jobs, group_changed),
        *(
            replace(_stored(versions[0], groups.PodGroup, store, group_changed), optional=versions)
            for versions, store in stores.pod_groups.items()
        ),
        *_claims(intake),
        _if_served(_stored(resources.RESOURCE_SLICES, devices.Slice, stores.slices, intake.devices_changed)),
        _if_served(
            _stored(resources.DEVICE_CLASSES, devices.DeviceClass, stores.device_classes, intake.devices_changed)
        ),
        _stored(resources.DISRUPTION_BUDGETS, workloads.DisruptionBudget, stores.disruption_budgets, budget_changed),
        _in_use(resources.CLAIMS, storage.Claim, stores.claims, intake),
        _in_use(resources.VOLUMES, storage.PersistentVolume, stores.volumes, intake),
        _stored(resources.STORAGE_CLASSES, storage.StorageClass, stores.storage_classes, storage_changed),
        _stored(resources.CSI_DRIVERS, storage.CsiDriver, stores.csi_drivers, storage_changed),
        _stored(resources.CSI_NODES, storage.CsiNode, stores.csi_nodes, storage_changed),
        _stored(resources.CAPACITIES, storage.Capacity, stores.capacities, storage_changed),
        _in_use(resources.ATTACHMENTS, storage.Attachment, stores.attachments, intake),
    ]


def all_sources(intake: Intake) -> list[Source]:
    """Pods come last, since what is charged for each depends on the rest."""
    return [replace(source, faults=intake.faults) for source in (*_surroundings(intake), _pods(intake))]


def for_admission(intake: Intake) -> list[Source]:
    return [replace(source, faults=intake.faults) for source in (_namespaces(intake), *_claims(intake))]
