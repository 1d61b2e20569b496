"""Which running pods could be created again."""

from collections.abc import Hashable

from heddle.cluster.allocation import Allocation
from heddle.engine.admission.routing import is_routed
from heddle.engine.engine import Engine
from heddle.explain.trial import foreign_task
from heddle.framework.diagnosis import Diagnosis
from heddle.scheduler.lots import Task


def unreplaceable(engine: Engine, now: float) -> dict[str, str]:
    """By uid, why a pod's replacement would find no node: neither the pod's own once it has gone, nor a free one."""
    scheduler, groups = engine.scheduler, dict[Hashable, tuple[Task, list[Allocation]]]()
    tasks: dict[Hashable, Task] = {}
    for each in engine.cluster.allocations.values():
        pod = each.pod
        if pod.node and not (pod.deleting or each.non_evictable):
            alike = (pod.namespace, pod.labels, pod.annotations, pod.owner, pod.spec, pod.requests)
            if alike not in tasks:
                ours = pod.spec.scheduler_name in scheduler.profiles or is_routed(pod, scheduler.resolver.resolve(pod))
                tasks[alike] = scheduler.task(pod) if ours else foreign_task(scheduler, pod)
            groups.setdefault((tasks[alike].shape, pod.namespace), (tasks[alike], []))[1].append(each)

    found = {}
    for task, allocations in groups.values():
        cycle = scheduler.placer.imagine(task, now)
        if not isinstance(diagnosis := scheduler.placer.feasible(task, cycle), Diagnosis):
            continue
        # What evicting could mend, the pod's own leaving mends.
        lasting = [rejection.nodes for rejection in cycle.rejections if not rejection.reason.preemptible]
        for each in allocations:
            if not cycle.rejections or any(nodes[each.slot] for nodes in lasting):
                found[each.pod.uid] = diagnosis.message
    return found
