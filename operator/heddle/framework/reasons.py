"""Why a pod cannot go somewhere. This one table drives messages, preemption and wake-ups."""

from enum import IntEnum, auto
from functools import lru_cache
from typing import NamedTuple

from heddle.model.names import DEVICES

UNSCHEDULABLE = "Unschedulable"
QUEUE_IS_FULL = "QueueFull"
PREEMPTING = "Preempting"
ROOM_IS_HELD = "Room is held for it as it frees up."
SCHEDULER_ERROR = "SchedulerError"


class Change(IntEnum):
    """What can happen in the cluster to make a waiting pod worth another try.

    A change to the pod itself, to a Heddle resource or to a namespace always does.
    """

    NODE = auto()  # one came, went or changed
    ROOM = auto()  # a node now has room for the pod's requests
    POD_LEFT = auto()
    POD_CAME = auto()
    QUOTA = auto()  # a queue that shares a limit with the pod's uses less
    STORAGE = auto()
    DEVICES = auto()  # a slice or a class, or a claim that gave devices back
    GROUP = auto()  # a PodGroup, or the owner of a gang
    SURPLUS = auto()  # a pod was bound, which may have left its queue with something to reclaim, or overtaken others
    BUDGET = auto()  # a PodDisruptionBudget, or what one blocks


class Reason(NamedTuple):
    text: str
    """For nodes, a phrase that follows their number. For the pod as a whole, a sentence."""
    wakes: tuple[Change, ...] = (Change.NODE,)
    preemptible: bool = False
    """Whether evicting pods from the node could help."""
    condition: str = UNSCHEDULABLE
    """The reason in the pod's condition. Autoscalers add nodes for Unschedulable, so use it only where that helps."""

    retry_after: float = 300.0
    """After this many seconds the pod is tried again anyway."""

    def of(self, *subjects: object) -> "Reason":
        """This reason with the blanks in its text filled in."""
        return _filled(self, subjects)


@lru_cache(maxsize=4096)
def _filled(reason: Reason, subjects: tuple[object, ...]) -> Reason:
    return reason._replace(text=reason.text.format(*subjects))


# About a node.
OUTSIDE_PARTITION = Reason('outside partition "{}"')
DRAINING = Reason("being drained")
CORDONED = Reason("cordoned")
TAINTED = Reason("with untolerated taint {}")
NOT_SELECTED = Reason("not matching the pod's nodeSelector or node affinity")
NOT_IN_PROFILE = Reason("not matching the profile's node affinity")
INSUFFICIENT = Reason("with insufficient {}", (Change.NODE, Change.ROOM), preemptible=True)
FULL = Reason("with too many pods", (Change.NODE, Change.ROOM), preemptible=True)
_ANY_POD = (Change.NODE, Change.POD_LEFT, Change.POD_CAME)
_A_POD_LEAVING = (Change.NODE, Change.POD_LEFT)
_STORAGE = (Change.NODE, Change.STORAGE)
PORT_TAKEN = Reason("with host port {} in use", _A_POD_LEAVING, preemptible=True)
NO_AFFINITY = Reason("not near the pods that its pod affinity asks for", _ANY_POD)
ANTI_AFFINITY = Reason("near a pod that its anti-affinity rules out", _A_POD_LEAVING, preemptible=True)
THEIR_ANTI_AFFINITY = Reason("near a pod whose anti-affinity rules it out", _A_POD_LEAVING, preemptible=True)
NO_TOPOLOGY_LABEL = Reason("without a label that its topology spread needs")
SKEWED = Reason("where it would exceed its topology spread's maxSkew", _ANY_POD, preemptible=True)
DISK_IN_USE = Reason("where another pod uses its disk", _A_POD_LEAVING, preemptible=True)
CLAIM_IN_USE = Reason(
    'barred while another pod uses ReadWriteOncePod claim "{}"', (Change.POD_LEFT,), True, "VolumeInUse"
)
TOO_MANY_VOLUMES = Reason("at their limit of {} volumes", (*_STORAGE, Change.POD_LEFT), preemptible=True)
VOLUME_OUT_OF_REACH = Reason('that cannot reach the volume of claim "{}"', _STORAGE)
NO_VOLUME = Reason('with no volume or storage capacity for claim "{}"', (*_STORAGE, Change.POD_LEFT))
WRONG_ZONE = Reason("outside the zone of its volume", _STORAGE)
_DEVICES = (Change.NODE, Change.DEVICES, Change.POD_LEFT)
DEVICES_OUT_OF_REACH = Reason("that cannot reach the devices already allocated to its claim", _DEVICES)
NO_DEVICES = Reason("without free devices that meet its claims", _DEVICES, preemptible=True)
DEVICES_UNDECIDED = Reason("where its claims have too many combinations to try", _DEVICES)
LACKS_ATTRIBUTES = Reason("not satisfying {}")
OVER_LIMIT = Reason("not satisfying {}", _A_POD_LEAVING, preemptible=True)
WANTS_COMPANY = Reason("not satisfying {}", _ANY_POD)
NO_SCOPE_LABEL = Reason("without the label {}")
BREAKS_BATCH = Reason("Wherever it fits, it would break a constraint of a pod placed with it.", _ANY_POD, retry_after=1)
EXTENDER_OBJECTS = Reason("rejected by an extender ({})", _A_POD_LEAVING, retry_after=30)
NOT_PUT_TO_EXTENDER = Reason("that the extenders have yet to see", condition="ExtenderPending", retry_after=0.1)
QUEUE_FULL = Reason("barred while {} is at its maximum of {}", (Change.NODE, Change.QUOTA), True, QUEUE_IS_FULL)
LARGER_THAN_QUEUE = Reason(
    "barred because it asks for more than the maximum of {}, which is {}", condition="ExceedsQueueMaximum"
)
UNGUARANTEED = Reason(
    'barred because it is not preemptible, and such pods of queue "{}" must fit in its guarantee of {}',
    (Change.NODE, Change.QUOTA),
    preemptible=True,
    condition=QUEUE_IS_FULL,
)
UNCOUNTED = Reason("not ready, cordoned or drained, and so outside its queue's share")
UPDATING = Reason("still being labelled or tainted by Heddle", condition="NodesUpdating")
UNACCOUNTED = Reason("with a pod that Heddle has failed to take in", _A_POD_LEAVING)
TOLERATED_BRIEFLY = Reason("with a NoExecute taint that the pod tolerates only for a time")

