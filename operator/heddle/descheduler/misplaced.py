"""`duringExecution: Evict`: moves running pods whose partition or placement no longer holds.

A round checks every watched pod, and then tries to move those that have been misplaced for long enough. Both go in
pieces, since one policy can misplace a whole cluster.
"""

import math
from collections import defaultdict, deque
from collections.abc import Hashable
from typing import NamedTuple

from heddle.cluster.allocation import Allocation, State
from heddle.cluster.constraint_masks import satisfied
from heddle.framework.profile import stage_of
from heddle.model.faults import Faults
from heddle.nodes.desired import DesiredNodes
from heddle.policy.settings import Settings
from heddle.scheduler.budgets import Disruptions
from heddle.scheduler.cycle import AssumedPod
from heddle.scheduler.dryrun import DryRun
from heddle.scheduler.gang.restart import hold_for_successors
from heddle.scheduler.scheduler import Scheduler

REVIEW_EVERY = 2.0
_PAUSE_PER_POD, _PAUSE_PER_PIECE = 0.001, 0.1  # so that watching many pods takes a bounded share of the time
_PODS, _EVICTIONS = 500, 200  # the most in one piece


class _Move(NamedTuple):
    group: list[Allocation]
    message: str
    places: list[AssumedPod]  # of the replacements


