"""The pods that wait, and which of them goes next.

Pods that no rule can tell apart form a lot. A lot is ready or parked as a whole: when its first pod fails, the
rest would too, so a thousand replicas that cannot fit cost one attempt. A parked lot wakes on the changes that
its verdict names, and otherwise when its timer ends.

The pods of a batch form a lot too, however they differ, and are tried together.
"""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from heddle.framework.profile import Profile
from heddle.framework.reasons import Change
from heddle.framework.verdict import Verdict
from heddle.model import names
from heddle.model.effects import Advice
from heddle.model.pod import Pod
from heddle.policy.settings import Settings

# After a change has woken some lots, the same kind of change waits this long for each of them. A busy cluster
# then spends a bounded share of its time on pods that keep failing.
PAUSE_PER_LOT = 0.005


@dataclass(slots=True, eq=False)
class Task:
    pod: Pod
    settings: Settings
    profile: Profile
    rank: tuple[Any, ...] = ()
    failures: int = 0
    lot: "Lot | None" = None
    advice: Advice | None = None  # good for one attempt
    alone: bool = False  # something outside Heddle has a say, so no other pod's verdict holds for it

    verdict: Verdict | None = None  # its own, where its lot's is not about it alone

    @property
    def shown(self) -> Verdict | None:
        """Why it waits, as far as is known."""
        return self.verdict or (self.lot.verdict if self.lot else None)

    @property
    def unit(self) -> Hashable:
        """Pods with the same one are placed together. None for a pod that is placed by itself."""
        app = self.settings.decision.app
        return ("batch", self.pod.namespace, app) if self.settings.batched and app else None

    @property
    def shape(self) -> Hashable:
        """Pods of one shape differ at most in labels and volumes."""
        return self.settings, self.pod.spec, self.pod.requests, self.pod.footprint

    @property
    def likeness(self) -> Hashable:
        pod = self.pod
        own = (
            (pod.uid, _own_annotations(pod)) if self.alone or any(volume.ephemeral for volume in pod.volumes) else None
        )
        return self.shape, pod.labels, pod.namespace, pod.volumes, own


def _own_annotations(pod: Pod) -> Hashable:
    return frozenset(pair for pair in pod.annotations.items() if pair[0] != names.DECISION)


@dataclass(slots=True, eq=False)
class Lot:
    key: Hashable
    tasks: dict[str, Task] = field(default_factory=dict)
    verdict: Verdict | None = None  # of the last attempt that failed
    parked: bool = False
    grown: bool = False  # a unit has gained a pod since it was last looked at
    gathering_since: float | None = None
    ticket: int = 0  # only the heap entries with this number are current
    _order: list[tuple[tuple[Any, ...], int, Task]] = field(default_factory=list)

    @property
    def first(self) -> Task:
        while self._order[0][2].lot is not self:
            heapq.heappop(self._order)
        return self._order[0][2]

    def add(self, task: Task, serial: int) -> None:
        task.lot, self.tasks[task.pod.uid] = self, task
        if len(self._order) > 2 * len(self.tasks):
            self._order = sorted(entry for entry in self._order if entry[2].lot is self)
        heapq.heappush(self._order, (task.rank, serial, task))


class Backlog:
    def __init__(self) -> None:
        self.tasks: dict[str, Task] = {}
        self.unreported: dict[Lot, None] = {}  # those with a pod that may not show the verdict yet
        self._lots: dict[Hashable, Lot] = {}
        self._ready: list[tuple[tuple[Any, ...], int, Lot]] = []
        self._timers: list[tuple[float, int, Lot]] = []
        self._sleepers: dict[Change, dict[Lot, None]] = defaultdict(dict)
        self._changes: set[Change] = set()
        self._not_before: dict[Change, float] = defaultdict(float)
        self._serial = itertools.count(1)

    @property
    def due(self) -> float:
        """When there may next be something to try."""
        if self._ready:
            return 0.0
        moments = [self._not_before[change] for change in self._changes]
        return min([*moments, self._timers[0][0] if self._timers else math.inf])

    def add(self, task: Task, key: Hashable) -> Lot:
        lot = self._lots.get(key) or self._lots.setdefault(key, Lot(key))
        self.tasks[task.pod.uid] = task
        lot.add(task, next(self._serial))
        if lot.verdict:
            self.unreported[lot] = None
        if key == task.unit:
            lot.grown = True
            if lot.gathering_since is None:
                self.wake(lot)
        elif not lot.parked and lot.first is task:
            self._enqueue(lot)
        return lot

    def remove(self, uid: str) -> Task | None:
        task = self.tasks.pop(uid, None)
        if task and (lot := task.lot):
            was_first = lot.first is task
            task.lot = None
            del lot.tasks[uid]
            if not lot.tasks:
                self._rouse(lot)
                del self._lots[lot.key]
                self.unreported.pop(lot, None)
            elif was_first and not lot.parked:
                self._enqueue(lot)
        return task

    def next(self, now: float) -> Lot | None:
        """The caller then removes the lot's first pod, or parks the lot."""
        self._wake_due(now)
        while self._ready:
            _, ticket, lot = heapq.heappop(self._ready)
            if ticket == lot.ticket:
                return lot
        return None

    def park(self, lot: Lot, verdict: Verdict, now: float) -> None:
        self._rouse(lot)
        if verdict != lot.verdict or lot.first.unit:
            self.unreported[lot] = None
        lot.verdict, lot.parked = verdict, True
        for change in verdict.wakes:
            self._sleepers[change][lot] = None
        self.defer(lot, now + verdict.retry_after)

    def defer(self, lot: Lot, until: float) -> None:
        """Have a lot that `next` gave out come up again then."""
        if len(self._timers) > 2 * len(self._lots) + 64:
            self._timers = sorted(entry for entry in self._timers if entry[1] == entry[2].ticket)
        heapq.heappush(self._timers, (until, lot.ticket, lot))

    def notice(self, change: Change) -> None:
        if self._sleepers[change]:
            self._changes.add(change)

    def wake_where(self, change: Change, helps: Callable[[Task], bool]) -> None:
        for lot in list(self._sleepers[change]):
            if any(map(helps, lot.tasks.values())) if lot.first.unit else helps(lot.first):
                self.wake(lot)

    def wake(self, lot: Lot) -> None:
        self._rouse(lot)
        self._enqueue(lot)

    def parked(self) -> Iterator[Lot]:
        return (lot for lot in self._lots.values() if lot.parked)

    def _wake_due(self, now: float) -> None:
        for change in [change for change in self._changes if self._not_before[change] <= now]:
            self._changes.remove(change)
            self._not_before[change] = now + PAUSE_PER_LOT * len(self._sleepers[change])
            self.wake_where(change, lambda _: True)
        while self._timers and self._timers[0][0] <= now:
            _, ticket, lot = heapq.heappop(self._timers)
            if ticket == lot.ticket:
                self.wake(lot)

    def _rouse(self, lot: Lot) -> None:
        """Take the lot out of every heap and list."""
        if lot.parked and lot.verdict:
            for change in lot.verdict.wakes:
                del self._sleepers[change][lot]
        lot.parked, lot.ticket = False, next(self._serial)

    def _enqueue(self, lot: Lot) -> None:
        lot.ticket = next(self._serial)
        heapq.heappush(self._ready, (lot.first.rank, lot.ticket, lot))
