"""Keeps a job from going above its queue's guarantee while that would cost a waiting job its own."""

import contextlib
from collections.abc import Hashable, Iterator
from itertools import islice

from msgspec.structs import replace

from heddle.cluster.allocation import Allocation, State
from heddle.cluster.usage import COMMITTED
from heddle.framework import reasons
from heddle.framework.diagnosis import Diagnosis, unschedulable
from heddle.framework.reasons import Reason
from heddle.model import names
from heddle.scheduler.budgets import Disruptions, Obstacle
from heddle.scheduler.context import Context
from heddle.scheduler.cycle import AssumedPod, CycleRunner
from heddle.scheduler.dryrun import DryRun
from heddle.scheduler.placement import place
from heddle.scheduler.preemption.policy import Victim, pods_of
from heddle.scheduler.preemption.rights import are_within_guarantee, rights_by_shape
from heddle.scheduler.preemption.search import EvictionSearch
from heddle.scheduler.queue.pods import QueuedPod, named_for
from heddle.scheduler.result import Failure, PlacementResult

RIVALS_TRIED = 16  # waiting jobs that differ, for one start


class Precedence:
    """For one attempt. Without it, queues could evict each other's jobs in turn for ever."""

    def __init__(self, runner: CycleRunner, context: Context) -> None:
        self._runner, self._cluster, self._context = runner, runner.cluster, context
        self.rivals: list[QueuedPod] = []  # those that it has given way to, and that should be tried next
        self.objections: set[Diagnosis] = set()  # those that it has raised

    def enforce(self, result: PlacementResult) -> None:
        """Gives up the assumed pods that may not start. A gang's minimum stays or goes as one."""
        if not (objection := self._objection([each.allocation for each in result.assumed])):
            return
        given_up: list[AssumedPod] = []
        while len(result.assumed) > result.together and self._is_above(result.assumed[-1].allocation):
            given_up.append(result.assumed.pop())
            self._runner.retract(given_up[-1:])
        if self._objection([each.allocation for each in result.assumed]):
            self._runner.retract(result.assumed)
            given_up, result.assumed = given_up + result.assumed, []
        result.failures.append(Failure([each.queued for each in given_up], objection))
        result.failures += [Failure(result.untried, objection)] if result.untried else []
        result.untried = []
        if not result.assumed:  # then the pods that were to follow them wait for the same reason
            for failure in result.failures:
                failure.diagnosis = objection if failure.shortfall is None else failure.diagnosis

    def objection_after(self, places: list[AssumedPod], victims: list[Allocation]) -> Diagnosis | None:
        """To the pods being where a dry run has put them, once the victims have gone."""
        if not self._may_object():
            return None
        with DryRun(self._runner) as dry_run:
            dry_run.remove(victims)
            for each in places:
                self._cluster.add(each.allocation)
            return self._objection([each.allocation for each in places])

    def _may_object(self) -> bool:
        return self._context.queue.has_rivals or self._runner.dry_run

    def _objection(self, started: list[Allocation]) -> Diagnosis | None:
        if not self._may_object():
            return None
        alike = {(each.decision, self._partition(each), each.pod.requests, each.pod.owner): each for each in started}
        exposed = [each for each in alike.values() if self._is_above(each)]
        if reason := self._for_a_budget(exposed) or self._for_a_rival(exposed, started):
            self.objections.add(objection := unschedulable(reason))
            return objection
        return None

    def _for_a_budget(self, exposed: list[Allocation]) -> Reason | None:
        for each in exposed if self._context.blockades else ():
            queue, partition, asked = each.decision.queue, self._partition(each), dict(each.pod.requests.amounts)
            is_growth = each.decision.borrowed or self._cluster.usage.is_above_guarantee(queue, partition, asked)
            if is_growth and (budget := self._context.blockades.barring(each, partition)):
                return reasons.BLOCKS_RECLAIM.of(queue, budget)
        return None

    def _for_a_rival(self, exposed: list[Allocation], started: list[Allocation]) -> Reason | None:
        accounts = [(self._partition(each), each.decision.queue) for each in exposed if not each.decision.borrowed]
        for partition, queue in dict.fromkeys(accounts):
            for pods in islice(self._owed(partition, queue), RIVALS_TRIED):
                with contextlib.suppress(Exception):  # a rival's fault is for its own attempt to report
                    if self._would_reclaim(pods, started):
                        self.rivals.append(pods[0])
                        return reasons.WOULD_BE_RECLAIMED.of(queue, named_for(started[0].pod, pods[0]))
        return None

    def _partition(self, allocation: Allocation) -> str:
        node = self._cluster.nodes.records[allocation.slot]
        return node.partition if node else ""

    def _is_above(self, allocation: Allocation) -> bool:
        """Whether it is a borrower, or its queue is above the guarantee in anything, in a partition that reclaims."""
        usage, decision = self._cluster.usage, allocation.decision
        partition = self._cluster.catalog.partitions.valid.get(self._partition(allocation))
        if not (partition and partition.reclaim and decision.queue) or decision.protected:
            return False
        asked = (name for name, _ in allocation.pod.requests.amounts)
        return decision.borrowed or any(
            usage.is_above_guarantee(decision.queue, partition.name, [each]) for each in asked
        )

    def _owed(self, partition: str, but_for: str) -> Iterator[list[QueuedPod]]:
        """The jobs of other queues that may fit in what those have left of their guarantees."""
        usage, backlog, seen = self._cluster.usage, self._context.queue.backlog, set[Hashable]()
        for queue in backlog.queues(partition):
            if queue == but_for or not (share := usage.shares(partition).get(queue)):
                continue
            used = usage.account(COMMITTED, queue, partition)
            unused = sum(max(share.guarantee.get(each, 0) - used[each], 0) for each in names.GPUS) + 0.5
            for entry in backlog.entries(partition, queue, most_gpus=unused):
                pods = entry.to_try
                first, held = pods[0], self._cluster.allocations.get(pods[0].pod.uid)
                key = first.group or (queue, first.pod.spec, first.pod.requests, first.pod.volumes, first.pod.claims)
                if key in seen or (held and held.state is not State.RESERVED):
                    continue
                seen.add(key)
                least = pods[: first.settings.gang.size or 1] if first.settings.gang else pods[:1]
                if are_within_guarantee(rights_by_shape(self._cluster, least, self._runner.now)):
                    yield pods

    def _would_reclaim(self, pods: list[QueuedPod], started: list[Allocation]) -> bool:
        """That the started pods would be protected for a time makes it no better."""
        holds, own, now = self._context.holds, {each.pod.uid for each in started}, self._runner.now

        def is_passing(victim: Victim, obstacle: Obstacle) -> bool:
            return any(each.pod.uid in own or each.state is State.ASSUMED for each in victim.pods)

        with DryRun(self._runner) as dry_run:
            holds.release(pods)  # a pod has one allocation at most, and some of a gang's may hold room
            dry_run.remove(started)
            for each in started:
                self._cluster.add(replace(each, state=State.BOUND, pod=replace(each.pod, bound_at=now)))
            dry_run.remove(holds.parts(*holds.reservations_in(*(each.settings.partition for each in pods))))
            failures = place(dry_run.runner, pods).failures
            if not (failures and (shortfall := failures[0].shortfall)):
                return False
            rights = rights_by_shape(self._cluster, shortfall.pods, self._runner.now)
            if not any(each.guaranteed for each in rights.values()):
                return False
            search = EvictionSearch(dry_run.runner, self._context, shortfall, rights, Disruptions())
            nomination = search.run(is_passing)
        return bool(nomination and any(each.pod.uid in own for each in pods_of(nomination.victims)))
