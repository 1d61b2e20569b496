"""Places one pod: filter, score, reserve."""

import random
from dataclasses import dataclass

import numpy as np

from heddle.cluster.allocation import Allocation, State
from heddle.cluster.arrays import Mask
from heddle.cluster.state import Cluster
from heddle.framework import reasons
from heddle.framework.cycle import Cycle
from heddle.framework.permit import WaitingPod
from heddle.framework.reasons import Reason
from heddle.framework.verdict import Verdict, diagnose, refusal
from heddle.model.effects import Effect
from heddle.scheduler.backlog import Task

EXTENDER_RETRY = 2.0


@dataclass(slots=True, eq=False)
class Placement:
    """A pod that has its place, and is yet to be bound there."""

    task: Task
    cycle: Cycle
    node: str
    allocation: Allocation


class Placer:
    def __init__(self, cluster: Cluster, rng: random.Random) -> None:
        self.cluster, self._rng = cluster, rng
        self.waiting: dict[str, WaitingPod] = {}
        self.errands: list[Effect] = []  # what PostFilter plugins have asked for

    def begin(self, task: Task, now: float) -> Cycle:
        return Cycle(self.cluster, task.pod, task.settings, task.settings.decision, now, self.waiting, task.advice)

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
            nodes = np.roll(nodes, self._rng.randrange(len(nodes)))[:size]
        if len(nodes) > 1:
            scores = task.profile.scores(cycle, nodes)
            if not np.isnan(top := np.fmax.reduce(scores)):
                nodes = nodes[scores == top]
        return int(nodes[self._rng.randrange(len(nodes))])

    def assume(self, task: Task, cycle: Cycle, slot: int) -> Placement | Verdict:
        node = self.cluster.nodes.names[slot]
        try:
            answer = task.profile.take(cycle, node) or task.profile.permission(cycle, node)
        except Exception:
            task.profile.give_up(cycle, node)
            raise
        if isinstance(answer, Reason):
            task.profile.give_up(cycle, node)
            return refusal(answer)
        if answer:
            self.waiting[task.pod.uid] = WaitingPod(task.pod, node, answer)
        cycle.rejections = []  # thousands of placements can be in flight, and these are large
        return Placement(
            task, cycle, node, self.cluster.allocate(task.pod, cycle.decision, slot, State.ASSUMED, cycle.marks)
        )

    def place(self, task: Task, now: float) -> Placement | Verdict:
        cycle = self.begin(task, now)
        feasible = self.feasible(task, cycle)
        if isinstance(feasible, Verdict):
            self.errands += task.profile.remedies(cycle)
            return feasible
        return self.assume(task, cycle, self.best(task, cycle, feasible))

    def _sample_size(self, percentage: int) -> int:
        total = int(np.count_nonzero(self.cluster.nodes.present))
        return max(100, total * (percentage or max(5, 50 - total // 125)) // 100)
