"""`duringExecution: Evict`: moves running pods whose partition or placement no longer holds.

A round checks every watched pod, and then tries to move those that have been misplaced for long enough. Both go in
pieces, since one policy can misplace a whole cluster.
"""

import contextlib
import math
from collections import defaultdict, deque

from heddle.cluster.allocation import Allocation, State
from heddle.cluster.constraint_masks import satisfied
from heddle.framework.diagnosis import Diagnosis
from heddle.framework.profile import PluginError
from heddle.nodes.desired import DesiredNodes
from heddle.policy.settings import Settings
from heddle.scheduler.scheduler import Scheduler

REVIEW_EVERY = 2.0
_PAUSE_PER_POD, _PAUSE_PER_PIECE = 0.001, 0.1  # so that watching many pods takes a bounded share of the time
_PODS, _EVICTIONS = 500, 200  # the most in one piece


class Enforcer:
    def __init__(self, scheduler: Scheduler, desired: DesiredNodes) -> None:
        self._scheduler, self._cluster, self._desired = scheduler, scheduler.cluster, desired
        self._moved: set[str] = set()  # evicted, and not gone yet
        self._since: dict[str, float] = {}  # by uid: when the pod was first seen misplaced
        self.unchecked: list[Allocation] = []
        self._misplaced: list[Allocation] = []
        self._ripe = deque[Allocation]()
        self.due = self._next_round = 0.0

    def hasten(self) -> None:
        """Resources have changed. A round that is under way goes on, or frequent changes would let none end."""
        self.due = self._next_round = 0.0

    def review(self, now: float) -> None:
        if not (self.unchecked or self._ripe):
            self._begin(now)
        if not self._ripe:
            self._check(self.unchecked[-_PODS:])
            del self.unchecked[-_PODS:]
            if self.unchecked:
                self.due = now + _PAUSE_PER_PIECE
                return
            self._conclude(now)
        if self._ripe:
            self._mend(now)
        self.due = now + REVIEW_EVERY if self._ripe else self._next_round

    def _begin(self, now: float) -> None:
        cluster = self._cluster
        policies = [policy for policy in cluster.catalog.policies.valid.values() if policy.during_execution == "Evict"]
        watched = {each for policy in policies for each in cluster.counts.select(policy.selects)}
        self.unchecked = sorted(watched, key=lambda each: each.app)
        self._next_round = now + REVIEW_EVERY + _PAUSE_PER_POD * len(watched) if policies else math.inf

    def _check(self, allocations: list[Allocation]) -> None:
        alike: dict[tuple[Settings, str, object], list[Allocation]] = defaultdict(list)
        for each in filter(self._movable, allocations):
            alike[self._scheduler.resolver.resolve(each.pod), each.app, each.decision].append(each)
        for (settings, *_), group in alike.items():
            self._misplaced += [each for each, _ in self._violations(settings, group)]

    def _conclude(self, now: float) -> None:
        misplaced, self._misplaced = self._misplaced, []
        self._since = {each.pod.uid: self._since.get(each.pod.uid, now) for each in misplaced}
        settled = now - self._cluster.config.eviction.settle_seconds
        ripe = (each for each in misplaced if self._since[each.pod.uid] <= settled)
        self._ripe = deque(sorted(ripe, key=lambda each: each.eviction_cost))

    def _movable(self, allocation: Allocation) -> bool:
        pod = allocation.pod
        return (
            self._cluster.allocations.get(pod.uid) is allocation
            and allocation.state is State.BOUND
            and pod.spec.scheduler_name in self._scheduler.profiles
            and not allocation.non_evictable
        )

    def _violations(self, settings: Settings, group: list[Allocation]) -> list[tuple[Allocation, str]]:
        if not settings.evicts:
            return []
        nodes = self._cluster.nodes
        checks = [
            (f'it is outside partition "{settings.partition}"', nodes.members(settings.partition, *settings.lenders))
        ]
        for constraint in settings.constraints.hard:
            checks.append(
                (f"{constraint.text} no longer holds", satisfied(self._cluster, constraint.expr, group[0], placed=True))
            )
        causes = ((each, next((cause for cause, holds in checks if not holds[each.slot]), "")) for each in group)
        return [
            (each, cause)
            for each, cause in causes
            if cause and nodes.present[each.slot] and not nodes.updating[each.slot]
        ]

    def _mend(self, now: float) -> None:
        """Each eviction is played out before the next pod is judged, so no more go than it takes."""
        cluster, evictions, hopeless = self._cluster, list[tuple[list[Allocation], str]](), set()
        desired, budget = self._desired, _PODS
        self._moved = {
            uid
            for uid in self._moved & cluster.allocations.keys()
            if cluster.allocations[uid].state is State.TERMINATING
        }
        with cluster.transaction():
            self._replace([cluster.allocations[uid] for uid in self._moved], now)  # those may be yet to come
            while self._ripe and budget > 0 and len(evictions) < _EVICTIONS:
                allocation, budget = self._ripe.popleft(), budget - 1
                pod = allocation.pod
                settings = self._scheduler.resolver.resolve(pod)  # they may have changed since it was checked
                case = (settings, pod.spec, pod.requests, allocation.slot)
                if case in hopeless or not self._movable(allocation):
                    continue
                together = cluster.companions(allocation)
                budget -= len(together) - 1
                pods = [each.pod for group, _ in [*evictions, (together, "")] for each in group]
                violations = self._violations(settings, [allocation])
                if not violations or cluster.disruptions.obstacle(pods, now):
                    continue
                assert settings.evicts is not None
                owner = f"PlacementPolicy/{settings.evicts.name}"
                nodes = {each.pod.node for each in together} & desired.partition_of.keys()
                with cluster.transaction() as trial:
                    if self._replace(together, now) and not desired.blast.admit(
                        owner, 0, nodes, desired.partition_of, now
                    ):
                        trial.commit()
                        evictions.append(
                            (together, f"Evicted by {owner}: for {pod.name} on node {pod.node}, {violations[0][1]}.")
                        )
                    else:
                        hopeless.add(case)
        for together, message in evictions:
            self._moved.update(each.pod.uid for each in together)
            cluster.evict(together, "PlacementViolated", message)

    def _replace(self, allocations: list[Allocation], now: float) -> bool:
        """Move the pods to where their replacements would go. Returns whether each has somewhere."""
        placer, found = self._scheduler.placer, 0
        for allocation in allocations:
            self._cluster.remove(allocation)
        for task in [self._scheduler.task(each.pod) for each in allocations]:
            cycle = placer.imagine(task, now)
            with contextlib.suppress(PluginError):
                if not isinstance(feasible := placer.feasible(task, cycle), Diagnosis):
                    self._cluster.allocate(task.pod, cycle.decision, placer.best(task, cycle, feasible), State.ASSUMED)
                    found += 1
        return found == len(allocations)
