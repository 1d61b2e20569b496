"""The pods that wait.

              add                pop                 remove
    (new) ---------> in line ----------> being tried --------> (assumed, or gone)
                      ^   ^                |     |
                      |   +--- deferred <--+     | park
                      |         (timer)          v
                      +---------------------- parked
                 a change that its diagnosis names, or its timer

An entry in a failure class stays in line, and the class is parked in its place.
"""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable

from heddle.cluster.state import Cluster
from heddle.framework.diagnosis import Diagnosis
from heddle.framework.reasons import PREEMPTING, Change
from heddle.scheduler.queue.backlog import Backlog
from heddle.scheduler.queue.entries import Entry, EquivalenceClass, FailureClass, Parkable, QueuedGroup
from heddle.scheduler.queue.order import FairShareOrder
from heddle.scheduler.queue.pods import QueuedPod

# After a change has activated some entries, the same kind of change waits this long for each of them. A busy cluster
# then spends a bounded share of its time on pods that keep failing.
PAUSE_PER_ENTRY = 0.005
_LONGER_PAUSES = {Change.SURPLUS: 0.1}  # it comes with every binding, and seldom helps
# Nodes seldom change, and during a pause one entry could take all of a new node while its rivals are parked.
_FREE_OF_PAUSE = {Change.NODE: 16}  # entries
# With fewer entries than this, trying each costs little and keeps every message current.
FAILURE_CLASSES_FROM = 64
REFRESH_AFTER = 300.0  # then an entry leaves its failure class for one attempt, to bring its message up to date


