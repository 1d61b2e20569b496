"""Storage that cannot be shared: ReadWriteOncePod claims, and inline disks on one node."""

from heddle.cluster.marks import claim_use, disk_use
from heddle.framework import Plugin, Rejections, reasons
from heddle.framework.cycle import CycleState
from heddle.plugins.volumes.pvcs import claims_of


class VolumeRestrictions(Plugin):
    def filter(self, cycle: CycleState) -> Rejections:
        if not cycle.pod.volumes:
            return
        counts = cycle.cluster.counts
        for volume in cycle.pod.volumes:
            for identity in volume.disks():
                for shared in (False,) if volume.shareable else (False, True):
                    yield reasons.DISK_IN_USE, counts.marked(disk_use(identity, shared=shared)) > 0
        for claim in claims_of(cycle):
            if "ReadWriteOncePod" in claim.spec.access_modes and counts.slots_with(claim_use(claim.key)):
                yield reasons.CLAIM_IN_USE.of(claim.metadata.name), cycle.cluster.nodes.present