# About the pod.
GATED = Reason("Scheduling is blocked by scheduling gates.", (), condition="SchedulingGated")
NO_NAMESPACE = Reason("The pod's namespace has not been seen yet.", (), condition="NamespaceNotFound")
NO_PARTITION = Reason('Partition "{}" does not exist.', (), condition="PartitionNotFound")
PARTITION_FORBIDDEN = Reason('Partition "{}" does not admit namespace "{}".', (), condition="PartitionForbidden")
NO_QUEUE = Reason('Queue "{}" does not exist.', (), condition="QueueNotFound")
QUEUE_FORBIDDEN = Reason('Queue "{}" {}.', condition="QueueForbidden")
QUEUE_STOPPED = Reason('Queue "{}" is stopped.', (), condition="QueueStopped")
TOO_MANY_APPS = Reason(
    'Queue "{}" runs its maximum of {} applications.', (Change.QUOTA, Change.POD_CAME), condition=QUEUE_IS_FULL
)
WOULD_BE_RECLAIMED = Reason(
    'It would take queue "{}" above its guarantee, and be evicted again for {}, which waits within its own.',
    (Change.NODE, Change.QUOTA, Change.POD_LEFT, Change.POD_CAME),
    condition=QUEUE_IS_FULL,
    retry_after=15,
)
BLOCKS_RECLAIM = Reason(
    'Queue "{}" starts nothing above its guarantee while PodDisruptionBudget {} blocks a reclaim from it.',
    (Change.NODE, Change.QUOTA, Change.BUDGET),
    condition=QUEUE_IS_FULL,
)
GANG_INCOMPLETE = Reason(
    'Gang "{0}" is not complete: {1} of {2} pods{3} exist.', (Change.GROUP,), condition="GangIncomplete"
)
NO_POD_GROUP = Reason('PodGroup "{}" of {} does not exist.', (Change.GROUP,), condition="GangIncomplete")
NO_GANG_SIZE = Reason(
    'The size of gang "{}" is not known: give gang.size or the label heddle.dev/gang-size, or a Job, ReplicaSet or '
    "StatefulSet as its owner.",
    (Change.GROUP,),
    condition="GangIncomplete",
)
GANG_BINDING = Reason('Other pods of gang "{}" are being bound.', (), condition="GangIncomplete", retry_after=0.2)
GANG_EVICTING = Reason('Other pods of gang "{}" are being evicted.', (), condition="GangIncomplete", retry_after=1)
GANG_BLOCKED = Reason("{}", (Change.NODE, Change.ROOM, Change.POD_LEFT))
NO_ROOM_FOR_GROUP = Reason(
    'Gang "{0}" needs {2} {1} in all, and {3} are free.', (*_A_POD_LEAVING, Change.GROUP), retry_after=30
)
OUTSIDE_DOMAIN = Reason("No node in the same domain as the rest of its gang has room for it.", _ANY_POD)
NO_PROFILE = Reason('Heddle has no profile "{}".', (), condition="ProfileNotFound")
CLAIM_NOT_READY = Reason('PersistentVolumeClaim "{}" {}.', (Change.STORAGE,), condition="VolumeNotReady")
INVALID = Reason("{} is not valid: {}", (), condition="InvalidSetting")
RESOURCE_CLAIM_NOT_READY = Reason('ResourceClaim "{}" {}.', (Change.DEVICES,), False, "ResourceClaimNotReady", 10)
FAILED = Reason("{}", (), condition=SCHEDULER_ERROR)


@lru_cache(maxsize=1024)
def shortage(resource: str) -> Reason:
    if resource.startswith(DEVICES):
        return INSUFFICIENT._replace(wakes=(*INSUFFICIENT.wakes, Change.DEVICES)).of(resource)
    return FULL if resource == "pods" else INSUFFICIENT.of(resource)
