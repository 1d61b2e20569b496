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
from heddle.framework.cycle import CycleState
from heddle.framework.diagnosis import Diagnosis, diagnose, unschedulable
from heddle.framework.permit import WaitingPod
from heddle.framework.profile import PluginError
from heddle.framework.reasons import Reason
from heddle.model.effects import Effect
from heddle.scheduler.lots import Task

log = structlog.get_logger()

EXTENDER_RETRY = 2.0


@dataclass(slots=True, eq=False)
class Placement:
    """A pod that has its place, and is yet to be bound there."""

    task: Task
    cycle: CycleState
    node: str
    allocation: Allocation


class Outcome(NamedTuple):
    """Of one attempt on a lot."""

    placements: list[Placement]
    diagnosis: Diagnosis | None  # for the pods that are left, if any of those tried are
    together: bool = False  # whether the placements stand or fall as one


class Placer:
    def __init__(self, cluster: Cluster, rng: random.Random) -> None:
        self.cluster, self.rng = cluster, rng
        self.reserved: dict[str, Placement] = {}  # by uid, until the pod is seen bound or its place is given up
        self.waiting: dict[str, WaitingPod] = {}
        self.errands: list[Effect] = []  # what PostFilter plugins have asked for

    def begin(self, task: Task, now: float) -> CycleState:
        return CycleState(self.cluster, task.pod, task.settings, task.decision, now, self.waiting, task.extender_result)

    def imagine(self, task: Task, now: float) -> CycleState:
        """A cycle for a cluster that is not as the extenders saw it."""
        return CycleState(self.cluster, task.pod, task.settings, task.decision, now, self.waiting, dry_run=True)

    def feasible(self, task: Task, cycle: CycleState) -> Mask | Diagnosis:
        if reason := task.profile.run_pre_filter(cycle):
            return unschedulable(reason)
        if task.extender_result and task.extender_result.failure:
            return unschedulable(reasons.FAILED._replace(retry_after=EXTENDER_RETRY).of(task.extender_result.failure))
        feasible = task.profile.run_filter(cycle)
        return feasible if feasible.any() else diagnose(cycle.rejections, self.cluster.nodes.present)

    def best(self, task: Task, cycle: CycleState, feasible: Mask) -> int:
        nodes = task.profile.run_demote(cycle, feasible).nonzero()[0]
        if task.profile.sample < 100 and len(nodes) > (size := self._sample_size(task.profile.sample)):
            nodes = np.roll(nodes, self.rng.randrange(len(nodes)))[:size]
        if len(nodes) > 1:
            scores = task.profile.run_score(cycle, nodes)
            if not np.isnan(top := np.fmax.reduce(scores)):
                nodes = nodes[scores == top]
        return int(nodes[self.rng.randrange(len(nodes))])

    def reserve(self, task: Task, cycle: CycleState, slot: int) -> Placement | Diagnosis:
        node = self.cluster.nodes.names[slot]
        try:
            reason = task.profile.run_reserve(cycle, node)
        except PluginError:
            self._unreserve(task, cycle, node)
            raise
        if reason:
            self._unreserve(task, cycle, node)
            return unschedulable(reason)
        cycle.rejections = []  # thousands of placements can be in flight, and these are large
        allocation = self.cluster.allocate(task.pod, cycle.decision, slot, State.ASSUMED, cycle.marks)
        placement = self.reserved[task.pod.uid] = Placement(task, cycle, node, allocation)
        return placement

    def permit(self, placement: Placement) -> Diagnosis | None:
        answer = placement.task.profile.run_permit(placement.cycle, placement.node)
        if isinstance(answer, Reason):
            return unschedulable(answer)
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

    def place(self, task: Task, now: float) -> Placement | Diagnosis:
        cycle = self.begin(task, now)
        feasible = self.feasible(task, cycle)
        if isinstance(feasible, Diagnosis):
            self.errands += task.profile.run_post_filter(cycle)
            return feasible
        return self.reserve(task, cycle, self.best(task, cycle, feasible))

    @staticmethod
    def _unreserve(task: Task, cycle: CycleState, node: str) -> None:
        for error in task.profile.run_unreserve(cycle, node):
            log.error("plugin failed", pod=str(task.pod), error=str(error))

    def _sample_size(self, percentage: int) -> int:
        total = int(np.count_nonzero(self.cluster.nodes.present))
        return max(100, total * (percentage or max(5, 50 - total // 125)) // 100)
