"""The kinds of Kubernetes object that the engine is fed, and where each goes."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import msgspec

from heddle.cluster.stores import Store
from heddle.cluster.volumes import touch_users
from heddle.engine.engine import Engine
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


def _in_use(resource: Resource, kind: type[V], store: Store[V], engine: Engine) -> Source:
    """For storage that counts towards a node's limit."""
    source = _stored(resource, kind, store, partial(engine.scheduler.backlog.notice, Change.STORAGE))

    def put(record: V) -> None:
        if record.key in store:  # one that was deleted and made anew unseen may be on another node
            touch_users(engine.cluster, store[record.key])
        touch_users(engine.cluster, record)
        source.put(record)

    def drop(key: str) -> None:
        touch_users(engine.cluster, store[key])
        source.drop(key)

    return replace(source, put=put, drop=drop)


def pods(engine: Engine) -> Source:
    return Source(
        resources.PODS,
        decode_pod,
        engine.put_pod,
        engine.drop_pod,
        engine.pods,
        resources.LIVE_PODS,
        WirePod,
        stand_in=decode_stand_in,
    )


def namespaces(engine: Engine) -> Source:
    def put(namespace: Object) -> None:
        engine.put_namespace(namespace.key, namespace.metadata.labels)

    return Source(
        resources.NAMESPACES, decoder(Object), put, engine.drop_namespace, engine.cluster.namespaces, wire=Object
    )


def claims(engine: Engine) -> list[Source]:
    """What tells the devices that a pod asks for."""
    asked = Source(
        resources.RESOURCE_CLAIMS,
        decoder(devices.ResourceClaim),
        lambda claim: engine.set_claim(claim.key, claim),
        lambda key: engine.set_claim(key, None),
        engine.cluster.devices.claims,
        wire=devices.ResourceClaim,
    )
    templates = _stored(resources.CLAIM_TEMPLATES, devices.ClaimTemplate, engine.cluster.stores.claim_templates)
    return [_if_served(asked), _if_served(templates)]


def _if_served(source: Source) -> Source:
    return replace(source, optional=(source.resource,))


def surroundings(engine: Engine) -> list[Source]:
    """Everything but the pods."""
    stores, storage_changed = engine.cluster.stores, partial(engine.scheduler.backlog.notice, Change.STORAGE)
    group_changed = partial(engine.scheduler.backlog.notice, Change.GROUP)
    return [
        namespaces(engine),
        Source(resources.NODES, decode_node, engine.put_node, engine.drop_node, engine.nodes, wire=WireNode),
        _stored(resources.DAEMON_SETS, workloads.DaemonSet, stores.daemon_sets, engine.daemon_sets_changed),
        _stored(resources.SERVICES, workloads.SelectsByMap, stores.services),
        _stored(resources.REPLICATION_CONTROLLERS, workloads.SelectsByMap, stores.replication_controllers),
        _stored(resources.REPLICA_SETS, workloads.Selects, stores.replica_sets, group_changed),
        _stored(resources.STATEFUL_SETS, workloads.Selects, stores.stateful_sets, group_changed),
        _stored(resources.JOBS, groups.Job, stores.jobs, group_changed),
        *(
            replace(_stored(versions[0], groups.PodGroup, store, group_changed), optional=versions)
            for versions, store in stores.pod_groups.items()
        ),
        *claims(engine),
        _if_served(_stored(resources.RESOURCE_SLICES, devices.Slice, stores.slices, engine.devices_changed)),
        _if_served(
            _stored(resources.DEVICE_CLASSES, devices.DeviceClass, stores.device_classes, engine.devices_changed)
        ),
        _stored(resources.DISRUPTION_BUDGETS, workloads.DisruptionBudget, stores.disruption_budgets),
        _in_use(resources.CLAIMS, storage.Claim, stores.claims, engine),
        _in_use(resources.VOLUMES, storage.PersistentVolume, stores.volumes, engine),
        _stored(resources.STORAGE_CLASSES, storage.StorageClass, stores.storage_classes, storage_changed),
        _stored(resources.CSI_DRIVERS, storage.CsiDriver, stores.csi_drivers, storage_changed),
        _stored(resources.CSI_NODES, storage.CsiNode, stores.csi_nodes, storage_changed),
        _stored(resources.CAPACITIES, storage.Capacity, stores.capacities, storage_changed),
        _in_use(resources.ATTACHMENTS, storage.Attachment, stores.attachments, engine),
    ]


def all_sources(engine: Engine) -> list[Source]:
    """Pods come last, since what is charged for each depends on the rest."""
    return [replace(source, faults=engine.faults) for source in (*surroundings(engine), pods(engine))]
