"""What waits in the scheduling queue.

Pods that no rule can tell apart form an equivalence class. When its first pod fails the rest would too, so a thousand
replicas that cannot fit cost one attempt. The pods of a gang or batch form a group, however they differ, and are tried
together.

Equivalence classes that differ only in ways that had no part in their failure form a failure class, such as ten
thousand Jobs that each wait for a GPU. When one comes free the first of them gets it, and the failure of the second
parks all the others untried.
"""

import heapq
import itertools
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

from msgspec import structs

from heddle.framework.diagnosis import Diagnosis, FailureScope
from heddle.model.requests import SCORED, Requests
from heddle.scheduler.queue.pods import QueuedPod

GATHER_QUIET, GATHER_AT_MOST = 0.5, 10.0
_REST_PER_POD, _SMALL_GROUP = 0.002, 64

_arrivals = itertools.count()


@dataclass(slots=True, eq=False)
class Parkable:
    """What the scheduling queue parks and activates."""

    key: Hashable
    diagnosis: Diagnosis | None = field(default=None, kw_only=True)  # of the last attempt that failed
    parked: bool = field(default=False, kw_only=True)
    timer: int = field(default=0, kw_only=True)  # the number of its one valid timer, or zero

    @property
    def to_try(self) -> list[QueuedPod]:
        """A change that helps none of these pods helps none that it stands for."""
        raise NotImplementedError


@dataclass(slots=True, eq=False)
class FailureClass(Parkable):
    smallest: QueuedPod  # made up: it asks for no more than any pod of the class
    entries: int = 0

    @property
    def to_try(self) -> list[QueuedPod]:
        return [self.smallest]


@dataclass(slots=True, eq=False)
class Entry(Parkable):
    """Pods that have one place in line. While it is in the queue it has at least one."""

    pods: dict[str, QueuedPod] = field(default_factory=dict)  # by uid
    failure_class: FailureClass | None = None
    refresh_at: float = 0.0  # when it leaves its failure class
    _by_rank: list[tuple[tuple[Any, ...], int, QueuedPod]] = field(default_factory=list)  # a heap, cleaned lazily

    @property
    def first(self) -> QueuedPod:
        while not self._has(self._by_rank[0][2]):
            heapq.heappop(self._by_rank)
        return self._by_rank[0][2]

    def add(self, queued: QueuedPod) -> None:
        if len(self._by_rank) > 2 * len(self.pods):
            self._by_rank = sorted(item for item in self._by_rank if self._has(item[2]))
        self.pods[queued.pod.uid] = queued
        heapq.heappush(self._by_rank, (queued.rank, next(_arrivals), queued))

    def _has(self, queued: QueuedPod) -> bool:
        return self.pods.get(queued.pod.uid) is queued


@dataclass(slots=True, eq=False)
class EquivalenceClass(Entry):
    """Its key is its pods' signature, or the uid of a pod that has a hold or a fault and so waits alone."""

    @property
    def to_try(self) -> list[QueuedPod]:
        return [self.first]

    def failure_classes(self, diagnosis: Diagnosis) -> list[FailureClass]:
        """Those that this failure speaks for, from the narrowest to the widest."""
        queued = self.first
        pod, settings = queued.pod, queued.settings
        waits_alone = self.key == pod.uid or queued.unique
        may_backfill = pod.spec.active_deadline_seconds
        if waits_alone or may_backfill or pod.volumes or pod.claims or diagnosis.scope is FailureScope.POD:
            return []
        sizes = [pod.requests]
        if diagnosis.scope is FailureScope.ANY_SIZE:
            sizes.append(Requests(tuple(each for each in pod.requests.amounts if each[0] not in SCORED), (), ()))
        of_any_app = structs.replace(settings, decision=structs.replace(settings.decision, app=""))
        common = of_any_app, pod.namespace, pod.spec, pod.footprint.host_ports, diagnosis.condition, diagnosis.wakes
        return [
            FailureClass((common, size), replace(queued, pod=structs.replace(pod, requests=size))) for size in sizes
        ]


@dataclass(slots=True, eq=False)
class QueuedGroup(Entry):
    """The waiting pods of a gang or a batch."""

    grown: bool = False  # it has gained a pod since it last came up
    gathering_since: float | None = None
    tried_at: float = 0.0

    @property
    def to_try(self) -> list[QueuedPod]:
        return list(self.pods.values())

    def pause(self, now: float, *, complete: bool) -> float:
        """It has come up. Returns for how long it is put off, or zero if it is tried now."""
        since = self.gathering_since or now
        still_growing = self.grown and not complete and now < since + GATHER_AT_MOST
        self.grown = False
        self.gathering_since = since if still_growing else None
        if still_growing:
            return GATHER_QUIET
        # An attempt on a large group is slow, so the larger it is the more seldom it is tried.
        rest = self.tried_at + _REST_PER_POD * (len(self.pods) - _SMALL_GROUP) - now
        if rest > 0:
            return rest
        self.tried_at = now
        return 0
