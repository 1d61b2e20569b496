"""What an attempt reads of the scheduler, besides the cluster."""

from collections.abc import Callable
from dataclasses import dataclass

from heddle.model.pod import Pod
from heddle.scheduler.eviction import Evictions
from heddle.scheduler.holds import Holds
from heddle.scheduler.preemption.blockades import Blockades
from heddle.scheduler.queue.overtaking import Starts
from heddle.scheduler.queue.pods import QueuedPod
from heddle.scheduler.queue.scheduling_queue import SchedulingQueue


@dataclass(frozen=True, slots=True)
class Context:
    """An attempt changes these only through allocations, which its transaction can undo."""

    queue: SchedulingQueue
    holds: Holds
    evictions: Evictions
    blockades: Blockades
    starts: Starts
    queued_pod: Callable[[Pod], QueuedPod]
