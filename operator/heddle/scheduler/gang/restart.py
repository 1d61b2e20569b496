"""Evicts a gang that cannot be completed where it is."""

from msgspec.structs import replace

from heddle.cluster.allocation import Allocation
from heddle.cluster.state import Cluster
from heddle.scheduler.budgets import Disruptions
from heddle.scheduler.context import Context
from heddle.scheduler.cycle import AssumedPod, CycleRunner
from heddle.scheduler.dryrun import would_fit
from heddle.scheduler.eviction import Eviction
from heddle.scheduler.holds import Hold, HoldKind, Holds, Rank
from heddle.scheduler.preemption.policy import LONG_GRACE
from heddle.scheduler.preemption.precedence import Precedence
from heddle.scheduler.queue.pods import QueuedPod
from heddle.workloads.owners import is_recreated


def give_up_partly_bound(runner: CycleRunner, context: Context, member: QueuedPod) -> Eviction | None:
    gang = member.decision.gang
    members = runner.cluster.gangs.members((member.pod.namespace, gang))
    if context.evictions.obstacle(members, runner.now, Disruptions()):
        return None
    message = f'Evicted because gang "{gang}" was bound in part, and could not be completed in time.'
    return context.evictions.decide(members, "GangIncomplete", message)


def restart_elsewhere(
    runner: CycleRunner, context: Context, precedence: Precedence, replacements: list[QueuedPod]
) -> Eviction | None:
    """For a running gang whose replacements find no room: only if all of it will come back, and then fit."""
    cluster, gang = runner.cluster, replacements[0].decision.gang
    members = cluster.gangs.members((replacements[0].pod.namespace, gang))
    if not all(_comes_back(runner, each) for each in members):
        return None
    if context.evictions.obstacle(members, runner.now, Disruptions()):
        return None
    successors = [context.queued_pod(replace(each.pod, node="")) for each in members]
    places = would_fit(runner, [*successors, *replacements], members, {})
    if not places or precedence.objection_after(places, members):
        return None
    message = f'Evicted because gang "{gang}" has lost a member, has no room for another, and fits whole elsewhere.'
    eviction = context.evictions.decide(members, "GangIncomplete", message)
    hold_for_successors(cluster, context.holds, places, runner.now)
    return eviction


def hold_for_successors(cluster: Cluster, holds: Holds, places: list[AssumedPod], now: float) -> None:
    """Keeps the room that a dry run has found for a gang that is evicted to be moved."""
    config, pods = cluster.config, [each.queued for each in places]
    grace = max(each.pod.spec.termination_grace_period_seconds for each in pods)
    expires = now + min(grace, LONG_GRACE) + config.gangs.complete_seconds
    holds.take(Hold(pods[0], Rank.of(HoldKind.NOMINATION, pods), expires, for_successors=True), places)


def _comes_back(runner: CycleRunner, member: Allocation) -> bool:
    is_ours = bool(member.decision.partition) and not member.non_evictable
    return is_ours and not member.protection.lasting and is_recreated(runner.cluster.stores, member.pod)
