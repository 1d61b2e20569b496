"""`handler: Processor`: places an application's waiting pods together, and as many of them as it can."""

from collections.abc import Hashable

from heddle.framework import reasons
from heddle.framework.verdict import Verdict, refusal
from heddle.scheduler.backlog import Task
from heddle.scheduler.placement import Placement, Placer
from heddle.scheduler.search import Search


def place_batch(placer: Placer, tasks: list[Task], now: float) -> tuple[list[Placement], Verdict | None]:
    """Each pod that is left over gets its own verdict. The one returned wakes on whatever may help any of them."""
    placements = Search(placer, tasks, now).run(placer.cluster.nodes.present)
    verdicts: dict[Hashable, Verdict] = {}
    for task in tasks:
        if task.pod.uid not in placer.reserved:
            kind = (task.shape, task.pod.volumes)
            if kind not in verdicts:
                found = placer.feasible(task, placer.begin(task, now))
                verdicts[kind] = found if isinstance(found, Verdict) else refusal(reasons.BREAKS_BATCH)
            task.verdict = verdicts[kind]
    if not verdicts:
        return placements, None
    soonest = min(verdicts.values(), key=lambda verdict: verdict.retry_after)
    return placements, soonest._replace(wakes=frozenset().union(*(verdict.wakes for verdict in verdicts.values())))
