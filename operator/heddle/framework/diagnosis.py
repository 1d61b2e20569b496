"""Turns the rejections of one cycle into the pod's condition."""

from collections.abc import Iterator
from enum import IntEnum
from itertools import groupby
from typing import NamedTuple

import numpy as np

from heddle.cluster.arrays import Mask
from heddle.framework.reasons import NO_TOPOLOGY_LABEL, UNSCHEDULABLE, Change, Reason, shortage
from heddle.model.events import MAX_NOTE

_IMPERSONAL = {Change.NODE, Change.ROOM, Change.QUOTA}  # reasons that wake on no more than these ignore labels
_SIZES = (shortage("cpu"), shortage("memory"))


class Rejection(NamedTuple):
    plugin: str
    reason: Reason
    nodes: Mask


class FailureScope(IntEnum):
    """Which other pods would fail too, among those with the same spec and settings."""

    POD = 0  # none is known to
    SAME_SIZE = 1  # those with the same requests, whatever their labels and application
    ANY_SIZE = 2  # whatever their CPU and memory too


class Diagnosis(NamedTuple):
    """Why a pod waits."""

    condition: str
    message: str
    wakes: frozenset[Change]
    retry_after: float
    scope: FailureScope = FailureScope.POD

    def noting(self, remark: str, retry_after: float) -> "Diagnosis":
        return self._replace(
            message=f"{self.message} {remark}".strip()[:MAX_NOTE], retry_after=min(self.retry_after, retry_after)
        )


def unschedulable(reason: Reason) -> Diagnosis:
    return Diagnosis(reason.condition, reason.text[:MAX_NOTE], frozenset(reason.wakes), reason.retry_after)


def funnel(rejections: list[Rejection], present: Mask) -> Iterator[Rejection]:
    """Each node is lost to the first plugin that rejects it, for all of that plugin's reasons."""
    left = present
    for _, group in groupby(rejections, key=lambda rejection: rejection.plugin):
        reaching, merged = left, dict[Reason, Rejection]()
        for rejection in group:
            if (lost := reaching & rejection.nodes).any():
                left, earlier = left & ~lost, merged.get(rejection.reason)
                merged[rejection.reason] = rejection._replace(nodes=lost | earlier.nodes if earlier else lost)
        yield from merged.values()


def diagnose(rejections: list[Rejection], present: Mask) -> Diagnosis:
    losses = [(each.reason, np.count_nonzero(each.nodes)) for each in funnel(rejections, present)]
    causes = ", ".join(f"{count} {reason.text}" for reason, count in losses) or "the cluster has none"
    return Diagnosis(
        next((reason.condition for reason, _ in losses if reason.condition != UNSCHEDULABLE), UNSCHEDULABLE),
        f"0/{np.count_nonzero(present)} nodes are available: {causes}."[:MAX_NOTE],
        frozenset({Change.NODE}.union(*(reason.wakes for reason, _ in losses))),
        min((reason.retry_after for reason, _ in losses), default=Reason("").retry_after),
        _scope(rejections, present),
    )


def _scope(rejections: list[Rejection], present: Mask) -> FailureScope:
    left, sized = present, False
    for _, reason, nodes in rejections:
        # A default spread applies to a pod or not by its labels.
        if reason is NO_TOPOLOGY_LABEL or not _IMPERSONAL.issuperset(reason.wakes):
            if (nodes & present).any():
                return FailureScope.POD
        elif reason.condition != UNSCHEDULABLE:  # such as a queue's maximum
            sized = sized or bool(nodes.any())
        elif reason not in _SIZES:
            left = left & ~nodes
    return FailureScope.SAME_SIZE if sized or left.any() else FailureScope.ANY_SIZE
