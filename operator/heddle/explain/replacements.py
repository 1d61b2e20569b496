"""Which running pods could be created again, and which could be evicted."""

import contextlib
from collections.abc import Hashable

from msgspec.structs import replace

from heddle.cluster.allocation import Allocation, State
from heddle.engine.admission.routing import is_routed
from heddle.engine.engine import Engine
from heddle.explain.trial import as_foreign
from heddle.framework.diagnosis import Diagnosis
from heddle.framework.profile import PluginError
from heddle.framework.reasons import GANG_INCOMPLETE, PREEMPTING
from heddle.model.pod import Pod
from heddle.scheduler.queue.pods import QueuedPod, in_groups


def unreplaceable(engine: Engine, now: float) -> dict[str, str]:
    """By uid, why a pod's replacement would find no node: neither the pod's own once it has gone, nor a free one."""
    found: dict[str, str] = {}
    for replacement, allocations in _by_replacement(engine):
        with engine.scheduler.dry_run(now) as dry_run:
            cycle, feasible = dry_run.runner.filter(replacement)
            if not isinstance(feasible, Diagnosis):
                continue
            # A node that is ruled out only for what is on it takes the replacement once the pod itself has left.
            lasting = [each.nodes for each in cycle.rejections if not each.reason.preemptible]
            barred = [
                each for each in allocations if not cycle.rejections or any(nodes[each.slot] for nodes in lasting)
            ]
            dry_run.remove(barred[:1])  # so that it is not in the way of its own replacement
            _, feasible = dry_run.runner.filter(replacement)
            if isinstance(feasible, Diagnosis):
                found |= {each.pod.uid: feasible.message for each in barred}
    return found


def _by_replacement(engine: Engine) -> list[tuple[QueuedPod, list[Allocation]]]:
    """The evictable pods, with one replacement to stand for all those of a shape."""
    replacements: dict[Hashable, QueuedPod] = {}
    by_shape: dict[Hashable, tuple[QueuedPod, list[Allocation]]] = {}
    for each in engine.cluster.allocations.values():
        pod = each.pod
        if not pod.node or pod.deleting or each.non_evictable:
            continue
        alike = (pod.namespace, pod.labels, pod.annotations, pod.owner, pod.spec, pod.requests)
        if alike not in replacements:
            replacements[alike] = _replacement(engine, pod)
        replacement = replacements[alike]
        by_shape.setdefault((replacement.shape, pod.namespace), (replacement, []))[1].append(each)
    return list(by_shape.values())


def without_room(engine: Engine, evicted: list[Pod], now: float) -> dict[str, str]:
    """By uid, why the replacements of these pods would wait. They compete for the room, and may reclaim."""
    scheduler, found = engine.scheduler, dict[str, str]()
    hopeless: dict[Hashable, str] = {}
    replacements = [replace(pod, node="", deleting=0, bound_at=0, eviction_intent=None) for pod in evicted if pod.owner]
    with scheduler.dry_run(now) as dry_run:
        dry_run.remove(filter(None, (engine.cluster.allocations.get(pod.uid) for pod in evicted)))
        for group in in_groups(_replacement(engine, pod) for pod in replacements):
            first = group[0]
            alike = first.group or (first.needs, first.pod.namespace)
            if alike in hopeless:
                found[first.pod.uid] = hopeless[alike]
                continue
            with contextlib.suppress(PluginError):
                for failure in scheduler.new_attempt(dry_run.runner, group).run().result.failures:
                    if failure.diagnosis.condition not in (PREEMPTING, GANG_INCOMPLETE.condition):
                        hopeless[alike] = failure.diagnosis.message
                        found |= {each.pod.uid: failure.diagnosis.message for each in failure.pods}
    return found


def borrowers(engine: Engine) -> dict[str, str]:
    """By uid, the partition of each running pod that any of that partition's own pods may evict."""
    cluster, found = engine.cluster, {}
    for uid, each in cluster.allocations.items():
        node = cluster.nodes.records[each.slot]
        if node and each.state is State.BOUND and each.borrows(node.partition):
            partition = cluster.catalog.partitions.valid.get(node.partition)
            if partition and partition.reclaim and not (each.non_evictable or each.protection.lasting):
                found[uid] = node.partition
    return found


def _replacement(engine: Engine, pod: Pod) -> QueuedPod:
    scheduler = engine.scheduler
    ours = pod.spec.scheduler_name in scheduler.profiles or is_routed(pod, scheduler.resolver.resolve(pod))
    return scheduler.queued_pod(pod) if ours else as_foreign(scheduler, pod)
