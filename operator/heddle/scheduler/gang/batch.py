"""Places several pods together, and as many of them as it can: a batch, or the pods that join a running gang."""

import math
from collections.abc import Hashable

from heddle.cluster.arrays import Mask
from heddle.framework import reasons
from heddle.framework.diagnosis import Diagnosis, unschedulable
from heddle.scheduler.cycle import CycleRunner
from heddle.scheduler.gang.search import Search
from heddle.scheduler.queue.pods import QueuedPod
from heddle.scheduler.result import Failure, PlacementResult, Shortfall


def place_batch(
    runner: CycleRunner, pods: list[QueuedPod], regions: list[Mask], most: float = math.inf
) -> PlacementResult:
    """Fills each region in turn, with `most` pods at most. Each pod that finds no room fails by itself."""

    def left() -> list[QueuedPod]:
        return [each for each in pods if each.pod.uid not in runner.assumed]

    result = PlacementResult()
    for region in regions:
        if waiting := left():
            result.assumed += Search(runner, waiting).run(region, most - len(result.assumed))
        if len(result.assumed) >= most:
            result.untried = left()
            return result
    diagnoses: dict[Hashable, Diagnosis | None] = {}
    for queued in left():
        if queued.needs not in diagnoses:
            diagnoses[queued.needs] = _diagnose(runner, queued, regions[-1])
        if diagnosis := diagnoses[queued.needs]:
            result.failures.append(Failure([queued], diagnosis, Shortfall([queued], lambda: regions)))
        else:
            result.failures.append(Failure([queued], unschedulable(reasons.BREAKS_BATCH)))
    return result


def _diagnose(runner: CycleRunner, queued: QueuedPod, region: Mask) -> Diagnosis | None:
    """None if the pod would fit by itself."""
    _, feasible = runner.filter(queued)
    if isinstance(feasible, Diagnosis):
        return feasible
    return None if (feasible & region).any() else unschedulable(reasons.OUTSIDE_DOMAIN)
