"""Places several pods as one: depth-first with backtracking, within a budget.

Pods of one shape form a pod set, and the set with the fewest nodes to choose from goes first. The first try follows
the scores. If it gets stuck, later tries put the stuck set first, and leave alone the nodes that other sets need.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

import numpy as np

from heddle.cluster.arrays import Amounts, Mask
from heddle.cluster.constraint_masks import counts_in, satisfied
from heddle.framework.cycle import CycleState
from heddle.framework.diagnosis import Diagnosis
from heddle.framework.reasons import Change
from heddle.scheduler.cycle import AssumedPod, CycleRunner
from heddle.scheduler.gang.topology import Rooms
from heddle.scheduler.queue.pods import QueuedPod

TRIES = 4
BACKTRACKS = 100  # for each try
BACKTRACKS_ALIKE = 8  # pods that are all alike seldom gain by swapping places


@dataclass(eq=False)
class PodSet:
    """Pods of one shape. Those that are `assumed` are always the first of `pods`."""

    pods: list[QueuedPod]
    demand: dict[str, int]  # of each pod
    room: Amounts
    """The most of its pods that each node could take, by resources and by the rules that more pods cannot lift."""
    room_when_empty: Amounts
    choices: int  # how many nodes its first pod fits on
    diagnosis: Diagnosis | None  # if there are none
    urgency: int = 0
    assumed: list[AssumedPod] = field(default_factory=list)
    ruled_out: list[int] = field(default_factory=list)  # slots where one of its pods has led nowhere

    @property
    def next(self) -> QueuedPod | None:
        return self.pods[len(self.assumed)] if len(self.assumed) < len(self.pods) else None

    @property
    def order(self) -> tuple[int, ...]:
        """The most urgent first, then that with the fewest choices but not none, then the largest pods."""
        requests = self.pods[0].pod.requests
        return -self.urgency, not self.choices, self.choices, -requests.gpus, -requests.get("cpu")


@dataclass(eq=False)
class _Step:
    pod_set: PodSet
    untried: Mask
    cycle: CycleState | None
    ruled_out: int  # how many of the set's slots were so before this step
    slot: int = -1  # the one that it has taken


class Search:
    """Between calls of `run`, it has no pod assumed: those that `run` returns are the caller's."""

    def __init__(self, runner: CycleRunner, pods: list[QueuedPod]) -> None:
        self._runner, self._cluster, self.size = runner, runner.cluster, len(pods)
        alike: dict[Hashable, list[QueuedPod]] = {}
        for queued in pods:
            alike.setdefault(queued.shape, []).append(queued)
        self.sets = [self._survey(each) for each in alike.values()]
        self._set_of = {queued: pod_set for pod_set in self.sets for queued in pod_set.pods}
        self._counting = [each for each in self.sets if _counts_pods(each.pods[0])]

    @property
    def rooms(self) -> Rooms:
        return [(len(each.pods), each.room) for each in self.sets]

    @property
    def rooms_when_empty(self) -> Rooms:
        return [(len(each.pods), each.room_when_empty) for each in self.sets]

    def ceiling(self, region: Mask) -> int:
        """No more pods than this can be placed there."""
        return sum(min(len(each.pods), int(each.room[region].sum())) for each in self.sets)

    def run(self, region: Mask, most: float = math.inf) -> list[AssumedPod]:
        """Places as many pods as it can within the region."""
        goal = int(min(self.ceiling(region), most))
        best: list[tuple[PodSet, int]] = []
        for number in range(TRIES):
            self.sets.sort(key=lambda each: each.order)
            deepest: list[tuple[PodSet, int]] = []
            stack: list[_Step] = []
            for _ in self._dead_ends(stack, region, goal, frugal=number > 0):
                if len(stack) > len(deepest):
                    deepest = [(step.pod_set, step.slot) for step in stack]
            if len(stack) >= goal:
                return self._hand_over()
            exhausted = not stack
            self._runner.retract(self._hand_over())
            best = max(best, deepest, key=len)
            if exhausted or len(self.sets) == 1:
                break
            placed = Counter(pod_set for pod_set, _ in deepest)
            for pod_set in self.sets:
                if placed[pod_set] < len(pod_set.pods):
                    pod_set.urgency += 1
        for pod_set, slot in best:
            self._put(pod_set, None, slot)
        return self._hand_over()

    def put(self, queued: QueuedPod, slot: int, cycle: CycleState) -> bool:
        """For a caller that chooses the nodes itself, in the order of the pods. Returns whether the pod is assumed."""
        return self._put(self._set_of[queued], cycle, slot)

    def _survey(self, pods: list[QueuedPod]) -> PodSet:
        cycle, feasible = self._runner.filter(pods[0])
        resources, demand = self._cluster.resources, cycle.demand
        reached_filters = bool(cycle.rejections)
        now = ever = self._cluster.nodes.present & reached_filters
        for _, reason, nodes in cycle.rejections:
            if Change.POD_CAME not in reason.wakes:
                now = now & ~nodes
                if not reason.preemptible:
                    ever = ever & ~nodes
        room, room_when_empty = np.where(now, len(pods), 0), np.where(ever, len(pods), 0)
        for resource, amount in demand.items():
            room = np.minimum(room, np.maximum(resources.free(resource), 0) // amount)
            room_when_empty = np.minimum(room_when_empty, resources.allocatable(resource) // amount)
        if isinstance(feasible, Diagnosis):
            return PodSet(pods, demand, room, room_when_empty, 0, feasible)
        return PodSet(pods, demand, room, room_when_empty, int(np.count_nonzero(feasible)), None)

    def _dead_ends(self, stack: list[_Step], region: Mask, goal: int, *, frugal: bool) -> Iterator[None]:
        """Yields at each dead end. Ends at the goal, with the budget spent, or with an empty stack."""
        budget = BACKTRACKS if len(self.sets) > 1 else BACKTRACKS_ALIKE
        while len(stack) < goal:
            step = self._next_step(region)
            while not (step and self._advance(step, frugal)):
                if step:
                    del step.pod_set.ruled_out[step.ruled_out :]
                yield
                budget -= 1
                if not (stack and budget):
                    return
                step = stack.pop()
                self._runner.retract([step.pod_set.assumed.pop()])
                step.pod_set.ruled_out.append(step.slot)
            stack.append(step)

    def _next_step(self, region: Mask) -> _Step | None:
        """A set with no node now may get one once the others are placed."""
        for pod_set in self.sets:
            if queued := pod_set.next:
                cycle, feasible = self._runner.filter(queued)
                if not isinstance(feasible, Diagnosis):
                    feasible &= region
                    feasible[pod_set.ruled_out] = False
                    if feasible.any():
                        return _Step(pod_set, feasible, cycle, len(pod_set.ruled_out))
        return None

    def _advance(self, step: _Step, frugal: bool) -> bool:
        """Puts the step's pod on the best node that it has not tried."""
        queued = step.pod_set.next
        assert queued is not None
        for _ in range(BACKTRACKS):
            if not step.untried.any():
                break
            cycle = step.cycle or self._runner.filter(queued)[0]
            step.cycle = None  # a cycle serves once
            step.slot = self._runner.select(queued, cycle, self._least_wanted(step) if frugal else step.untried)
            step.untried[step.slot] = False
            if self._put(step.pod_set, cycle, step.slot):
                return True
        return False

    def _least_wanted(self, step: _Step) -> Mask:
        wanted = np.zeros(len(step.untried))
        for pod_set in self.sets:
            if pod_set is not step.pod_set and pod_set.next:
                wanted += (pod_set.room > 0) * (len(pod_set.pods) / max(int(pod_set.room.sum()), 1))
        least: Mask = step.untried & (wanted == wanted[step.untried].min())
        return least

    def _put(self, pod_set: PodSet, cycle: CycleState | None, slot: int) -> bool:
        queued = pod_set.next
        assert queued is not None
        assumed = self._runner.assume(queued, cycle or self._runner.filter(queued)[0], slot)
        if isinstance(assumed, Diagnosis):
            return False
        pod_set.assumed.append(assumed)
        if all(self._still_satisfied(other) for other in self._counting if other.assumed):
            return True
        self._runner.retract([pod_set.assumed.pop()])
        return False

    def _still_satisfied(self, pod_set: PodSet) -> bool:
        """A constraint binds only its own pod, so a later pod could break it unnoticed."""
        first, slots = pod_set.assumed[0], [each.allocation.slot for each in pod_set.assumed]
        return all(
            satisfied(self._cluster, constraint.expr, first.allocation, placed=True)[slots].all()
            for constraint in first.queued.settings.constraints.hard
        )

    def _hand_over(self) -> list[AssumedPod]:
        assumed = [each for pod_set in self.sets for each in pod_set.assumed]
        for pod_set in self.sets:
            pod_set.assumed, pod_set.ruled_out = [], []
        return assumed


def _counts_pods(queued: QueuedPod) -> bool:
    return any(counts_in(constraint.expr) for constraint in queued.settings.constraints.hard)
