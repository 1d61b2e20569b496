"""What came of placing some pods on the cluster as it is."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from heddle.cluster.arrays import Mask
from heddle.framework.diagnosis import Diagnosis
from heddle.scheduler.cycle import AssumedPod
from heddle.scheduler.queue.pods import QueuedPod


@dataclass(slots=True)
class Shortfall:
    """Pods that need room, all of them at once and within one region."""

    pods: list[QueuedPod]
    regions: Callable[[], Iterable[Mask]]  # the most promising first


@dataclass(slots=True)
class Failure:
    """Pods that wait for one reason."""

    pods: list[QueuedPod]
    diagnosis: Diagnosis
    shortfall: Shortfall | None = None  # None where making room would not help


@dataclass(slots=True)
class PlacementResult:
    """Each pod that was tried is either assumed or in one failure."""

    assumed: list[AssumedPod] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    together: int = 0  # the assumed pods are bound all or none, and this many, the first, are a gang's minimum
    untried: list[QueuedPod] = field(default_factory=list)  # surplus, which takes its turn again
    postponed: bool = False  # nothing was tried, so what the pods hold is to stay as it is
    overdue: bool = False  # they are the rest of a gang that has been partly bound for too long
    stranded: list[QueuedPod] = field(default_factory=list)  # replacements that a running gang has long had no room for
