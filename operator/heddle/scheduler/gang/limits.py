"""The maxima that a gang must keep to as a whole."""

from collections.abc import Mapping

from heddle.cluster.state import Cluster
from heddle.framework.quota import over_quota
from heddle.framework.reasons import Reason
from heddle.scheduler.queue.pods import QueuedPod, demands


def over_maximum(cluster: Cluster, pods: list[QueuedPod]) -> Reason | None:
    checks = (over(cluster, pods[0], *account, demand) for account, demand in demands(pods).items())
    return next(filter(None, checks), None)


def over(cluster: Cluster, member: QueuedPod, queue: str, partition: str, demand: Mapping[str, int]) -> Reason | None:
    if queue in cluster.usage.shares(partition) and (
        excess := cluster.usage.excess(queue, partition, member.pod.namespace, demand.items())
    ):
        reason = over_quota(excess)
        return reason._replace(text=f'Gang "{member.decision.gang}" is {reason.text}.')
    return None
