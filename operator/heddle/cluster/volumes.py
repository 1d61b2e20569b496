"""Which nodes a change of storage concerns, so that what is known of the others' volumes can be kept."""

from heddle.cluster.marks import claim_use
from heddle.cluster.state import Cluster
from heddle.model.storage import Attachment, Claim, PersistentVolume


def _claimed(claim: Claim) -> str:
    return claim.spec.volume_name


def _attached(attachment: Attachment) -> str:
    return attachment.spec.source.persistent_volume_name


def touch_users(cluster: Cluster, record: Claim | PersistentVolume | Attachment) -> None:
    if isinstance(record, PersistentVolume):
        for claim in cluster.stores.claims.group(_claimed, record.key):
            touch_users(cluster, claim)
        for attachment in cluster.stores.attachments.group(_attached, record.key):
            touch_users(cluster, attachment)
    elif isinstance(record, Claim):
        for slot in cluster.counts.slots_with(claim_use(record.key)):
            cluster.resources.touch(slot)
    elif record.spec.node_name in cluster.nodes.slots:
        cluster.resources.touch(cluster.nodes.slots[record.spec.node_name])
