"""Taints of all three effects."""

import math
from collections import Counter
from collections.abc import Iterator

import msgspec
import numpy as np

from heddle.cluster.nodes import Column, Nodes
from heddle.framework import (
    MAX_SCORE,
    Effect,
    Mask,
    Patch,
    Plugin,
    Reason,
    Rejections,
    Scores,
    Slots,
    reasons,
    relative_to_best,
)
from heddle.framework.cycle import CycleState
from heddle.model.node import Node
from heddle.model.resources import PODS
from heddle.model.taints import NO_EXECUTE, Taint, Toleration, patience, tolerated

Taints = tuple[Taint, ...]
_NAMED_TAINTS = 4  # in a message


def _untimed(node: Node) -> Taints:
    return tuple(taint.untimed() for taint in node.taints)


def _column(nodes: Nodes) -> Column[Taints]:
    return nodes.column(_untimed)


def barred(nodes: Nodes, tolerations: tuple[Toleration, ...]) -> list[tuple[Reason, Mask]]:
    """The nodes with a hard taint that is not tolerated, grouped by the first such taint."""

    def build() -> list[tuple[Reason, Mask]]:
        column = _column(nodes)
        barrier = {
            taints: next((str(taint) for taint in taints if taint.hard and not tolerated(taint, tolerations)), None)
            for taints in column.code_of
            if taints
        }
        common = dict(Counter(filter(None, barrier.values())).most_common(_NAMED_TAINTS))
        groups: dict[str, set[Taints]] = {}
        for taints, taint in barrier.items():
            if taint:
                groups.setdefault(taint if taint in common else "of another kind", set()).add(taints)
        return [(reasons.TAINTED.of(taint), column.among(frozenset(groups[taint]))) for taint in sorted(groups)]

    return nodes.cached((barred, tolerations), build)


class TaintToleration(Plugin):
    def filter(self, cycle: CycleState) -> Rejections:
        return barred(cycle.cluster.nodes, cycle.tolerations)

    def score(self, cycle: CycleState, nodes: Slots) -> Scores | None:
        table, tolerations = cycle.cluster.nodes, cycle.tolerations

        def objections() -> Scores | None:
            counts: Scores = _column(table).map(
                lambda taints: sum(not (each.hard or tolerated(each, tolerations)) for each in taints or ()), np.float64
            )
            return counts if counts.any() else None

        counts = table.cached((self.name, tolerations), objections)
        return None if counts is None else MAX_SCORE - relative_to_best(counts[nodes])


class TimedToleration(Plugin):
    """A node that would evict the pod again is its last choice."""

    def demote(self, cycle: CycleState) -> Rejections:
        nodes, tolerations = cycle.cluster.nodes, cycle.tolerations

        def evicts(taints: Taints | None) -> bool:
            return any(each.effect == NO_EXECUTE and patience(each, tolerations) < math.inf for each in taints or ())

        def demoted() -> Rejections:
            mask = _column(nodes).map(evicts)
            return [(reasons.TOLERATED_BRIEFLY, mask)] if mask.any() else []

        return nodes.cached((self.name, tolerations), demoted)


class GrantedTolerations(Plugin):
    """Kubelets and taint controllers know only the pod, so NoExecute tolerations that it was granted go onto it."""

    def pre_bind(self, cycle: CycleState, node: str) -> Iterator[Effect]:
        pod = cycle.pod
        if missing := [each for each in cycle.settings.granted if each.effect in ("", NO_EXECUTE)]:
            tolerations = msgspec.to_builtins([*pod.spec.tolerations, *missing])
            yield Patch(
                PODS.path(pod.name, pod.namespace), {"metadata": {"uid": pod.uid}, "spec": {"tolerations": tolerations}}
            )
