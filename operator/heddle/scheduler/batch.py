"""`handler: Processor`: places an application's waiting pods together, and as many of them as it can."""

from collections.abc import Hashable

from heddle.cluster.allocation import Allocation
from heddle.cluster.arrays import Mask
from heddle.framework import reasons
from heddle.framework.diagnosis import Diagnosis, unschedulable
from heddle.scheduler.lots import Lot, Task
from heddle.scheduler.placement import Outcome, Placement, Placer
from heddle.scheduler.preemption import Preemption
from heddle.scheduler.search import Search


def place_batch(
    placer: Placer,
    preemption: Preemption,
    lot: Lot,
    tasks: list[Task],
    regions: list[Mask],
    lifted: dict[Task, Allocation],
    now: float,
) -> Outcome:
    """Fills each region in turn. Each pod left over gets its own verdict; the lot's wakes on whatever may help any."""
    placements: list[Placement] = []
    for region in regions:
        if left := [task for task in tasks if task.pod.uid not in placer.reserved]:
            placements += Search(placer, left, now).run(region)
    hopeless: dict[Hashable, Diagnosis] = {}
    diagnoses = set()
    for task in sorted(tasks, key=lambda task: task not in lifted):
        if task.pod.uid in placer.reserved:
            continue
        kind = (task.shape, task.pod.volumes, task.pod.claims)
        if kind in hopeless:
            task.diagnosis = hopeless[kind]
        else:
            found = placer.feasible(task, placer.begin(task, now))
            if isinstance(found, Diagnosis) or not (found & regions[-1]).any():
                diagnosis = found if isinstance(found, Diagnosis) else unschedulable(reasons.OUTSIDE_DOMAIN)
                task.diagnosis = preemption.seek(lot, [task], regions, diagnosis, lifted, now)
            else:
                task.diagnosis = unschedulable(reasons.BREAKS_BATCH)
        if task.pod.uid not in placer.cluster.allocations:
            hopeless[kind] = task.diagnosis
        diagnoses.add(task.diagnosis)
    if not diagnoses:
        return Outcome(placements, None)
    soonest = min(diagnoses, key=lambda diagnosis: (diagnosis.retry_after, diagnosis.message))
    return Outcome(placements, soonest._replace(wakes=frozenset().union(*(diagnosis.wakes for diagnosis in diagnoses))))
