"""A pod runs in its partition, and never falls back. Only pods of the default partition borrow from shared ones."""

import msgspec

from heddle.cluster.marks import UNACCOUNTED
from heddle.framework import Plugin, Reason, Rejections, reasons
from heddle.framework.cycle import CycleState
from heddle.model import names
from heddle.model.node import Node
from heddle.policy.settings import ANYWHERE


class Partition(Plugin):
    reserves_in_dry_run = True

    def pre_filter(self, cycle: CycleState) -> Reason | None:
        cluster, name = cycle.cluster, cycle.settings.partition
        if cycle.pod.fault:
            return reasons.FAILED.of(cycle.pod.fault)
        if cycle.pod.namespace not in cluster.namespaces:
            return reasons.NO_NAMESPACE  # without its labels there is no telling which policies apply
        if cycle.settings.profile not in cluster.config.profile_names:
            return reasons.NO_PROFILE.of(cycle.settings.profile)
        if partition := cluster.catalog.partitions.valid.get(name):
            admitted = not cycle.decision.queue or partition.admits.matches(cycle.facts)
            return None if admitted else reasons.PARTITION_FORBIDDEN.of(name, cycle.pod.namespace)
        if declared := cluster.catalog.partitions.declared.get(name):
            return reasons.INVALID.of(f'Partition "{name}"', declared.fault)
        return None if name in (names.DEFAULT, ANYWHERE) else reasons.NO_PARTITION.of(name)

    def filter(self, cycle: CycleState) -> Rejections:
        settings = cycle.settings
        yield reasons.OUTSIDE_PARTITION.of(settings.partition), ~cycle.reach

    def demote(self, cycle: CycleState) -> Rejections:
        if cycle.settings.lenders:
            yield reasons.OUTSIDE_PARTITION.of(names.DEFAULT), ~cycle.home

    def reserve(self, cycle: CycleState, node: str) -> None:
        if cycle.settings.lenders and not cycle.home[cycle.cluster.nodes.slots[node]]:
            cycle.decision = msgspec.structs.replace(cycle.decision, borrowed=True)


def _draining(node: Node) -> bool:
    return node.draining


class SettledNodes(Plugin):
    """A node whose labels or taints are about to change takes no pod: it may be joining another partition.

    Nor does one that is being drained, whatever the pod tolerates, or one whose use is not known.
    """

    def filter(self, cycle: CycleState) -> Rejections:
        nodes = cycle.cluster.nodes
        if (
            cycle.decision.queue
            and (draining := nodes.cached(_draining, lambda: nodes.column(_draining).map(bool))).any()
        ):
            yield reasons.DRAINING, draining
        if cycle.cluster.counts.slots_with(UNACCOUNTED):
            yield reasons.UNACCOUNTED, cycle.cluster.counts.marked(UNACCOUNTED) > 0
        yield reasons.UPDATING, nodes.updating
