"""What a waiting job's message says besides what the nodes lack: all that really stands in its way."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from heddle.cluster.arrays import exact_sum
from heddle.model import names, quantity
from heddle.queues.shares import TOLERANCE
from heddle.scheduler.context import Context
from heddle.scheduler.cycle import CycleRunner
from heddle.scheduler.preemption.rights import Rights
from heddle.scheduler.queue.pods import QueuedPod, named_for


def too_large(runner: CycleRunner, pods: list[QueuedPod]) -> str | None:
    """Why these pods would not fit together even on empty nodes, going by their requests alone."""
    resources = runner.cluster.resources
    alike = Counter((each.settings.partition, each.pod.requests) for each in pods)
    for (partition, requests), queued in {(each.settings.partition, each.pod.requests): each for each in pods}.items():
        reach, count = runner.begin(queued).reach, alike[partition, requests]
        if not reach.any():
            continue
        lead = (
            f'It can never fit on the present nodes of partition "{partition}":' if partition else "It can never fit:"
        )
        room = np.full(np.count_nonzero(reach), count)
        for resource, amount in requests.amounts:
            offered = resources.allocatable(resource)
            # Devices may be on the network, and a resource that no node has may be one that the profile ignores.
            if resource.startswith(names.DEVICES) or not (resource in names.GPUS or offered.any()):
                continue
            if (largest := int(offered[reach].max())) < amount:
                return f"{lead} the largest has {quantity.show(resource, largest)} {resource}."
            room = np.minimum(room, offered[reach] // amount)
        if (most := exact_sum(room)) < count:
            return (
                f"{lead} even empty, they have room for {most} of {count} such pods."
                if count > 1
                else f"{lead} none has enough of everything."
            )
    return None


def standing(
    runner: CycleRunner, context: Context, queued: QueuedPod, rights: Rights, *, is_at_limit: bool, is_explained: bool
) -> Iterator[str]:
    """Its queue's use and guarantee, why that does not get it started, and who is ahead.

    It `is_explained` if preemption has had its own say, such as that a budget is in the way.
    """
    cluster = runner.cluster
    share = cluster.usage.shares(rights.partition).get(rights.queue)
    others = [each for each in context.holds.reservations_in(rights.partition) if each.owner.pod is not queued.pod]
    peers = [each for each in others if each.owner.decision.queue == rights.queue]
    if share and cluster.catalog.queues.valid and rights.telling:
        resource = rights.limiting or rights.telling[0]
        used = cluster.usage.used(rights.queue, rights.partition).get(resource, 0)
        guarantee = share.guarantee.get(resource, 0) * (1 + TOLERANCE)
        figures = f"{quantity.brief(resource, used)} {resource} on a guarantee of {quantity.brief(resource, guarantee)}"
        yield f'Queue "{rights.queue}" uses {figures}.'
        # A peer's reservation counts against the maximum, and no victim would change that.
        if not (is_explained or (is_at_limit and peers)):
            yield from _why_no_reclaim(runner, queued, rights)
    if others:
        first = min(peers if is_at_limit and peers else others, key=lambda each: each.since)
        yield f"Room that frees up is kept for {named_for(queued.pod, first.owner)}."
    if rights.queue and (ahead := context.queue.backlog.ahead_of(queued)):
        relation = (
            "have waited longer, or have a higher priority"
            if cluster.usage.tree.is_fair(rights.queue)
            else "are ahead of it"
        )
        yield f"Pods of its queue that {relation}: {ahead}."


def _why_no_reclaim(runner: CycleRunner, queued: QueuedPod, rights: Rights) -> Iterator[str]:
    partition = runner.cluster.catalog.partitions.valid.get(rights.partition)
    reclaim_is_on = bool(partition and partition.reclaim)
    if not rights.within_guarantee:
        if reclaim_is_on:
            yield "This job does not fit in the rest, and so reclaims nothing from other queues."
        return
    others_are_above = rights.others_are_above()
    if rights.settles_at:
        yield "An edit has scaled guarantees down, so reclaim waits for eviction.settleSeconds."
    elif not others_are_above:
        yield "No queue that it could reclaim from is above its guarantee."
    elif not reclaim_is_on:
        yield f'Other queues are above theirs, but reclaim is off in partition "{rights.partition}".'
    elif queued.pod.spec.preemption_policy == "Never":
        yield "Its preemptionPolicy is Never, so it reclaims nothing."
    else:
        yield "The pods that it may reclaim would not leave room of the shape that it needs."