class MisplacedPods:
    """A round works through `_unchecked`, and then through `_to_move`. The next begins when both are empty."""

    def __init__(self, scheduler: Scheduler, desired: DesiredNodes, faults: Faults) -> None:
        self._scheduler, self._cluster, self._evictions = scheduler, scheduler.cluster, scheduler.evictions
        self._desired, self._faults = desired, faults
        self._unchecked: list[Allocation] = []
        self._found: list[Allocation] = []  # in this round
        self._misplaced_since: dict[str, float] = {}  # by uid
        self._to_move = deque[Allocation]()
        self._moved: list[str] = []  # the uids of the pods that it has evicted, and that may not have gone yet
        self.due = self._next_round = 0.0

    @property
    def checking(self) -> bool:
        return bool(self._unchecked)

    def hasten(self) -> None:
        """Resources have changed. A round that is under way goes on, or frequent changes would let none end."""
        self.due = self._next_round = 0.0

    def step(self, now: float) -> bool:
        if not (self._unchecked or self._to_move):
            self._begin_round(now)
        if not self._to_move:
            piece, self._unchecked = self._unchecked[-_PODS:], self._unchecked[:-_PODS]
            self._check(piece)
            if self._unchecked:
                self.due = now + _PAUSE_PER_PIECE
                return False
            self._conclude(now)
        moves = self._choose_moves(now) if self._to_move else []
        for group, message, places in moves:
            self._evictions.evict(group, "PlacementViolated", message)
            if len(group) > 1:
                hold_for_successors(self._cluster, self._scheduler.holds, places, now)
            else:
                self._moved.append(group[0].pod.uid)
        self.due = now + REVIEW_EVERY if self._to_move else self._next_round
        return bool(moves)

    def _begin_round(self, now: float) -> None:
        cluster = self._cluster
        policies = [policy for policy in cluster.catalog.policies.valid.values() if policy.during_execution == "Evict"]
        watched = {each: None for policy in policies for each in cluster.counts.select(policy.selects)}
        self._unchecked = sorted(watched, key=lambda each: each.app)
        self._next_round = now + REVIEW_EVERY + _PAUSE_PER_POD * len(watched) if policies else math.inf

    def _check(self, allocations: list[Allocation]) -> None:
        alike: dict[tuple[Settings, str, object], list[Allocation]] = defaultdict(list)
        for each in filter(self._movable, allocations):
            alike[self._scheduler.resolver.resolve(each.pod), each.app, each.decision].append(each)
        for (settings, *_), pods in alike.items():
            self._found += self._violations(settings, pods)

    def _conclude(self, now: float) -> None:
        found, self._found = self._found, []
        self._misplaced_since = {each.pod.uid: self._misplaced_since.get(each.pod.uid, now) for each in found}
        long_ago = now - self._cluster.config.eviction.settle_seconds
        for_long = (each for each in found if self._misplaced_since[each.pod.uid] <= long_ago)
        self._to_move = deque(sorted(for_long, key=lambda each: each.eviction_cost))

    def _movable(self, allocation: Allocation) -> bool:
        pod = allocation.pod
        return (
            self._cluster.allocations.get(pod.uid) is allocation
            and allocation.state is State.BOUND
            and pod.spec.scheduler_name in self._scheduler.profiles
            and not allocation.non_evictable
        )

    def _violations(self, settings: Settings, alike: list[Allocation]) -> dict[Allocation, str]:
        """Each of these pods that is misplaced, with the first cause."""
        if not settings.evicts:
            return {}
        nodes = self._cluster.nodes
        rules = {
            f'it is outside partition "{settings.partition}"': nodes.members(settings.partition, *settings.lenders)
        }
        for constraint in settings.constraints.hard:
            rules[f"{constraint.text} no longer holds"] = satisfied(
                self._cluster, constraint.expr, alike[0], placed=True
            )
        found = {}
        for each in alike:
            broken = [cause for cause, fine in rules.items() if not fine[each.slot]]
            if broken and nodes.present[each.slot] and not nodes.updating[each.slot]:
                found[each] = broken[0]
        return found

    def _choose_moves(self, now: float) -> list[_Move]:
        """Each move is played out in one dry run before the next pod is judged, so no more go than it takes."""
        moves: list[_Move] = []
        hopeless: set[Hashable] = set()
        planned, pods_left = Disruptions(), _PODS
        with self._scheduler.dry_run(now) as dry_run:
            self._place_earlier_replacements(dry_run)
            while self._to_move and pods_left > 0 and len(moves) < _EVICTIONS:
                allocation = self._to_move.popleft()
                pod, pods_left = allocation.pod, pods_left - 1
                settings = self._scheduler.resolver.resolve(pod)  # they may have changed since it was checked
                case = (settings, pod.spec, pod.requests, allocation.slot)
                if case in hopeless or not self._movable(allocation):
                    continue
                group = self._evictions.group(allocation)
                pods_left -= len(group) - 1
                cause = self._violations(settings, [allocation]).get(allocation)
                if not (cause and settings.evicts) or self._evictions.obstacle(group, now, planned):
                    continue
                owner = f"PlacementPolicy/{settings.evicts.name}"
                if places := self._replace(dry_run, group, owner):
                    message = f"Evicted by {owner}: for {pod.name} on node {pod.node}, {cause}."
                    moves.append(_Move(group, message, places))
                    planned += self._evictions.cost(group)
                else:
                    hopeless.add(case)
        return moves

    def _place_earlier_replacements(self, dry_run: DryRun) -> None:
        """Those of the single pods that it has evicted may not exist yet, and will need room too."""
        found = (self._cluster.allocations.get(uid) for uid in dict.fromkeys(self._moved))
        terminating = [each for each in found if each and each.state is State.TERMINATING]
        self._moved = [each.pod.uid for each in terminating]
        dry_run.remove(terminating)
        for each in terminating:
            dry_run.runner.schedule(self._scheduler.queued_pod(each.pod))

    def _replace(self, dry_run: DryRun, group: list[Allocation], owner: str) -> list[AssumedPod] | None:
        """Moves the pods within the dry run, if all of their replacements fit and the blast radius allows it."""
        partition_of = self._desired.partition_of
        nodes = sorted({each.pod.node for each in group} & partition_of.keys())
        try:
            with dry_run.trial() as trial:
                dry_run.remove(group)
                fits = dry_run.place_all([self._scheduler.queued_pod(each.pod) for each in group])
                if fits and not self._desired.blast.admit(owner, 0, nodes, partition_of, dry_run.runner.now):
                    trial.commit()
                    return fits
        except Exception as error:
            self._faults.record(stage_of(error), f"pod {group[0].pod}", error)
        return None
