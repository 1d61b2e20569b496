"""Keeps pods off nodes that retire before the pod would end, and gives those nodes the pods that end in time.

A node's label holds its end in Unix seconds, as for a capacity block or a planned reboot. A pod's run time is its
activeDeadlineSeconds.
"""

import math
from typing import Any

import numpy as np

from heddle.framework import MAX_SCORE, Cycle, Plugin, Reason, Rejections, Scores, Slots

RETIRES_FIRST = Reason("retiring before the pod would end")


class Retirement(Plugin):
    def __init__(self, args: dict[str, Any]) -> None:
        self.label = args.get("label", "example.com/retires-at")

    def filter(self, cycle: Cycle) -> Rejections:
        ends = cycle.now + (cycle.pod.spec.active_deadline_seconds or math.inf)
        yield RETIRES_FIRST, self._retirements(cycle) < ends

    def score(self, cycle: Cycle, nodes: Slots) -> Scores:
        return np.where(self._retirements(cycle)[nodes] < math.inf, float(MAX_SCORE), 0.0)

    def _retirements(self, cycle: Cycle) -> Scores:
        column = cycle.cluster.nodes.label(self.label)
        return column.map(lambda text: float(text) if text and text.isdecimal() else math.inf, np.float64)
