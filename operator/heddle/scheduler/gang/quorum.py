"""What a gang needs before any of its waiting pods may start."""

from dataclasses import dataclass

from heddle.cluster.allocation import Allocation
from heddle.cluster.state import Cluster
from heddle.framework import reasons
from heddle.framework.reasons import Reason
from heddle.policy.gangs import GangSpec
from heddle.scheduler.queue.pods import QueuedPod
from heddle.workloads.owners import owners_of, succeeded_members


@dataclass
class Quorum:
    size: int  # its minimum, less the members that have succeeded
    within: str | None
    resources: dict[str, int]  # that the whole job will need, although its other pods do not exist yet


def quorum(cluster: Cluster, gang: GangSpec, pods: list[QueuedPod], members: list[Allocation]) -> Quorum | Reason:
    """Read anew for each attempt, so that an edited PodGroup or a scaled Job takes effect."""
    namespace, gangs = pods[0].pod.namespace, {queued.settings.gang for queued in pods if queued.settings.gang}
    everyone = [*(queued.pod for queued in pods), *(member.pod for member in members)]

    def still_needed(size: int) -> int:
        return max(size - succeeded_members(cluster.stores, gang.name, everyone), 1)

    if faults := sorted(each.fault for each in gangs if each.fault):
        return reasons.INVALID.of(f'Gang "{gang.name}"', faults[0])
    if gang.group:
        convention, name, part = gang.group
        group = cluster.stores.pod_groups[convention].get(f"{namespace}/{name}")
        if group is None:
            return reasons.NO_POD_GROUP.of(name, convention[0].api_version.partition("/")[0])
        size = still_needed(group.size(part))
        return Quorum(size, gang.within or group.within, group.resources if size == group.size(part) else {})
    if size := max(each.size or 0 for each in gangs):
        return Quorum(still_needed(size), gang.within, {})
    owners = owners_of(cluster.stores, everyone)
    if not all(owners):
        return reasons.NO_GANG_SIZE.of(gang.name)
    return Quorum(max(sum(owner.at_once for owner in owners if owner), 1), gang.within, {})


def minimum_members(
    gang: GangSpec, size: int, pods: list[QueuedPod], members: list[Allocation]
) -> list[QueuedPod] | Reason:
    """The waiting pods that make the gang complete, the first in order where there are more."""
    chosen: dict[QueuedPod, None] = {}
    some_have_succeeded = size < sum(count for _, count in gang.make_up)
    for tag, count in () if some_have_succeeded else gang.make_up:
        placed = sum(tag in member.decision.tags for member in members)
        tagged = [queued for queued in pods if tag in queued.settings.decision.tags]
        if placed + len(tagged) < count:
            return reasons.GANG_INCOMPLETE.of(gang.name, placed + len(tagged), count, f' with the tag "{tag}"')
        chosen |= dict.fromkeys(tagged[: max(count - placed, 0)])
    if len(members) + len(pods) < size:
        return reasons.GANG_INCOMPLETE.of(gang.name, len(members) + len(pods), size, "")
    others = [queued for queued in pods if queued not in chosen]
    return [*chosen, *others[: max(size - len(members) - len(chosen), 0)]]
