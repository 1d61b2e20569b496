"""The three paths by which pods get their nodes: as one pod, as a batch, or as a gang.

None of them evicts or holds anything, so a dry run takes the very same ones.
"""

from heddle.framework.diagnosis import Diagnosis
from heddle.scheduler.cycle import CycleRunner
from heddle.scheduler.gang.batch import place_batch
from heddle.scheduler.gang.placement import place_gang
from heddle.scheduler.queue.pods import QueuedPod
from heddle.scheduler.result import Failure, PlacementResult, Shortfall


def place(runner: CycleRunner, pods: list[QueuedPod]) -> PlacementResult:
    """`pods` are one pod, or pods of one group."""
    everywhere = [runner.cluster.nodes.present]
    if pods[0].settings.gang:
        return place_gang(runner, pods)
    if pods[0].group:
        return place_batch(runner, pods, everywhere)
    found = runner.schedule(pods[0])
    if isinstance(found, Diagnosis):
        return PlacementResult(failures=[Failure(pods, found, Shortfall(pods, lambda: everywhere))])
    return PlacementResult([found])
