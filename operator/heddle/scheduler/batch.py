"""`handler: Processor`: places an application's waiting pods together, and as many of them as it can."""

from collections.abc import Hashable

from heddle.cluster.allocation import Allocation
from heddle.cluster.arrays import Mask
from heddle.framework import reasons
from heddle.framework.verdict import Verdict, refusal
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
    hopeless: dict[Hashable, Verdict] = {}
    verdicts = set()
    for task in sorted(tasks, key=lambda task: task not in lifted):
        if task.pod.uid in placer.reserved:
            continue
        kind = (task.shape, task.pod.volumes, task.pod.claims)
        if kind in hopeless:
            task.verdict = hopeless[kind]
        else:
            found = placer.feasible(task, placer.begin(task, now))
            if isinstance(found, Verdict) or not (found & regions[-1]).any():
                verdict = found if isinstance(found, Verdict) else refusal(reasons.OUTSIDE_DOMAIN)
                task.verdict = preemption.seek(lot, [task], regions, verdict, lifted, now)
            else:
                task.verdict = refusal(reasons.BREAKS_BATCH)
        if task.pod.uid not in placer.cluster.allocations:
            hopeless[kind] = task.verdict
        verdicts.add(task.verdict)
    if not verdicts:
        return Outcome(placements, None)
    soonest = min(verdicts, key=lambda verdict: (verdict.retry_after, verdict.message))
    return Outcome(placements, soonest._replace(wakes=frozenset().union(*(verdict.wakes for verdict in verdicts))))
