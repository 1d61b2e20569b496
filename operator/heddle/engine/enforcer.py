"""`duringExecution: Evict`: moves running pods whose partition or placement no longer holds."""

import contextlib
import math
from collections import defaultdict

from heddle.cluster.allocation import Allocation, State
from heddle.cluster.constraints import satisfied
from heddle.framework.profile import PluginError
from heddle.framework.verdict import Verdict
from heddle.nodes.planner import Planner
from heddle.policy.settings import Settings
from heddle.scheduler.scheduler import Scheduler

REVIEW_EVERY = 2.0
_PAUSE_PER_POD = 0.001  # so that watching many pods takes a bounded share of the time
_EVICTIONS = 200  # in one review


class Enforcer:
    def __init__(self, scheduler: Scheduler, planner: Planner) -> None:
        self._scheduler, self._cluster, self._planner = scheduler, scheduler.cluster, planner
        self._moved: set[str] = set()  # evicted, and not gone yet
        self.since: dict[str, float] = {}  # by uid: when the pod was first seen misplaced
        self.due = 0.0

    def review(self, now: float) -> None:
        cluster = self._cluster
        policies = [policy for policy in cluster.catalog.policies.valid.values() if policy.during_execution == "Evict"]
        watched = {each for policy in policies for each in cluster.counts.select(policy.selects)}
        self.due = now + REVIEW_EVERY + _PAUSE_PER_POD * len(watched) if policies else math.inf

        alike: dict[tuple[Settings, str, object], list[Allocation]] = defaultdict(list)
        for each in filter(self._movable, watched):
            settings = self._scheduler.resolver.resolve(each.pod)
            alike[settings, each.app, each.decision].append(each)
        misplaced = [
            (each, settings) for (settings, *_), group in alike.items() for each, _ in self._violations(settings, group)
        ]
        self.since = {each.pod.uid: self.since.get(each.pod.uid, now) for each, _ in misplaced}
        settled = now - cluster.config.eviction.settle_seconds
        ripe = [pair for pair in misplaced if self.since[pair[0].pod.uid] <= settled]
        if ripe:
            self._mend(sorted(ripe, key=lambda pair: pair[0].dearness), now)

    def _movable(self, allocation: Allocation) -> bool:
        pod = allocation.pod
        return (
            allocation.state is State.BOUND
            and pod.spec.scheduler_name in self._scheduler.profiles
            and not allocation.spared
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
            if cause and nodes.present[each.slot] and not nodes.settling[each.slot]
        ]

    def _mend(self, ripe: list[tuple[Allocation, Settings]], now: float) -> None:
        """Each eviction is played out before the next pod is judged, so no more go than it takes."""
        cluster, evictions, hopeless = self._cluster, list[tuple[list[Allocation], str]](), set()
        planner = self._planner
        self._moved = {
            uid for uid in self._moved & cluster.allocations.keys() if cluster.allocations[uid].state is State.LEAVING
        }
        with cluster.transaction():
            self._replace([cluster.allocations[uid] for uid in self._moved], now)  # those may be yet to come
            for allocation, settings in ripe:
                pod = allocation.pod
                case = (settings, pod.spec, pod.requests, allocation.slot)
                if (
                    case in hopeless
                    or len(evictions) == _EVICTIONS
                    or not (violations := self._violations(settings, [allocation]))
                ):
                    continue
                together = cluster.companions(allocation)
                pods = [each.pod for group, _ in [*evictions, (together, "")] for each in group]
                if cluster.allocations[pod.uid] is not allocation or cluster.disruptions.obstacle(pods, now):
                    continue
                assert settings.evicts is not None
                owner, nodes = (
                    f"PlacementPolicy/{settings.evicts.name}",
                    {each.pod.node for each in together} & planner.partition_of.keys(),
                )
                with cluster.transaction() as trial:
                    if self._replace(together, now) and not planner.blast.admit(
                        owner, 0, nodes, planner.partition_of, now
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
                if not isinstance(feasible := placer.feasible(task, cycle), Verdict):
                    self._cluster.allocate(task.pod, cycle.decision, placer.best(task, cycle, feasible), State.ASSUMED)
                    found += 1
        return found == len(allocations)
