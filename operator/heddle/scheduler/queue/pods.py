"""A pod that waits, with all that the scheduler has worked out about it."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from heddle.framework.diagnosis import Diagnosis
from heddle.framework.profile import Profile
from heddle.framework.reasons import ROOM_IS_HELD
from heddle.model import names
from heddle.model.decision import Decision
from heddle.model.effects import ExtenderResult
from heddle.model.pod import Pod
from heddle.policy.settings import Settings

FIRST_BACKOFF, LONGEST_BACKOFF = 5.0, 300.0  # of preemption
LONGEST_BACKOFF_AFTER_FAULTS = 6 * 3600.0  # the room came, and the pod did not start: more is unlikely to help


@dataclass(slots=True)
class Backoff:
    """What earlier attempts have cost a pod. It lasts until the pod is bound or gone, or Heddle restarts."""

    faults: int = 0  # failed bindings and plugins
    lapses: int = 0  # how often room that was freed for it did not get it started
    nominated: bool = False  # room has been freed for it, and it has not lapsed since
    has_evicted: bool = False  # for its present nomination
    preempt_after: float = 0.0
    reserve_after: float = 0.0
    refusal: str = ""  # why the API server refuses to bind it. Until a dry run of that passes, it makes no room
    shunned: frozenset[str] = frozenset()  # the uids of pods that its reservation has waited for in vain
    moves: int = 0  # how often its reservation has moved for that reason
    moved_at: float = 0.0

    def lapse(self, now: float, longest: float = LONGEST_BACKOFF) -> None:
        """It did not start. If room was freed for it, evicting again at once could go on for ever."""
        if not self.nominated:
            return
        self.nominated = False
        self.preempt_after = now + min(FIRST_BACKOFF * 2 ** min(self.lapses, 16), longest)
        self.lapses += 1


@dataclass(slots=True, eq=False)
class QueuedPod:
    pod: Pod
    settings: Settings
    profile: Profile
    decision: Decision  # that of its settings, to which its gang adds its size at each attempt
    unique: bool = False  # something outside Heddle has a say, so no other pod's failure says anything about it
    rank: tuple[Any, ...] = ()  # from the QueueSort plugin
    backoff: Backoff = field(default_factory=Backoff)
    extender_result: ExtenderResult | None = None  # good for one attempt
    diagnosis: Diagnosis | None = None  # only in a group, whose pods can wait for different reasons
    # As they were when it was queued, since `pod` is replaced by each new version.
    place: tuple[int, float] = field(init=False)  # in its queue: by priority, then age
    gpus: int = field(init=False)

    def __post_init__(self) -> None:
        self.place, self.gpus = (-self.pod.spec.priority, self.pod.created), self.pod.requests.gpus

    @property
    def group(self) -> Hashable:
        """Pods with the same one are placed together. None for a pod that is placed by itself."""
        decision = self.settings.decision
        if decision.gang:
            return "gang", self.pod.namespace, decision.gang
        if self.settings.batched and decision.app:
            return "batch", self.pod.namespace, decision.app
        return None

    @property
    def shows_reservation(self) -> bool:
        """Its status is all that is left of one after a restart."""
        return self.pod.unscheduled is not None and ROOM_IS_HELD in self.pod.unscheduled.message

    @property
    def shape(self) -> Hashable:
        """Pods of one shape differ at most in labels and volumes."""
        return self.settings, self.pod.spec, self.pod.requests, self.pod.footprint

    @property
    def needs(self) -> Hashable:
        """Within one group, pods with the same needs fail alike."""
        return self.shape, self.pod.volumes, self.pod.claims

    @property
    def signature(self) -> Hashable:
        """All that a built-in rule may read of a pod: those with the same one fit on the same nodes."""
        pod, identity = self.pod, None
        if self.unique or any(volume.ephemeral for volume in pod.volumes):
            identity = (pod.uid, frozenset(pair for pair in pod.annotations.items() if pair[0] != names.DECISION))
        return self.shape, pod.labels, pod.namespace, pod.volumes, pod.claims, identity


def in_groups(pods: Iterable[QueuedPod]) -> list[list[QueuedPod]]:
    """Each list has the pods of one attempt."""
    groups: dict[Hashable, list[QueuedPod]] = defaultdict(list)
    for queued in pods:
        groups[queued.group or queued].append(queued)
    return list(groups.values())


def demands(pods: Iterable[QueuedPod]) -> dict[tuple[str, str], Counter[str]]:
    """What these pods ask for in all, by queue and partition."""
    alike = Counter((each.decision.queue, each.decision.partition, each.pod.requests) for each in pods)
    totals: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for (queue, partition, requests), count in alike.items():
        totals[queue, partition].update({resource: amount * count for resource, amount in requests.amounts})
    return totals


def named_for(reader: Pod, other: QueuedPod) -> str:
    """A waiting job, as a pod's message may name it: another namespace's only by its queue."""
    if other.pod.namespace == reader.namespace:
        return f'gang "{other.decision.gang}"' if other.decision.gang else f"pod {other.pod.name}"
    return f'a job of queue "{other.decision.queue}"' if other.decision.queue else "a system pod"
