"""A pod's queue must admit it, and have room for it."""

from heddle.framework import Cycle, Plugin, Reason, Rejections, reasons
from heddle.framework.quota import over_quota
from heddle.queues.tree import Branch


class Queue(Plugin):
    def pre_filter(self, cycle: Cycle) -> Reason | None:
        cluster, name, namespace = cycle.cluster, cycle.decision.queue, cycle.pod.namespace
        if not name:  # exempt
            return None
        if (declared := cluster.catalog.queues.declared.get(name)) and declared.fault:
            return reasons.INVALID.of(f'Queue "{name}"', declared.fault)
        tree = cluster.usage.tree
        branch = tree.branches.get(name)
        if branch is None:
            return reasons.NO_QUEUE.of(name)
        if branch.problem:
            return reasons.INVALID.of(f'Queue "{name}"', branch.problem.message)
        if name not in tree.admitting(namespace, cluster.namespaces[namespace]):
            return reasons.QUEUE_FORBIDDEN.of(name, f'does not admit namespace "{namespace}"')
        if branch.children:
            return reasons.QUEUE_FORBIDDEN.of(name, "has queues below it, and pods run only in those")
        if name not in cluster.usage.shares(cycle.settings.partition):
            return reasons.QUEUE_FORBIDDEN.of(name, f'has no access to partition "{cycle.settings.partition}"')
        return self._new_app_refused(cycle, branch)

    def filter(self, cycle: Cycle) -> Rejections:
        if not (name := cycle.decision.queue):
            return
        usage, healthy, partition = cycle.cluster.usage, cycle.cluster.nodes.healthy, cycle.settings.partition
        if excess := usage.excess(name, partition, cycle.pod.namespace, cycle.pod.requests.amounts):
            # As a reason about nodes, it leaves a pod for an empty partition Unschedulable.
            yield over_quota(excess), healthy & cycle.reach
        if usage.shares(partition)[name].limits:
            yield reasons.UNCOUNTED, ~healthy

    @staticmethod
    def _new_app_refused(cycle: Cycle, leaf: Branch) -> Reason | None:
        usage = cycle.cluster.usage
        for branch in leaf.path:
            most = branch.queue.max_running_apps
            full = most is not None and usage.running_apps[branch.name] >= most
            if (full or branch.queue.stopped) and (leaf.name, cycle.facts.app) not in usage.apps:
                return (
                    reasons.QUEUE_STOPPED.of(branch.name)
                    if branch.queue.stopped
                    else reasons.TOO_MANY_APPS.of(branch.name, most)
                )
        return None
