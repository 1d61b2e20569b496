"""The pods that wait. Each lot is in line for its turn, or parked.

A parked lot wakes on the changes that its verdict names, and otherwise when its timer ends.
"""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable

from heddle.cluster.state import Cluster
from heddle.framework.reasons import Change
from heddle.framework.verdict import Verdict
from heddle.scheduler.lots import Lot, Task
from heddle.scheduler.turns import Turns

# After a change has woken some lots, the same kind of change waits this long for each of them. A busy cluster
# then spends a bounded share of its time on pods that keep failing.
PAUSE_PER_LOT = 0.005


class Backlog:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.tasks: dict[str, Task] = {}
        self.unreported: dict[Lot, None] = {}  # those with a pod that may not show the verdict yet
        self._lots: dict[Hashable, Lot] = {}
        self._turns = Turns(cluster)
        self._timers: list[tuple[float, int, Lot]] = []
        self._sleepers: dict[Change, dict[Lot, None]] = defaultdict(dict)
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
        if lot.verdict:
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

    def park(self, lot: Lot, verdict: Verdict, now: float) -> None:
        self._rouse(lot)
        if verdict != lot.verdict or lot.first.unit:
            self.unreported[lot] = None
        lot.verdict, lot.parked = verdict, True
        for change in verdict.wakes:
            self._sleepers[change][lot] = None
        self.defer(lot, now + verdict.retry_after)

    def defer(self, lot: Lot, until: float) -> None:
        if len(self._timers) > 2 * len(self._lots) + 64:
            self._timers = sorted(entry for entry in self._timers if entry[1] == entry[2].ticket)
        heapq.heappush(self._timers, (until, lot.ticket, lot))

    def notice(self, change: Change) -> None:
        if self._sleepers[change]:
            self._changes.add(change)

    def wake_where(self, change: Change, helps: Callable[[Task], bool]) -> None:
        for lot in [lot for lot in self._sleepers[change] if any(map(helps, lot.members))]:
            self.wake(lot)

    def wake_pod(self, uid: str) -> None:
        if (task := self.tasks.get(uid)) and task.lot and task.lot.parked:
            self.wake(task.lot)

    def wake(self, lot: Lot) -> None:
        self._rouse(lot)
        self._turns.push(lot)

    def wake_all(self) -> None:
        """The queues may have been rearranged, so the line is formed anew."""
        self._turns = Turns(self._cluster)
        for lot in self._lots.values():
            if lot.first.rank:  # without one it cannot be ordered
                self.wake(lot)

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
