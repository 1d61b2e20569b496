"""Room that is kept for pods which cannot start yet.

A hold's parts are allocations like any other, laid over the pods that it waits for. So every account counts them,
the room that a victim frees is credited once, and a transaction undoes them.

               take                                     its owner's next attempt
    (none) ------------> held ---------------------------------> released
                          | ^                                    |  |  |
         a hold that      | +---- its room is still coming ------+  |  +--> used: the pods are assumed
         outranks it      v                                         v
                      displaced: its owner is tried again       lapsed or expired: its owner backs off
"""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from heddle.cluster.allocation import Allocation, State
from heddle.cluster.state import Cluster
from heddle.scheduler.cycle import AssumedPod
from heddle.scheduler.queue.pods import QueuedPod


class HoldKind(IntEnum):
    NOMINATION = 0  # victims are being evicted for it
    RESERVATION = 1  # it waits for pods to end by themselves


class Rank(NamedTuple):
    """The one order among holds: the lower goes first.

    A hold gives way only to a strictly lower rank, and a nomination keeps its rank for life. So however the rights to
    displace run among queues and priorities, pods cannot take room from each other in a circle.
    """

    kind: HoldKind
    beyond_guarantee: bool  # room that was reclaimed for a guarantee must not go to a job that could be reclaimed
    negated_priority: int
    created: float

    @classmethod
    def of(cls, kind: HoldKind, pods: list[QueuedPod], *, guaranteed: bool = False) -> "Rank":
        priority = max(each.pod.spec.priority for each in pods)
        return cls(kind, not guaranteed, -priority, min(each.pod.created for each in pods))


@dataclass(frozen=True, slots=True, eq=False)
class Hold:
    owner: QueuedPod  # the pod that it is for or, in a gang, the largest
    rank: Rank
    expires: float
    ready_by: float = 0.0  # the latest known end of the pods that a reservation waits for

    @property
    def kind(self) -> HoldKind:
        return self.rank.kind


class HeldRoom(Allocation, gc=False, eq=False, kw_only=True):
    """One pod's part of a hold."""

    hold: Hold


class Holds:
    """A ledger. A pod has at most one part of one hold, and a partition at most one reservation."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._parts: dict[Hold, dict[str, HeldRoom]] = {}  # then by uid
        self._reservations: dict[str, Hold] = {}  # by partition
        cluster.add_ledger(self)

    def __bool__(self) -> bool:
        return bool(self._parts)

    def parts(self, hold: Hold) -> list[HeldRoom]:
        return list(self._parts.get(hold, {}).values())

    def reservation_in(self, partition: str) -> Hold | None:
        return self._reservations.get(partition)

    def reservations_on(self, slots: Iterable[int]) -> list[HeldRoom]:
        if not self._reservations:
            return []
        residents = (each for slot in dict.fromkeys(slots) for each in self._cluster.residents[slot].values())
        return [each for each in residents if isinstance(each, HeldRoom) and each.hold.kind is HoldKind.RESERVATION]

    def take(self, hold: Hold, places: Iterable[AssumedPod]) -> None:
        """Keeps the room that a dry run has found."""
        cluster = self._cluster
        for each in places:
            place = each.allocation
            cluster.add(HeldRoom(place.pod, cluster.namespaces, place.decision, place.slot, State.HELD, hold=hold))

    def release(self, pods: Iterable[QueuedPod]) -> dict[str, HeldRoom]:
        """Removes these pods' parts, and returns them by uid."""
        released = {}
        for queued in pods if self._parts else ():
            if isinstance(part := self._cluster.allocations.get(queued.pod.uid), HeldRoom):
                self._cluster.remove(part)
                released[queued.pod.uid] = part
        return released

    @contextlib.contextmanager
    def overlooking(self, parts: list[HeldRoom]) -> Iterator[None]:
        """For a block, this room counts as free. Whatever the block does stays."""
        for part in parts:
            self._cluster.remove(part)
        try:
            yield
        finally:
            for part in parts:
                self._cluster.add(part)

    def charge(self, allocation: Allocation, sign: int) -> None:
        if not isinstance(allocation, HeldRoom):
            return
        hold, partition = allocation.hold, allocation.hold.owner.settings.partition
        if sign > 0:
            self._parts.setdefault(hold, {})[allocation.pod.uid] = allocation
            if hold.kind is HoldKind.RESERVATION:
                self._reservations[partition] = hold
            return
        del self._parts[hold][allocation.pod.uid]
        if not self._parts[hold]:
            del self._parts[hold]
            if self._reservations.get(partition) is hold:
                del self._reservations[partition]
