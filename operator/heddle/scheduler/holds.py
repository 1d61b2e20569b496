"""Room that is kept for pods which cannot start yet.

A hold's parts are allocations like any other, laid over the pods that it waits for. So every account counts them,
the room that a victim frees is credited once, and a transaction undoes them.

               take                                     its owner's next attempt
    (none) ------------> held ---------------------------------> released
                          | ^                                    |  |  |
         a hold that      | +---- its room is still coming ------+  |  +--> used: the pods are assumed
         outranks it      v                                         v
                      displaced: its owner is tried again       lapsed: its owner backs off
"""

import contextlib
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from msgspec.structs import replace

from heddle.cluster.allocation import Allocation, State
from heddle.cluster.state import Cluster
from heddle.scheduler.cycle import AssumedPod
from heddle.scheduler.queue.pods import QueuedPod


class HoldKind(IntEnum):
    NOMINATION = 0  # victims are being evicted for it
    RESERVATION = 1  # it waits for pods to end by themselves


class Rank(NamedTuple):
    """The one order among holds: the lower goes first.

    A hold is displaced only by a strictly lower rank, and a nomination keeps its rank for life. So however the rights
    to displace run among queues and priorities, pods cannot take room from each other in a circle.
    """

    kind: HoldKind
    beyond_guarantee: bool  # room that was reclaimed for a guarantee must not go to a job that could be reclaimed
    negated_priority: int
    created: float

    @classmethod
    def of(cls, kind: HoldKind, pods: list[QueuedPod], *, guaranteed: bool = False) -> "Rank":
        priority = max(each.pod.spec.priority for each in pods)
        return cls(kind, not guaranteed, -priority, min(each.pod.created for each in pods))

    @property
    def in_queue(self) -> tuple[int, float]:
        """What counts between two jobs of one queue."""
        return self.negated_priority, self.created


@dataclass(frozen=True, slots=True, eq=False)
class Hold:
    owner: QueuedPod  # the pod that it is for or, in a gang, the largest
    rank: Rank
    expires: float = math.inf
    for_successors: bool = False  # its parts stand for pods of the owner's gang that are yet to be created

    @property
    def kind(self) -> HoldKind:
        return self.rank.kind


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Reservation(Hold):
    since: float  # when its job first reserved. Where two lie on the same room, the earlier gets it
    awaited: tuple[str, ...]  # the uids of the pods that it waits for
    ready_by: float  # the latest known end among them
    exceeds_guarantee: bool  # its job would, even with nothing else in its queue


class HeldRoom(Allocation, gc=False, eq=False, kw_only=True):
    """One pod's part of a hold."""

    hold: Hold


class Holds:
    """A ledger. A pod has at most one part of one hold."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._parts: dict[Hold, dict[str, HeldRoom]] = {}  # then by uid
        self._reservations: dict[str, dict[Reservation, None]] = defaultdict(dict)  # by partition
        self._for_successors: dict[Hashable, Hold] = {}  # by group
        cluster.add_ledger(self)

    def __bool__(self) -> bool:
        return bool(self._parts)

    def parts(self, *holds: Hold) -> list[HeldRoom]:
        return [part for hold in holds for part in self._parts.get(hold, {}).values()]

    def nominated_parts(self) -> list[HeldRoom]:
        return self.parts(*(hold for hold in self._parts if hold.kind is HoldKind.NOMINATION))

    def reservations_in(self, *partitions: str) -> list[Reservation]:
        return [each for partition in dict.fromkeys(partitions) for each in self._reservations.get(partition, ())]

    @property
    def next_expiry(self) -> float:
        """Of the holds for successors. Any other is looked at again by its owner's attempts."""
        return min([hold.expires for hold in self._for_successors.values()]) if self._for_successors else math.inf

    def expire(self, now: float) -> list[HeldRoom]:
        parts = self.parts(*(hold for hold in self._for_successors.values() if hold.expires <= now))
        for part in parts:
            self._cluster.remove(part)
        return parts

    def take(self, hold: Hold, places: Iterable[AssumedPod]) -> None:
        """Keeps the room that a dry run has found."""
        cluster, state = self._cluster, State.NOMINATED if hold.kind is HoldKind.NOMINATION else State.RESERVED
        if hold.for_successors and (earlier := self._for_successors.get(hold.owner.group)):
            for part in self.parts(earlier):
                cluster.remove(part)
        for place in (each.allocation for each in places):
            pod = place.pod
            if hold.for_successors:
                pod = replace(pod, uid=f"{pod.uid}/successor", node="", claims=())
            cluster.add(
                HeldRoom(pod, cluster.namespaces, place.decision, place.slot, state, place.protection, hold=hold)
            )

    def release(self, pods: list[QueuedPod]) -> dict[str, HeldRoom]:
        """Removes the parts of these pods of one group, and those for its successors. Returns them by uid."""
        if not self._parts:
            return {}
        found = [self._cluster.allocations.get(queued.pod.uid) for queued in pods]
        if hold := self._for_successors.get(pods[0].group):
            found += self.parts(hold)
        released = {part.pod.uid: part for part in found if isinstance(part, HeldRoom)}
        for part in released.values():
            self._cluster.remove(part)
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
        hold = allocation.hold
        partition, group = hold.owner.settings.partition, hold.owner.group
        if sign > 0:
            self._parts.setdefault(hold, {})[allocation.pod.uid] = allocation
            if isinstance(hold, Reservation):
                self._reservations[partition][hold] = None
            elif hold.for_successors:
                self._for_successors[group] = hold
            return
        del self._parts[hold][allocation.pod.uid]
        if not self._parts[hold]:
            del self._parts[hold]
            if isinstance(hold, Reservation):
                del self._reservations[partition][hold]
            elif hold.for_successors:
                del self._for_successors[group]