class SchedulingQueue:
    """Each pod is in exactly one entry. Each entry is in line, being tried, or has a timer: none is ever lost."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.pods: dict[str, QueuedPod] = {}  # by uid
        self.backlog = Backlog()
        self.unreported: dict[Entry, None] = {}  # those with a pod that may not show its diagnosis yet
        self._entry_of: dict[str, Entry] = {}  # by uid
        self._entries: dict[Hashable, Entry] = {}
        self._failure_classes: dict[Hashable, FailureClass] = {}
        self._timers: list[tuple[float, int, Parkable]] = []
        self._timer_numbers = itertools.count(1)
        self._parked: dict[Change, dict[Parkable, None]] = defaultdict(dict)  # by what activates them
        self._changes: set[Change] = set()  # noticed, and not yet acted on
        self._not_before: dict[Change, float] = defaultdict(float)
        self._new_order()

    @property
    def due(self) -> float:
        """When there may next be something to try."""
        if self._order:
            return 0.0
        moments = [self._not_before[change] for change in self._changes]
        return min([*moments, self._timers[0][0] if self._timers else math.inf])

    @property
    def has_rivals(self) -> bool:
        """Whether more than one entry waits."""
        return len(self._entries) > 1

    def has_next(self) -> bool:
        """Whether an entry is in line."""
        return self._order.first() is not None

    def has_group(self, group: Hashable) -> bool:
        return group in self._entries

    def entry_of(self, uid: str) -> Entry:
        return self._entry_of[uid]

    def diagnosis_of(self, uid: str) -> Diagnosis | None:
        """Why a pod waits, as far as is known."""
        queued = self.pods.get(uid)
        return (queued.diagnosis or self._entry_of[uid].diagnosis) if queued else None

    def add(self, queued: QueuedPod, *, alone: bool = False) -> Entry:
        """A pod that is `alone` shares no failure with its equals. It still joins its gang or batch."""
        uid, group = queued.pod.uid, queued.group
        key = group or (uid if alone else queued.signature)
        entry = self._entries.get(key)
        if entry is None:
            entry = self._entries[key] = QueuedGroup(key) if group else EquivalenceClass(key)
        self.pods[uid], self._entry_of[uid] = queued, entry
        entry.add(queued)
        self.backlog.add(queued, entry)
        if entry.diagnosis:
            self.unreported[entry] = None
        if isinstance(entry, QueuedGroup):
            entry.grown = True
            if entry.gathering_since is None:
                self.activate(entry)
        elif not entry.parked and entry.first is queued:
            self.activate(entry)
        return entry

    def remove(self, uid: str) -> None:
        if not (queued := self.pods.pop(uid, None)):
            return
        entry = self._entry_of.pop(uid)
        was_first = entry.first is queued
        del entry.pods[uid]
        self.backlog.remove(queued, entry)
        if not entry.pods:
            self._detach(entry)
            self._set_failure_class(entry, None)
            del self._entries[entry.key]
            self.unreported.pop(entry, None)
        elif was_first and not entry.parked:
            self.activate(entry)

    def isolate(self, queued: QueuedPod) -> Entry:
        """Takes a pod out of its equivalence class."""
        uid = queued.pod.uid
        if self._entry_of[uid].key == uid:
            return self._entry_of[uid]
        self.remove(uid)
        return self.add(queued, alone=True)

    def pop(self, now: float) -> Entry | None:
        """The caller then removes the entry's first pod, or parks or defers the entry."""
        self._activate_due(now)
        return self._order.pop()

    def park(self, entry: Entry, diagnosis: Diagnosis, now: float) -> None:
        self._detach(entry)
        # The same diagnosis can hide news: of one pod in a group, or of another nominated node.
        if diagnosis != entry.diagnosis or isinstance(entry, QueuedGroup) or diagnosis.condition == PREEMPTING:
            self.unreported[entry] = None
        entry.diagnosis = diagnosis
        classes = []
        if isinstance(entry, EquivalenceClass) and len(self._entries) >= FAILURE_CLASSES_FROM:
            classes = entry.failure_classes(diagnosis)
        if not classes:
            self._set_failure_class(entry, None)
            self._park(entry, diagnosis, now)
            return
        widest = classes[-1]
        self._set_failure_class(entry, self._failure_classes.setdefault(widest.key, widest))
        entry.refresh_at = now + REFRESH_AFTER
        self.activate(entry)
        for each in filter(None, (self._failure_classes.get(each.key) for each in classes)):
            retried_as_soon = each.parked and each.diagnosis and each.diagnosis.retry_after <= diagnosis.retry_after
            if not retried_as_soon:
                self._detach(each)
                self._park(each, diagnosis, now)

    def defer(self, parkable: Parkable, until: float) -> None:
        if len(self._timers) > 4 * len(self._entries) + 64:
            self._timers = sorted(timer for timer in self._timers if timer[1] == timer[2].timer)
        parkable.timer = next(self._timer_numbers)
        heapq.heappush(self._timers, (until, parkable.timer, parkable))

    def notice(self, change: Change) -> None:
        if self._parked[change]:
            self._changes.add(change)

    def activate(self, parkable: Parkable) -> None:
        self._detach(parkable)
        if isinstance(parkable, Entry):
            self._order.push(parkable)
            if parkable.failure_class:
                self.defer(parkable, parkable.refresh_at)
        else:
            self._order.changed(parkable)

    def activate_where(self, change: Change, helps: Callable[[QueuedPod], bool]) -> None:
        for parkable in [each for each in self._parked[change] if any(map(helps, each.to_try))]:
            self.activate(parkable)

    def activate_pod(self, uid: str) -> None:
        if (entry := self._entry_of.get(uid)) and entry.parked:
            self.activate(entry)

    def activate_all(self) -> None:
        """The queues may have been rearranged, so the line is formed anew."""
        self._new_order()
        for entry in self._entries.values():
            self._set_failure_class(entry, None)
            self.activate(entry)

    def _new_order(self) -> None:
        self._order = FairShareOrder(self._cluster)
        self._cluster.usage.on_change = self._order.changed
        self._cluster.usage.on_resize = self._order.resized

    def _activate_due(self, now: float) -> None:
        for change in sorted(self._changes):
            if self._not_before[change] > now:
                continue
            self._changes.remove(change)
            entries = len(self._parked[change]) - _FREE_OF_PAUSE.get(change, 0)
            self._not_before[change] = now + _LONGER_PAUSES.get(change, PAUSE_PER_ENTRY) * entries
            self.activate_where(change, lambda _: True)
        while self._timers and self._timers[0][0] <= now:
            _, number, parkable = heapq.heappop(self._timers)
            if number == parkable.timer:
                if isinstance(parkable, Entry):
                    self._set_failure_class(parkable, None)
                self.activate(parkable)

    def _park(self, parkable: Parkable, diagnosis: Diagnosis, now: float) -> None:
        parkable.diagnosis, parkable.parked = diagnosis, True
        for change in diagnosis.wakes:
            self._parked[change][parkable] = None
        self.defer(parkable, now + diagnosis.retry_after)
        if isinstance(parkable, FailureClass):
            self._order.changed(parkable)

    def _detach(self, parkable: Parkable) -> None:
        """Takes it out of line, unparks it and cancels its timer."""
        if parkable.parked and parkable.diagnosis:
            for change in parkable.diagnosis.wakes:
                del self._parked[change][parkable]
        parkable.parked, parkable.timer = False, 0
        if isinstance(parkable, Entry):
            self._order.remove(parkable)

    def _set_failure_class(self, entry: Entry, failure_class: FailureClass | None) -> None:
        before, entry.failure_class = entry.failure_class, failure_class
        if failure_class:
            failure_class.entries += 1
        if before:
            before.entries -= 1
            if not before.entries:
                del self._failure_classes[before.key]
                self._detach(before)
