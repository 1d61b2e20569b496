"""Places several pods as one: depth-first with backtracking, within a budget.

Pods of one shape form a group, and the group with the fewest nodes to choose from goes first. The first try follows
the scores. If it gets stuck, later tries put the stuck group first, and leave alone the nodes that other groups need.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

import numpy as np

from heddle.cluster.arrays import Amounts, Mask
from heddle.cluster.constraint_masks import counts_in, satisfied
from heddle.framework.cycle import CycleState
from heddle.framework.diagnosis import Diagnosis
from heddle.framework.reasons import Change
from heddle.scheduler.lots import Task
from heddle.scheduler.placement import Placement, Placer

TRIES = 4
BACKTRACKS = 100  # for each try
BACKTRACKS_ALIKE = 8  # pods that are all alike seldom gain by swapping places


@dataclass(eq=False)
class Group:
    tasks: list[Task]
    room: Amounts
    """The most of its pods that each node could take, by resources and by the rules that more pods cannot lift."""
    room_when_empty: Amounts
    choices: int
    diagnosis: Diagnosis | None  # if it has none
    urgency: int = 0
    placed: list[Placement] = field(default_factory=list)
    ruled_out: list[int] = field(default_factory=list)  # slots where one of its pods has led nowhere

    @property
    def next(self) -> Task | None:
        return self.tasks[len(self.placed)] if len(self.placed) < len(self.tasks) else None


@dataclass(eq=False)
class _Step:
    group: Group
    feasible: Mask
    cycle: CycleState | None
    ruled_out: int  # how many of the group's were so before this step


class Search:
    def __init__(self, placer: Placer, tasks: list[Task], now: float) -> None:
        self._placer, self._cluster, self._now = placer, placer.cluster, now
        alike: dict[Hashable, list[Task]] = {}
        for task in tasks:
            alike.setdefault(task.shape, []).append(task)
        self.groups = [self._survey(group) for group in alike.values()]
        self._counting = [group for group in self.groups if _counts_pods(group.tasks[0])]

    @property
    def rooms(self) -> list[tuple[int, Amounts]]:
        return [(len(group.tasks), group.room) for group in self.groups]

    @property
    def rooms_when_empty(self) -> list[tuple[int, Amounts]]:
        return [(len(group.tasks), group.room_when_empty) for group in self.groups]

    def ceiling(self, region: Mask) -> int:
        """No more pods than this can be placed there."""
        return sum(min(len(group.tasks), int(group.room[region].sum())) for group in self.groups)

    def run(self, region: Mask, tries: int = TRIES) -> list[Placement]:
        """Places as many pods as it can within the region. The caller keeps or retracts them."""
        goal, best = self.ceiling(region), list[tuple[Group, int]]()
        for attempt in range(tries):
            self.groups.sort(key=lambda group: (-group.urgency, not group.choices, group.choices, _size(group)))
            trail = list[tuple[Group, int]]()
            stack: list[_Step] = []
            for _ in self._dead_ends(stack, region, goal, frugal=attempt > 0):
                if len(stack) > len(trail):
                    trail = [
                        (step.group, step.group.placed[number].allocation.slot) for step, number in _numbered(stack)
                    ]
            if len(stack) >= goal:
                return self._take()
            exhausted = not stack
            self.retract(self._take())
            best = max(best, trail, key=len)
            if exhausted or len(self.groups) == 1:
                break
            for group in self.groups:
                group.urgency += sum(each is group for each, _ in trail) < len(group.tasks)
        for group, slot in best:
            self._put(group, None, slot)
        return self._take()

    def retract(self, placements: list[Placement]) -> None:
        for placement in reversed(placements):
            self._placer.retract(placement)

    def _survey(self, tasks: list[Task]) -> Group:
        cycle, resources = self._placer.begin(tasks[0], self._now), self._cluster.resources
        feasible = self._placer.feasible(tasks[0], cycle)
        now = ever = self._cluster.nodes.present & bool(cycle.rejections)  # with none, the pod itself was refused
        for _, reason, nodes in cycle.rejections:
            if Change.POD_CAME not in reason.wakes:
                now, ever = now & ~nodes, ever if reason.preemptible else ever & ~nodes
        room, room_when_empty = np.where(now, len(tasks), 0), np.where(ever, len(tasks), 0)
        for resource, amount in cycle.demand.items():
            room = np.minimum(room, np.maximum(resources.free(resource), 0) // amount)
            room_when_empty = np.minimum(room_when_empty, resources.allocatable(resource) // amount)
        if isinstance(feasible, Diagnosis):
            return Group(tasks, room, room_when_empty, 0, feasible)
        return Group(tasks, room, room_when_empty, int(np.count_nonzero(feasible)), None)

    def _dead_ends(self, stack: list[_Step], region: Mask, goal: int, *, frugal: bool) -> Iterator[None]:
        """Yields at each dead end. Ends at the goal, with the budget spent, or with an empty stack."""
        budget = BACKTRACKS if len(self.groups) > 1 else BACKTRACKS_ALIKE
        while len(stack) < goal:
            step = self._next_step(region)
            while not (step and self._advance(step, frugal)):
                if step:
                    del step.group.ruled_out[step.ruled_out :]
                yield
                budget -= 1
                if not (stack and budget):
                    return
                step = stack.pop()
                undone = step.group.placed.pop()
                self._placer.retract(undone)
                step.group.ruled_out.append(undone.allocation.slot)
            stack.append(step)

    def _next_step(self, region: Mask) -> _Step | None:
        """A group with no node now may get one once the others are placed."""
        for group in self.groups:
            if task := group.next:
                cycle = self._placer.begin(task, self._now)
                feasible = self._placer.feasible(task, cycle)
                if not isinstance(feasible, Diagnosis):
                    feasible &= region
                    feasible[group.ruled_out] = False
                    if feasible.any():
                        return _Step(group, feasible, cycle, len(group.ruled_out))
        return None

    def _advance(self, step: _Step, frugal: bool) -> bool:
        """Put the step's pod on the best node that it has not tried."""
        task = step.group.next
        assert task is not None
        for _ in range(BACKTRACKS):
            if not step.feasible.any():
                break
            cycle, step.cycle = step.cycle or self._refiltered(task), None
            slot = self._placer.best(task, cycle, self._least_wanted(step) if frugal else step.feasible)
            step.feasible[slot] = False
            if self._put(step.group, cycle, slot):
                return True
        return False

    def _least_wanted(self, step: _Step) -> Mask:
        demand = np.zeros(len(step.feasible))
        for group in self.groups:
            if group is not step.group and group.next:
                demand += (group.room > 0) * (len(group.tasks) / max(int(group.room.sum()), 1))
        least: Mask = step.feasible & (demand == demand[step.feasible].min())
        return least

    def _refiltered(self, task: Task) -> CycleState:
        """A cycle serves once, since Reserve plugins use up the notes that their filters left."""
        cycle = self._placer.begin(task, self._now)
        self._placer.feasible(task, cycle)
        return cycle

    def _put(self, group: Group, cycle: CycleState | None, slot: int) -> bool:
        task = group.next
        assert task is not None
        placement = self._placer.reserve(task, cycle or self._refiltered(task), slot)
        if isinstance(placement, Diagnosis):
            return False
        group.placed.append(placement)
        if all(self._still_holds(other) for other in self._counting if other.placed):
            return True
        self._placer.retract(group.placed.pop())
        return False

    def _still_holds(self, group: Group) -> bool:
        """A constraint binds only its own pod, so a later pod could break it unnoticed."""
        first, slots = group.placed[0], [placement.allocation.slot for placement in group.placed]
        return all(
            satisfied(self._cluster, constraint.expr, first.allocation, placed=True)[slots].all()
            for constraint in first.task.settings.constraints.hard
        )

    def _take(self) -> list[Placement]:
        placements = [placement for group in self.groups for placement in group.placed]
        for group in self.groups:
            group.placed, group.ruled_out = [], []
        return placements


def _counts_pods(task: Task) -> bool:
    return any(counts_in(constraint.expr) for constraint in task.settings.constraints.hard)


def _size(group: Group) -> tuple[int, int]:
    """Larger pods sort first."""
    requests = group.tasks[0].pod.requests
    return -requests.gpus, -requests.get("cpu")


def _numbered(stack: list[_Step]) -> Iterator[tuple[_Step, int]]:
    seen: dict[Group, int] = {}
    for step in stack:
        seen[step.group] = seen.get(step.group, -1) + 1
        yield step, seen[step.group]
