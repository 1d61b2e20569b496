"""`handler: Processor`: places an application's waiting pods together, and as many of them as it can."""

from collections.abc import Hashable

from heddle.cluster.allocation import Allocation
from heddle.framework import reasons
from heddle.framework.verdict import Verdict, refusal
from heddle.scheduler.lots import Lot, Task
from heddle.scheduler.placement import Outcome, Placer
from heddle.scheduler.preemption import Preemption
from heddle.scheduler.search import Search


def place_batch(
    placer: Placer, preemption: Preemption, lot: Lot, lifted: dict[Task, Allocation], now: float
) -> Outcome:
    """Each pod that is left over gets its own verdict. The lot's wakes on whatever may help any of them."""
    everywhere = placer.cluster.nodes.present
    placements = Search(placer, lot.members, now).run(everywhere)
    hopeless: dict[Hashable, Verdict] = {}
    verdicts = set()
    for task in sorted(lot.members, key=lambda task: task not in lifted):
        if task.pod.uid in placer.reserved:
            continue
        kind = (task.shape, task.pod.volumes)
        if kind in hopeless:
            task.verdict = hopeless[kind]
        elif isinstance(found := placer.feasible(task, placer.begin(task, now)), Verdict):
            task.verdict = preemption.seek(lot, [task], [everywhere], found, lifted, now)
        else:
            task.verdict = refusal(reasons.BREAKS_BATCH)
        if task.pod.uid not in placer.cluster.allocations:
            hopeless[kind] = task.verdict
        verdicts.add(task.verdict)
    if not verdicts:
        return Outcome(placements, None)
    soonest = min(verdicts, key=lambda verdict: (verdict.retry_after, verdict.message))
    return Outcome(placements, soonest._replace(wakes=frozenset().union(*(verdict.wakes for verdict in verdicts))))
