"""When each pod under one of Heddle's NoExecute taints must go. Deadlines follow from stored times alone."""

import heapq
import math
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from heddle.model.pod import Pod
from heddle.model.taints import Taint, patience


class TaintEviction(NamedTuple):
    pod: Pod
    message: str


def deadline(pod: Pod, taint: Taint) -> float:
    seconds = patience(taint, pod.spec.tolerations)
    if not seconds:
        return 0.0
    added = datetime.fromisoformat(taint.time_added or "").timestamp()
    # The API server rounds the bind time down to a second.
    return max(added, pod.bound_at + 1) + seconds


class Deadlines:
    """`pending` has the truth, by uid. An item of the heap counts only while it agrees with that."""

    def __init__(self) -> None:
        self.pending: dict[str, tuple[float, Pod, Taint]] = {}
        self._heap: list[tuple[float, str]] = []

    @property
    def due(self) -> float:
        while self._heap:
            moment, uid = self._heap[0]
            if uid in self.pending and self.pending[uid][0] == moment:
                return moment
            heapq.heappop(self._heap)
        return math.inf

    def update(self, pod: Pod, taints: Iterable[Taint]) -> None:
        before = self.pending.pop(pod.uid, None)
        if pod.deleting or pod.static or pod.fault:  # what a stand-in's pod tolerates is not known
            return
        moment, taint = min(
            ((deadline(pod, taint), taint) for taint in taints), key=lambda pair: pair[0], default=(math.inf, None)
        )
        if taint and moment < math.inf:
            self.pending[pod.uid] = (moment, pod, taint)
            if not before or before[0] != moment:
                heapq.heappush(self._heap, (moment, pod.uid))

    def forget(self, uid: str) -> None:
        self.pending.pop(uid, None)

    def pop(self, now: float, retry_after: float) -> TaintEviction | None:
        """The next pod whose time is up. It comes up again later, unless it is seen to be going."""
        if self.due > now:
            return None
        _, pod, taint = self.pending[uid := heapq.heappop(self._heap)[1]]
        self.pending[uid] = (now + retry_after, pod, taint)
        heapq.heappush(self._heap, (now + retry_after, uid))
        return _eviction(pod, taint)

    def upcoming(self) -> list[tuple[TaintEviction, float]]:
        return [(_eviction(pod, taint), moment) for moment, pod, taint in self.pending.values()]


def _eviction(pod: Pod, taint: Taint) -> TaintEviction:
    seconds = patience(taint, pod.spec.tolerations)
    cause = f"tolerates for only {seconds:.0f} s" if seconds else "does not tolerate"
    return TaintEviction(pod, f"Node {pod.node} has the taint {taint}, which the pod {cause}")
