"""Who waits in each queue, whether in line or parked."""

import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from heddle.scheduler.queue.entries import Entry
from heddle.scheduler.queue.pods import QueuedPod

_ENTRIES_OF_A_SIZE = 32


@dataclass(slots=True)
class _Waiting:
    places: list[tuple[int, float]] = field(default_factory=list)  # sorted
    by_gpus: dict[int, Counter[Entry]] = field(default_factory=lambda: defaultdict(Counter))  # of one pod


class Backlog:
    """An index of the scheduling queue's pods. A queue is in it only while one of its pods waits."""

    def __init__(self) -> None:
        self._waiting: dict[str, dict[str, _Waiting]] = defaultdict(dict)  # by partition, then queue

    def queues(self, partition: str) -> list[str]:
        return list(self._waiting.get(partition, ()))

    def ahead_of(self, queued: QueuedPod) -> int:
        """How many pods of its queue and partition have a higher priority, or the same and are older."""
        waiting = self._waiting.get(queued.settings.partition, {}).get(queued.decision.queue)
        return bisect.bisect_left(waiting.places, queued.place) if waiting else 0

    def entries(self, partition: str, queue: str, most_gpus: float) -> Iterator[Entry]:
        """For each number of GPUs a pod up to this one, the entries that have waited the longest."""
        for gpus, entries in self._waiting[partition][queue].by_gpus.items():
            if gpus <= most_gpus:
                yield from islice(entries, _ENTRIES_OF_A_SIZE)

    def add(self, queued: QueuedPod, entry: Entry) -> None:
        queues, name = self._waiting[queued.settings.partition], queued.decision.queue
        waiting = queues.get(name) or queues.setdefault(name, _Waiting())
        bisect.insort(waiting.places, queued.place)
        waiting.by_gpus[queued.gpus][entry] += 1

    def remove(self, queued: QueuedPod, entry: Entry) -> None:
        queues, name = self._waiting[queued.settings.partition], queued.decision.queue
        places, entries = queues[name].places, queues[name].by_gpus[queued.gpus]
        del places[bisect.bisect_right(places, queued.place) - 1]
        entries[entry] -= 1
        if not entries[entry]:
            del entries[entry]
        if not places:
            del queues[name]
