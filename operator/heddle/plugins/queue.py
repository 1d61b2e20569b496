"""A pod's queue must admit it, and have room for it."""

from heddle.framework import Plugin, Reason, Rejections, reasons
from heddle.framework.cycle import CycleState
from heddle.framework.quota import over_quota
from heddle.queues.tree import QueueNode


class Queue(Plugin):
    def pre_filter(self, cycle: CycleState) -> Reason | None:
        cluster, name, namespace = cycle.cluster, cycle.decision.queue, cycle.pod.namespace
        if not name:  # exempt
            return None
        if (declared := cluster.catalog.queues.declared.get(name)) and declared.fault:
            return reasons.INVALID.of(f'Queue "{name}"', declared.fault)
        tree = cluster.usage.tree
        queue_node = tree.nodes.get(name)
        if queue_node is None:
            return reasons.NO_QUEUE.of(name)
        if queue_node.problem:
            return reasons.INVALID.of(f'Queue "{name}"', queue_node.problem.message)
        if name not in tree.admitting(namespace, cluster.namespaces[namespace]):
            return reasons.QUEUE_FORBIDDEN.of(name, f'does not admit namespace "{namespace}"')
        if queue_node.children:
            return reasons.QUEUE_FORBIDDEN.of(name, "has queues below it, and pods run only in those")
        if name not in cluster.usage.shares(cycle.settings.partition):
            return reasons.QUEUE_FORBIDDEN.of(name, f'has no access to partition "{cycle.settings.partition}"')
        return self._new_app_refused(cycle, queue_node)

    def filter(self, cycle: CycleState) -> Rejections:
        if not (name := cycle.decision.queue):
            return
        usage, healthy, partition = cycle.cluster.usage, cycle.cluster.nodes.healthy, cycle.settings.partition
        demand, protected = cycle.pod.requests.amounts, cycle.decision.protected
        if protected and cycle.settings.lenders:
            yield reasons.OUTSIDE_PARTITION.of(partition), ~cycle.home
        if not cycle.ignores_maxima:
            excess = usage.unguaranteed(name, partition, demand) if protected else None
            if excess := excess or usage.excess(name, partition, cycle.pod.namespace, demand):
                # As a reason about nodes, it leaves a pod for an empty partition Unschedulable.
                yield over_quota(excess), healthy & cycle.reach
        if protected or usage.shares(partition)[name].limits:
            yield reasons.UNCOUNTED, ~healthy

    @staticmethod
    def _new_app_refused(cycle: CycleState, leaf: QueueNode) -> Reason | None:
        usage = cycle.cluster.usage
        for queue_node in leaf.path:
            most = queue_node.queue.max_running_apps
            full = most is not None and usage.running_apps[queue_node.name] >= most
            if (full or queue_node.queue.stopped) and (leaf.name, cycle.facts.app) not in usage.apps:
                return (
                    reasons.QUEUE_STOPPED.of(queue_node.name)
                    if queue_node.queue.stopped
                    else reasons.TOO_MANY_APPS.of(queue_node.name, most)
                )
        return None
