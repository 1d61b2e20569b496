"""Keeps reclaim from acting on a set of edits that has arrived only in part."""

from collections.abc import Callable, Iterable, Mapping

from heddle.queues.shares import TOLERANCE, Share


class Settling:
    """A queue is unsettled for a while after an edit has scaled its guarantee down, or until that is undone.

    One that is scaled down because a node has failed is not: nothing says that the node will come back.
    """

    def __init__(self, shares: Callable[[str], Mapping[str, Share]]) -> None:
        self._shares = shares
        self._cuts_before: dict[str, dict[str, float]] = {}  # by partition, then queue
        self._until: dict[tuple[str, str], float] = {}  # by partition and queue

    def __bool__(self) -> bool:
        return bool(self._cuts_before or self._until)

    def until(self, partition: str, queue: str) -> float:
        """Zero for a queue that is settled."""
        return self._until.get((partition, queue), 0.0)

    def before_edit(self, partitions: Iterable[str]) -> None:
        for partition in partitions:
            if partition not in self._cuts_before:
                self._cuts_before[partition] = {name: share.cut for name, share in self._shares(partition).items()}

    def review(self, now: float, settle_seconds: float) -> None:
        edited, self._cuts_before = self._cuts_before, {}
        for partition, before in edited.items():
            for name, share in self._shares(partition).items():
                if share.cut > before.get(name, 0) + TOLERANCE:
                    self._until[partition, name] = now + settle_seconds
        self._until = {key: until for key, until in self._until.items() if until > now and self._is_cut(*key)}

    def _is_cut(self, partition: str, queue: str) -> bool:
        share = self._shares(partition).get(queue)
        return bool(share and share.cut)
