"""The limits that a gang must keep to as a whole."""

from collections import Counter

from heddle.cluster.arrays import exact_sum
from heddle.cluster.state import Cluster
from heddle.framework import reasons
from heddle.framework.cycle import CycleState
from heddle.framework.quota import over_quota
from heddle.framework.reasons import Reason
from heddle.model import names, quantity
from heddle.model.decision import Decision
from heddle.scheduler.queue.pods import QueuedPod, demands

PROMISE_SECONDS = 300.0  # for which a started job's minResources are kept from other such jobs


def over_maximum(cluster: Cluster, pods: list[QueuedPod]) -> Reason | None:
    checks = (
        _over(cluster, pods[0].decision, pods[0].pod.namespace, account, demand)
        for account, demand in demands(pods).items()
    )
    return next(filter(None, checks), None)


def short_of(cycle: CycleState, needed: dict[str, int]) -> Reason | None:
    """Whether there is no room for a PodGroup's minResources, which stand for pods that its first is yet to create."""
    cluster, decision = cycle.cluster, cycle.decision
    if reason := _over(cluster, decision, cycle.pod.namespace, (decision.queue, decision.partition), Counter(needed)):
        return reason
    reach = cluster.nodes.healthy & cycle.reach
    free = Counter({resource: exact_sum(cluster.resources.free(resource)[reach].clip(min=0)) for resource in needed})
    for group in (group for store in cluster.stores.pod_groups.values() for group in store.values()):
        members = (
            cluster.gangs.members((group.metadata.namespace, group.metadata.name)) if group.spec.min_resources else []
        )
        if (
            members
            and reach[members[0].slot]
            and all((each.pod.bound_at or cycle.now) > cycle.now - PROMISE_SECONDS for each in members)
        ):
            for resource, promised in group.resources.items():
                free[resource] -= max(promised - sum(each.pod.requests.get(resource) for each in members), 0)
    for resource, amount in needed.items():
        if free[resource] < amount and not resource.startswith(names.DEVICES):  # those may be on the network
            shown = (quantity.show(resource, max(each, 0)) for each in (amount, free[resource]))
            return reasons.NO_ROOM_FOR_GROUP.of(decision.gang, resource, *shown)
    return None


def _over(
    cluster: Cluster, decision: Decision, namespace: str, account: tuple[str, str], demand: Counter[str]
) -> Reason | None:
    queue, partition = account
    if queue in cluster.usage.shares(partition) and (
        excess := cluster.usage.excess(queue, partition, namespace, demand.items())
    ):
        reason = over_quota(excess)
        return reason._replace(text=f'Gang "{decision.gang}" is {reason.text}.')
    return None
