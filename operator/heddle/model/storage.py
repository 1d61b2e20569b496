"""Volumes, claims and the other objects that decide where a pod's storage can follow it."""

from heddle.model.wire import Record


class ClaimSource(Record, frozen=True):
    claim_name: str


class Ephemeral(Record, frozen=True):
    """Its claim is named after the pod and the volume."""


class Disk(Record, frozen=True, rename={"volume_id": "volumeID", "pd_name": "pdName", "read_only": "readOnly"}):
    """The identifying fields of the inline disk types, each of which fills in its own."""

    volume_id: str = ""
    pd_name: str = ""
    iqn: str = ""
    monitors: tuple[str, ...] | None = None
    pool: str = ""
    image: str = ""
    read_only: bool = False


class Volume(Record, frozen=True):
    name: str
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Ephemeral | None = None
    aws_elastic_block_store: Disk | None = None
    gce_persistent_disk: Disk | None = None
    iscsi: Disk | None = None
    rbd: Disk | None = None

    @property
    def disk(self) -> Disk | None:
        return self.aws_elastic_block_store or self.gce_persistent_disk or self.iscsi or self.rbd

    @property
    def constrains(self) -> bool:
        return bool(self.persistent_volume_claim or self.ephemeral or self.disk)
