"""Which running pods could be created again."""

from collections.abc import Hashable

from heddle.cluster.allocation import Allocation
from heddle.engine.admission.routing import is_routed
from heddle.engine.engine import Engine
from heddle.explain.trial import as_foreign
from heddle.framework.diagnosis import Diagnosis
from heddle.scheduler.queue.pods import QueuedPod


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
    scheduler = engine.scheduler
    replacements: dict[Hashable, QueuedPod] = {}
    by_shape: dict[Hashable, tuple[QueuedPod, list[Allocation]]] = {}
    for each in engine.cluster.allocations.values():
        pod = each.pod
        if not pod.node or pod.deleting or each.non_evictable:
            continue
        alike = (pod.namespace, pod.labels, pod.annotations, pod.owner, pod.spec, pod.requests)
        if alike not in replacements:
            ours = pod.spec.scheduler_name in scheduler.profiles or is_routed(pod, scheduler.resolver.resolve(pod))
            replacements[alike] = scheduler.queued_pod(pod) if ours else as_foreign(scheduler, pod)
        replacement = replacements[alike]
        by_shape.setdefault((replacement.shape, pod.namespace), (replacement, []))[1].append(each)
    return list(by_shape.values())
