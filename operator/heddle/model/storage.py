"""Volumes, claims and the other objects that decide where a pod's storage can follow it."""

from collections.abc import Iterator

import msgspec

from heddle.model.affinity import LabelSelector, NodeSelector
from heddle.model.quantity import amount
from heddle.model.requests import Resources
from heddle.model.wire import NO_LABELS, Labels, Object, Record

SELECTED_NODE = "volume.kubernetes.io/selected-node"
BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
_BETA_CLASS = "volume.beta.kubernetes.io/storage-class"

# Disks that once had a plugin inside Kubernetes count against the CSI driver that now attaches them.
_EBS, _GCE, _AZURE = "ebs.csi.aws.com", "pd.csi.storage.gke.io", "disk.csi.azure.com"
MIGRATED_PROVISIONERS = {
    "kubernetes.io/aws-ebs": _EBS,
    "kubernetes.io/gce-pd": _GCE,
    "kubernetes.io/azure-disk": _AZURE,
}


class Disk(Record, frozen=True):
    """The identifying fields of the disk types, each of which fills in its own."""

    volume_id: str = msgspec.field(default="", name="volumeID")
    disk_uri: str = msgspec.field(default="", name="diskURI")
    pd_name: str = ""
    iqn: str = ""
    monitors: tuple[str, ...] | None = None
    pool: str = ""
    image: str = ""
    read_only: bool = False


class _DiskSources(Record, frozen=True):
    aws_elastic_block_store: Disk | None = None
    gce_persistent_disk: Disk | None = None
    azure_disk: Disk | None = None

    def attachment(self) -> tuple[str, str] | None:
        """The CSI driver that attaches it, and the name that the driver knows it by."""
        if self.aws_elastic_block_store:
            return _EBS, self.aws_elastic_block_store.volume_id
        if self.gce_persistent_disk:
            return _GCE, self.gce_persistent_disk.pd_name
        return (_AZURE, self.azure_disk.disk_uri) if self.azure_disk else None


class ClaimSource(Record, frozen=True):
    claim_name: str


class Ephemeral(Record, frozen=True):
    """Its claim is named after the pod and the volume."""


class Volume(_DiskSources, frozen=True):
    """One of a pod's."""

    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Ephemeral | None = None
    iscsi: Disk | None = None
    rbd: Disk | None = None

    @property
    def constrains(self) -> bool:
        return bool(self.persistent_volume_claim or self.ephemeral or self.iscsi or self.rbd or self.attachment())

    @property
    def shareable(self) -> bool:
        """Whether it can be on one node with another use of the same disk that is shareable too."""
        disk = self.gce_persistent_disk or self.iscsi or self.rbd
        return disk is not None and disk.read_only

    def disks(self) -> Iterator[tuple[str, ...]]:
        """Identities that two pods on one node may clash over."""
        if not self.azure_disk and (attachment := self.attachment()):
            yield attachment
        if self.iscsi:
            yield "iscsi", self.iscsi.iqn
        if rbd := self.rbd:
            yield from (("rbd", monitor, rbd.pool, rbd.image) for monitor in rbd.monitors or ())


def _bytes(text: str | None) -> int:
    return amount("storage", text) if text else 0


class _Status(Record, frozen=True):
    phase: str = ""


class _Qualities(_DiskSources, frozen=True):
    """What a claim asks for and a volume has."""

    storage_class_name: str = ""
    access_modes: tuple[str, ...] = ()
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""


class _ClaimSpec(_Qualities, frozen=True):
    volume_name: str = ""
    resources: Resources = Resources()
    selector: LabelSelector | None = None


class _Storage(Object, frozen=True):
    spec: _Qualities
    status: _Status = _Status()

    @property
    def class_name(self) -> str:
        return self.metadata.annotations.get(_BETA_CLASS, self.spec.storage_class_name)


class Claim(_Storage, frozen=True):
    spec: _ClaimSpec

    @property
    def size(self) -> int:
        return _bytes(self.spec.resources.requests.get("storage"))

    @property
    def bound(self) -> bool:
        return bool(self.spec.volume_name) and BIND_COMPLETED in self.metadata.annotations

    @property
    def selected_node(self) -> str | None:
        return self.metadata.annotations.get(SELECTED_NODE)


class _ClaimRef(Record, frozen=True):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class _Csi(Record, frozen=True):
    driver: str
    volume_handle: str


class _VolumeAffinity(Record, frozen=True):
    required: NodeSelector | None = None


class _VolumeSpec(_Qualities, frozen=True):
    capacity: Labels = NO_LABELS
    claim_ref: _ClaimRef | None = None
    node_affinity: _VolumeAffinity = _VolumeAffinity()
    csi: _Csi | None = None

    def attachment(self) -> tuple[str, str] | None:
        return (self.csi.driver, self.csi.volume_handle) if self.csi else super().attachment()


class PersistentVolume(_Storage, frozen=True):
    spec: _VolumeSpec

    @property
    def size(self) -> int:
        return _bytes(self.spec.capacity.get("storage"))

    def promised_to(self, claim: Claim) -> bool:
        ref, meta = self.spec.claim_ref, claim.metadata
        return (
            ref is not None and (ref.namespace, ref.name) == (meta.namespace, meta.name) and ref.uid in ("", meta.uid)
        )


class _TopologyRequirement(Record, frozen=True):
    key: str
    values: tuple[str, ...]


class _TopologyTerm(Record, frozen=True):
    match_label_expressions: tuple[_TopologyRequirement, ...] = ()


class StorageClass(Object, frozen=True):
    provisioner: str
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[_TopologyTerm, ...] = ()

    @property
    def waits_for_pod(self) -> bool:
        return self.volume_binding_mode == "WaitForFirstConsumer"


class _DriverSpec(Record, frozen=True):
    storage_capacity: bool = False


class CsiDriver(Object, frozen=True):
    spec: _DriverSpec


class _Limit(Record, frozen=True):
    count: int | None = None


class _NodeDriver(Record, frozen=True):
    name: str
    allocatable: _Limit = _Limit()


class _CsiNodeSpec(Record, frozen=True):
    drivers: tuple[_NodeDriver, ...] | None = None


class CsiNode(Object, frozen=True):
    spec: _CsiNodeSpec


class Capacity(Object, frozen=True):
    storage_class_name: str
    node_topology: LabelSelector | None = None
    capacity: str | None = None
    maximum_volume_size: str | None = None

    def has_room_for(self, size: int) -> bool:
        limit = self.maximum_volume_size or self.capacity
        return limit is not None and _bytes(limit) >= size


class _AttachmentSource(Record, frozen=True):
    persistent_volume_name: str = ""


class _AttachmentSpec(Record, frozen=True):
    attacher: str
    node_name: str
    source: _AttachmentSource


class Attachment(Object, frozen=True):
    spec: _AttachmentSpec
