"""The maxima that a gang must keep to as a whole."""

from collections.abc import Mapping

from heddle.cluster.state import Cluster
from heddle.cluster.usage import Excess
from heddle.framework.quota import over_quota
from heddle.framework.reasons import Reason
from heddle.scheduler.queue.pods import QueuedPod, demands


def first_excess(cluster: Cluster, pods: list[QueuedPod]) -> tuple[Excess, str, str] | None:
    """A limit that these pods would break together, with the queue and partition of those that do."""
    usage, namespace = cluster.usage, pods[0].pod.namespace
    for (queue, partition), demand in demands(each for each in pods if each.decision.protected).items():
        if queue in usage.shares(partition) and (excess := usage.unguaranteed(queue, partition, demand.items())):
            return excess, queue, partition
    for (queue, partition), demand in demands(pods).items():
        if queue in usage.shares(partition) and (excess := usage.excess(queue, partition, namespace, demand.items())):
            return excess, queue, partition
    return None


def over_maximum(cluster: Cluster, pods: list[QueuedPod]) -> Reason | None:
    found = first_excess(cluster, pods)
    return _for_gang(found[0], pods[0]) if found else None


def over(cluster: Cluster, member: QueuedPod, queue: str, partition: str, demand: Mapping[str, int]) -> Reason | None:
    """For pods that do not exist yet."""
    if queue not in cluster.usage.shares(partition):
        return None
    excess = cluster.usage.excess(queue, partition, member.pod.namespace, demand.items())
    return _for_gang(excess, member) if excess else None


def _for_gang(excess: Excess, member: QueuedPod) -> Reason:
    reason = over_quota(excess)
    return reason._replace(text=f'Gang "{member.decision.gang}" is {reason.text}.')
