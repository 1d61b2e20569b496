"""A pod runs in its partition, and never falls back to another."""

from heddle.framework import Cycle, Plugin, Reason, Rejections, reasons
from heddle.model import names
from heddle.policy.settings import ANYWHERE


class Partition(Plugin):
    def pre_filter(self, cycle: Cycle) -> Reason | None:
        cluster, name = cycle.cluster, cycle.settings.partition
        if cycle.pod.namespace not in cluster.namespaces:
            return reasons.NO_NAMESPACE  # without its labels there is no telling which policies apply
        if cycle.settings.profile not in cluster.config.profile_names:
            return reasons.NO_PROFILE.of(cycle.settings.profile)
        declared = cluster.catalog.partitions.declared.get(name)
        if declared and declared.fault:
            return reasons.INVALID.of(f'Partition "{name}"', declared.fault)
        return None if declared or name in (names.DEFAULT, ANYWHERE) else reasons.NO_PARTITION.of(name)

    def filter(self, cycle: Cycle) -> Rejections:
        yield reasons.OUTSIDE_PARTITION.of(cycle.settings.partition), ~cycle.home


class SettledNodes(Plugin):
    """A node whose labels or taints are about to change takes no pod: it may be joining another partition."""

    def filter(self, cycle: Cycle) -> Rejections:
        yield reasons.SETTLING, cycle.cluster.nodes.settling
