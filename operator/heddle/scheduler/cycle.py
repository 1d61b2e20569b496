"""The scheduling cycle of one pod: filter, score, reserve."""

import random
from collections.abc import Mapping
from dataclasses import dataclass, field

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
from heddle.model.effects import Effect
from heddle.scheduler.queue.pods import QueuedPod

log = structlog.get_logger()

EXTENDER_RETRY = 2.0


@dataclass(slots=True, eq=False)
class AssumedPod:
    """A pod that is charged to its node, and is yet to be bound there."""

    queued: QueuedPod
    cycle: CycleState
    node: str
    allocation: Allocation

    def unreserve(self) -> None:
        _unreserve(self.queued, self.cycle, self.node)


@dataclass(slots=True, eq=False)
class CycleRunner:
    """Runs the cycles of one attempt, or of one dry run.

    A dry run differs only in leaving out what reaches beyond the cluster's accounts: the extenders' answers, and
    the Reserve, Unreserve and PostFilter of plugins that may have side effects.
    """

    cluster: Cluster
    rng: random.Random
    now: float
    waiting: Mapping[str, WaitingPod] = field(default_factory=dict)
    dry_run: bool = False
    ignores_maxima: bool = False
    contested: bool = False  # other jobs wait, so a gang's surplus must take its turn pod by pod
    nominated: dict[str, int] = field(default_factory=dict)  # by uid: the slot that a pod takes, if it fits there
    assumed: dict[str, AssumedPod] = field(default_factory=dict)  # by uid
    post_filter_effects: list[Effect] = field(default_factory=list)

    def schedule(self, queued: QueuedPod) -> AssumedPod | Diagnosis:
        cycle, feasible = self.filter(queued)
        if not isinstance(feasible, Diagnosis):
            return self.assume(queued, cycle, self.select(queued, cycle, feasible))
        if not self.dry_run:
            self.post_filter_effects += queued.profile.run_post_filter(cycle)
        return feasible

    def begin(self, queued: QueuedPod) -> CycleState:
        result = None if self.dry_run else queued.extender_result
        modes = self.dry_run, self.ignores_maxima
        return CycleState(
            self.cluster, queued.pod, queued.settings, queued.decision, self.now, self.waiting, result, *modes
        )

    def filter(self, queued: QueuedPod) -> tuple[CycleState, Mask | Diagnosis]:
        """Begins a cycle, and finds the nodes that the pod fits on, or why there are none."""
        cycle = self.begin(queued)
        if reason := queued.profile.run_pre_filter(cycle):
            return cycle, unschedulable(reason)
        if cycle.extender_result and (failure := cycle.extender_result.failure):
            return cycle, unschedulable(reasons.FAILED._replace(retry_after=EXTENDER_RETRY).of(failure))
        feasible = queued.profile.run_filter(cycle)
        return cycle, feasible if feasible.any() else diagnose(cycle.rejections, self.cluster.nodes.present)

    def select(self, queued: QueuedPod, cycle: CycleState, feasible: Mask) -> int:
        profile = queued.profile
        preferred = profile.run_demote(cycle, feasible)
        nominated = self.nominated.get(queued.pod.uid)
        if nominated is not None and preferred[nominated]:
            return nominated
        nodes = preferred.nonzero()[0]
        if profile.sample < 100 and len(nodes) > (size := self._sample_size(profile.sample)):
            nodes = np.roll(nodes, self.rng.randrange(len(nodes)))[:size]
        if len(nodes) > 1:
            scores = profile.run_score(cycle, nodes)
            if not np.isnan(top := np.fmax.reduce(scores)):
                nodes = nodes[scores == top]
        return int(nodes[self.rng.randrange(len(nodes))])

    def assume(self, queued: QueuedPod, cycle: CycleState, slot: int) -> AssumedPod | Diagnosis:
        node = self.cluster.nodes.names[slot]
        reserve = queued.profile.dry_run_reserve if self.dry_run else queued.profile.run_reserve
        try:
            reason = reserve(cycle, node)
        except PluginError:
            _unreserve(queued, cycle, node)
            raise
        if reason:
            _unreserve(queued, cycle, node)
            return unschedulable(reason)
        cycle.rejections = []  # thousands of pods can be assumed at once, and these are large
        protection = queued.settings.protection.within(cycle.decision)
        allocation = self.cluster.allocate(queued.pod, cycle.decision, slot, State.ASSUMED, protection, cycle.marks)
        assumed = self.assumed[queued.pod.uid] = AssumedPod(queued, cycle, node, allocation)
        return assumed

    def retract(self, assumed: list[AssumedPod]) -> None:
        for each in reversed(assumed):
            del self.assumed[each.queued.pod.uid]
            each.unreserve()
            self.cluster.remove(each.allocation)

    def _sample_size(self, percentage: int) -> int:
        total = int(np.count_nonzero(self.cluster.nodes.present))
        return max(100, total * (percentage or max(5, 50 - total // 125)) // 100)


def _unreserve(queued: QueuedPod, cycle: CycleState, node: str) -> None:
    if not cycle.dry_run:
        for error in queued.profile.run_unreserve(cycle, node):
            log.error("plugin failed", subject=f"pod {queued.pod}", error=str(error))
