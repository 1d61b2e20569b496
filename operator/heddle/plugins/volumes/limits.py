"""A node can attach only so many volumes of each CSI driver."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np

from heddle.cluster.marks import ANY_VOLUME
from heddle.cluster.state import Cluster
from heddle.cluster.stores import Stores
from heddle.framework import Plugin, Pod, Rejections, Scores, reasons
from heddle.framework.cycle import CycleState
from heddle.model.storage import MIGRATED_PROVISIONERS, Attachment

Attached = tuple[str, str]  # a driver, and its name for a volume


def _node(attachment: Attachment) -> str:
    return attachment.spec.node_name


def _needed(pod: Pod, stores: Stores) -> Iterator[Attached]:
    for volume in pod.volumes:
        claim = stores.claims.get(pod.claim_key(volume))
        if claim is None:
            attached = volume.attachment()
        elif persistent := stores.volumes.get(claim.spec.volume_name):
            attached = persistent.spec.attachment()
        elif storage_class := stores.storage_classes.get(claim.class_name):
            attached = MIGRATED_PROVISIONERS.get(storage_class.provisioner, storage_class.provisioner), f":{claim.key}"
        else:
            continue
        if attached:
            yield attached


def _lingering(node: str, stores: Stores) -> Iterator[Attached]:
    """Volumes stay attached for a while after their pods have gone."""
    for attachment in stores.attachments.group(_node, node):
        volume = stores.volumes.get(attachment.spec.source.persistent_volume_name)
        if volume and volume.spec.csi:
            yield attachment.spec.attacher, volume.spec.csi.volume_handle


def _attached(cluster: Cluster, slot: int) -> tuple[set[Attached], Counter[str]]:
    """The volumes of a node's pods, and how many it has attached by driver."""
    used = {each for resident in cluster.residents[slot].values() for each in _needed(resident.pod, cluster.stores)}
    return used, Counter(driver for driver, _ in used.union(_lingering(cluster.nodes.names[slot], cluster.stores)))


def _limits(cluster: Cluster, driver: str) -> Scores:
    def build() -> Scores:
        limits = np.full(cluster.nodes.size, np.inf)
        for name, csi_node in cluster.stores.csi_nodes.items():
            for each in csi_node.spec.drivers or ():
                if each.name == driver and each.allocatable.count is not None and name in cluster.nodes.slots:
                    limits[cluster.nodes.slots[name]] = each.allocatable.count
        return limits

    return cluster.nodes.cached((_limits, driver), build, reads=[cluster.stores.csi_nodes])


def _attachments(cluster: Cluster) -> Scores:
    def build() -> Scores:
        group = cluster.stores.attachments.group
        return np.array([len(group(_node, name)) for name in cluster.nodes.names], np.float64)

    return cluster.nodes.cached(_attachments, build, reads=[cluster.stores.attachments])


class NodeVolumeLimits(Plugin):
    def filter(self, cycle: CycleState) -> Rejections:
        if not cycle.pod.volumes:
            return
        cluster, stores = cycle.cluster, cycle.cluster.stores
        needed = set(_needed(cycle.pod, stores))
        for driver in sorted({driver for driver, _ in needed}):
            limits = _limits(cluster, driver)
            # Only a node that may be near its limit has its volumes looked at one by one.
            full = cluster.counts.marked(ANY_VOLUME) + _attachments(cluster) + len(needed) > limits
            attached_on = cluster.resources.per_node(partial(_attached, cluster), _attached, [stores.storage_classes])
            wanted = {each for each in needed if each[0] == driver}
            for slot in np.flatnonzero(full).tolist():
                used, attached = attached_on(slot)
                new = len(wanted - used)
                full[slot] = new > 0 and attached[driver] + new > limits[slot]
            yield reasons.TOO_MANY_VOLUMES.of(driver), full
