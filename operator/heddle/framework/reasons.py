"""Why a pod cannot go somewhere. This one table drives messages, preemption and wake-ups."""

from enum import IntEnum, auto
from functools import lru_cache
from typing import NamedTuple

UNSCHEDULABLE = "Unschedulable"
SCHEDULER_ERROR = "SchedulerError"


class Change(IntEnum):
    """What can happen in the cluster to make a waiting pod worth another try.

    A change to the pod itself, to a Heddle resource or to a namespace always does.
    """

    NODE = auto()  # one came, went or changed
    ROOM = auto()  # a node now has room for the pod's requests
    POD_LEFT = auto()
    POD_CAME = auto()
    STORAGE = auto()


class Reason(NamedTuple):
    text: str
    """For nodes, a phrase that follows their number. For the pod as a whole, a sentence."""
    wakes: tuple[Change, ...] = (Change.NODE,)
    preemptible: bool = False
    """Whether evicting pods from the node could help."""
    condition: str = UNSCHEDULABLE
    """The reason in the pod's condition. Autoscalers add nodes for Unschedulable, so use it only where that helps."""

    def of(self, *subjects: object) -> "Reason":
        """This reason with the blanks in its text filled in."""
        return _filled(self, subjects)


@lru_cache(maxsize=4096)
def _filled(reason: Reason, subjects: tuple[object, ...]) -> Reason:
    return reason._replace(text=reason.text.format(*subjects))


# About a node.
OUTSIDE_PARTITION = Reason('outside partition "{}"')
CORDONED = Reason("cordoned")
TAINTED = Reason("with untolerated taint {}")
NOT_SELECTED = Reason("not matching the pod's nodeSelector or node affinity")
INSUFFICIENT = Reason("with insufficient {}", (Change.NODE, Change.ROOM), preemptible=True)
FULL = Reason("with too many pods", (Change.NODE, Change.ROOM), preemptible=True)
SETTLING = Reason("still being labelled or tainted by Heddle", condition="NodesUpdating")
TOLERATED_BRIEFLY = Reason("with a NoExecute taint that the pod tolerates only for a time")

# About the pod.
GATED = Reason("Scheduling is blocked by scheduling gates.", (), condition="SchedulingGated")
NO_NAMESPACE = Reason("The pod's namespace has not been seen yet.", (), condition="NamespaceNotFound")
NO_PARTITION = Reason('Partition "{}" does not exist.', (), condition="PartitionNotFound")
INVALID = Reason("{} is not valid: {}", (), condition="InvalidSetting")
UNSUPPORTED = Reason("Heddle cannot place pods that use {}.", (), condition="Unsupported")
FAILED = Reason("{}", (), condition=SCHEDULER_ERROR)
