"""The pods that wait. Each lot is in line for its turn, or parked.

A parked lot wakes on the changes that its verdict names, and otherwise when its timer ends. A lot of a kin stays
in line, and the kin is parked for it.
"""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable

from heddle.cluster.state import Cluster
from heddle.framework.diagnosis import Diagnosis
from heddle.framework.reasons import Change
from heddle.scheduler.lots import Kin, Lot, Task, kins_of
from heddle.scheduler.turns import Turns

# After a change has woken some lots, the same kind of change waits this long for each of them. A busy cluster
# then spends a bounded share of its time on pods that keep failing.
PAUSE_PER_LOT = 0.005
_LONGER_PAUSES = {Change.SURPLUS: 0.1}  # it comes with every binding, and seldom helps
# With fewer lots than this, trying each costs little and keeps every message current.
KINS_FROM = 64
REFRESH_AFTER = 300.0  # then a lot leaves its kin for one attempt, to bring its message up to date


class Backlog:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.tasks: dict[str, Task] = {}
        self.unreported: dict[Lot, None] = {}  # those with a pod that may not show the verdict yet
        self._lots: dict[Hashable, Lot] = {}
        self._kins: dict[Hashable, Kin] = {}
        self._turns = Turns(cluster)
        self._timers: list[tuple[float, int, Lot | Kin]] = []
        self._sleepers: dict[Change, dict[Lot | Kin, None]] = defaultdict(dict)
        self._changes: set[Change] = set()
        self._not_before: dict[Change, float] = defaultdict(float)
        self._serial = itertools.count(1)

    @property
    def due(self) -> float:
        """When there may next be something to try."""
        if self._turns:
            return 0.0
        moments = [self._not_before[change] for change in self._changes]
        return min([*moments, self._timers[0][0] if self._timers else math.inf])

    def add(self, task: Task, key: Hashable) -> Lot:
        lot = self._lots.get(key) or self._lots.setdefault(key, Lot(key))
        self.tasks[task.pod.uid] = task
        lot.add(task, next(self._serial))
        if lot.diagnosis:
            self.unreported[lot] = None
        if task.unit:
            lot.grown = True
            if lot.gathering_since is None:
                self.wake(lot)
        elif not lot.parked and lot.first is task:
            self.wake(lot)
        return lot

    def remove(self, uid: str) -> None:
        task = self.tasks.pop(uid, None)
        if task and (lot := task.lot):
            was_first = lot.first is task
            task.lot = None
            del lot.tasks[uid]
            if not lot.tasks:
                self._rouse(lot)
                self._move(lot, None)
                del self._lots[lot.key]
                self.unreported.pop(lot, None)
            elif was_first and not lot.parked:
                self.wake(lot)

    def isolate(self, task: Task) -> Lot:
        """Give a pod a lot of its own, unless it has one or is part of a unit."""
        assert task.lot is not None
        if task.unit or task.lot.key == task.pod.uid:
            return task.lot
        self.remove(task.pod.uid)
        return self.add(task, task.pod.uid)

    def next(self, now: float) -> Lot | None:
        """The caller then removes the lot's first pod, or parks or defers the lot."""
        self._wake_due(now)
        return self._turns.take()

    def park(self, lot: Lot, diagnosis: Diagnosis, now: float) -> None:
        self._rouse(lot)
        if diagnosis != lot.diagnosis or lot.first.unit:
            self.unreported[lot] = None
        lot.diagnosis = diagnosis
        kins = kins_of(lot, diagnosis) if len(self._lots) >= KINS_FROM else []
        self._move(lot, self._kins.setdefault(kins[-1].key, kins[-1]) if kins else None)
        if not kins:
            self._put_to_sleep(lot, diagnosis, now)
            return
        lot.refresh_at = now + REFRESH_AFTER
        self.wake(lot)
        for kin in (self._kins.get(each.key) for each in kins):
            if kin and not (kin.parked and kin.diagnosis and kin.diagnosis.retry_after <= diagnosis.retry_after):
                self._put_to_sleep(kin, diagnosis, now)

    def defer(self, sleeper: Lot | Kin, until: float) -> None:
        if len(self._timers) > 4 * len(self._lots) + 64:
            self._timers = sorted(entry for entry in self._timers if entry[1] == entry[2].ticket)
        heapq.heappush(self._timers, (until, sleeper.ticket, sleeper))

    def notice(self, change: Change) -> None:
        if self._sleepers[change]:
            self._changes.add(change)

    def wake_where(self, change: Change, helps: Callable[[Task], bool]) -> None:
        for sleeper in [each for each in self._sleepers[change] if any(map(helps, each.members))]:
            self.wake(sleeper)

    def wake_pod(self, uid: str) -> None:
        if (task := self.tasks.get(uid)) and task.lot and task.lot.parked:
            self.wake(task.lot)

    def wake(self, sleeper: Lot | Kin) -> None:
        self._rouse(sleeper)
        if isinstance(sleeper, Kin):
            self._turns.review(sleeper)
        else:
            self._turns.push(sleeper)
            if sleeper.kin:
                self.defer(sleeper, sleeper.refresh_at)

    def wake_all(self) -> None:
        """The queues may have been rearranged, so the line is formed anew."""
        self._turns = Turns(self._cluster)
        for lot in self._lots.values():
            self._move(lot, None)
            if lot.first.rank:  # without one it cannot be ordered
                self.wake(lot)

    def _wake_due(self, now: float) -> None:
        for change in [change for change in self._changes if self._not_before[change] <= now]:
            self._changes.remove(change)
            self._not_before[change] = now + _LONGER_PAUSES.get(change, PAUSE_PER_LOT) * len(self._sleepers[change])
            self.wake_where(change, lambda _: True)
        while self._timers and self._timers[0][0] <= now:
            _, ticket, sleeper = heapq.heappop(self._timers)
            if ticket == sleeper.ticket:
                if isinstance(sleeper, Lot):
                    self._move(sleeper, None)
                self.wake(sleeper)

    def _put_to_sleep(self, sleeper: Lot | Kin, diagnosis: Diagnosis, now: float) -> None:
        sleeper.diagnosis, sleeper.parked, sleeper.ticket = diagnosis, True, next(self._serial)
        for change in diagnosis.wakes:
            self._sleepers[change][sleeper] = None
        self.defer(sleeper, now + diagnosis.retry_after)
        if isinstance(sleeper, Kin):
            self._turns.review(sleeper)

    def _rouse(self, sleeper: Lot | Kin) -> None:
        """Take it out of every heap and list."""
        if sleeper.parked and sleeper.diagnosis:
            for change in sleeper.diagnosis.wakes:
                del self._sleepers[change][sleeper]
        sleeper.parked, sleeper.ticket = False, next(self._serial)

    def _move(self, lot: Lot, kin: Kin | None) -> None:
        before, lot.kin = lot.kin, kin
        if kin:
            kin.lots += 1
        if before:
            before.lots -= 1
            self._turns.leave_kin(lot)
            if not before.lots:
                del self._kins[before.key]
                self._rouse(before)
