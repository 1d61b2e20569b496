"""Places one pod: filter, score, reserve."""

import random
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import structlog

from heddle.cluster.allocation import Allocation, State
from heddle.cluster.arrays import Mask
from heddle.cluster.state import Cluster
from heddle.framework import reasons
from heddle.framework.cycle import Cycle
from heddle.framework.permit import WaitingPod
from heddle.framework.profile import PluginError
from heddle.framework.reasons import Reason
from heddle.framework.verdict import Verdict, diagnose, refusal
from heddle.model.effects import Effect
from heddle.scheduler.lots import Task

log = structlog.get_logger()

EXTENDER_RETRY = 2.0


@dataclass(slots=True, eq=False)
class Placement:
    """A pod that has its place, and is yet to be bound there."""

    task: Task
    cycle: Cycle
    node: str
    allocation: Allocation


class Outcome(NamedTuple):
    """Of one attempt on a lot."""

    placements: list[Placement]
    verdict: Verdict | None  # for the pods that are left, if any of those tried are
    together: bool = False  # whether the placements stand or fall as one


class Placer:
    def __init__(self, cluster: Cluster, rng: random.Random) -> None:
        self.cluster, self.rng = cluster, rng
        self.reserved: dict[str, Placement] = {}  # by uid, until the pod is seen bound or its place is given up
        self.waiting: dict[str, WaitingPod] = {}
        self.errands: list[Effect] = []  # what PostFilter plugins have asked for

    def begin(self, task: Task, now: float) -> Cycle:
        return Cycle(self.cluster, task.pod, task.settings, task.decision, now, self.waiting, task.advice)

    def imagine(self, task: Task, now: float) -> Cycle:
        """A cycle for a cluster that is not as the extenders saw it."""
        return Cycle(self.cluster, task.pod, task.settings, task.decision, now, self.waiting, imagined=True)

    def feasible(self, task: Task, cycle: Cycle) -> Mask | Verdict:
        if reason := task.profile.refusal(cycle):
            return refusal(reason)
        if task.advice and task.advice.failure:
            return refusal(reasons.FAILED._replace(retry_after=EXTENDER_RETRY).of(task.advice.failure))
        feasible = task.profile.feasible(cycle)
        return feasible if feasible.any() else diagnose(cycle.rejections, self.cluster.nodes.present)

    def best(self, task: Task, cycle: Cycle, feasible: Mask) -> int:
        nodes = task.profile.preferred(cycle, feasible).nonzero()[0]
        if task.profile.sample < 100 and len(nodes) > (size := self._sample_size(task.profile.sample)):
            nodes = np.roll(nodes, self.rng.randrange(len(nodes)))[:size]
        if len(nodes) > 1:
            scores = task.profile.scores(cycle, nodes)
            if not np.isnan(top := np.fmax.reduce(scores)):
                nodes = nodes[scores == top]
        return int(nodes[self.rng.randrange(len(nodes))])

    def reserve(self, task: Task, cycle: Cycle, slot: int) -> Placement | Verdict:
        node = self.cluster.nodes.names[slot]
        try:
            reason = task.profile.take(cycle, node)
        except PluginError:
            self._unreserve(task, cycle, node)
            raise
        if reason:
            self._unreserve(task, cycle, node)
            return refusal(reason)
        cycle.rejections = []  # thousands of placements can be in flight, and these are large
        allocation = self.cluster.allocate(task.pod, cycle.decision, slot, State.ASSUMED, cycle.marks)
        placement = self.reserved[task.pod.uid] = Placement(task, cycle, node, allocation)
        return placement

    def permit(self, placement: Placement) -> Verdict | None:
        answer = placement.task.profile.permission(placement.cycle, placement.node)
        if isinstance(answer, Reason):
            return refusal(answer)
        if answer:
            self.waiting[placement.task.pod.uid] = WaitingPod(placement.task.pod, placement.node, answer)
        return None

    def retract(self, placement: Placement) -> None:
        self.abandon(placement)
        self.cluster.remove(placement.allocation)

    def abandon(self, placement: Placement) -> None:
        self.forget(placement.task.pod.uid)
        self._unreserve(placement.task, placement.cycle, placement.node)

    def forget(self, uid: str) -> None:
        self.reserved.pop(uid, None)
        self.waiting.pop(uid, None)

    def place(self, task: Task, now: float) -> Placement | Verdict:
        cycle = self.begin(task, now)
        feasible = self.feasible(task, cycle)
        if isinstance(feasible, Verdict):
            self.errands += task.profile.remedies(cycle)
            return feasible
        return self.reserve(task, cycle, self.best(task, cycle, feasible))

    @staticmethod
    def _unreserve(task: Task, cycle: Cycle, node: str) -> None:
        for error in task.profile.give_up(cycle, node):
            log.error("plugin failed", pod=str(task.pod), error=str(error))

    def _sample_size(self, percentage: int) -> int:
        total = int(np.count_nonzero(self.cluster.nodes.present))
        return max(100, total * (percentage or max(5, 50 - total // 125)) // 100)
