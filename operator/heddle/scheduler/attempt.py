"""One attempt on a pod or a group: place what fits, and make room for the rest."""

from collections.abc import Hashable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from heddle.framework import reasons
from heddle.framework.diagnosis import Diagnosis
from heddle.framework.reasons import UNSCHEDULABLE
from heddle.scheduler.budgets import Disruptions
from heddle.scheduler.cycle import CycleRunner
from heddle.scheduler.eviction import Eviction, Evictions
from heddle.scheduler.holds import HeldRoom, HoldKind, Holds
from heddle.scheduler.placement import place
from heddle.scheduler.preemption.preemptor import Preemptor
from heddle.scheduler.preemption.reservations import Reserver
from heddle.scheduler.preemption.victims import Candidate
from heddle.scheduler.queue.pods import QueuedPod
from heddle.scheduler.result import Failure, PlacementResult, Shortfall


@dataclass(slots=True)
class Decided:
    """What is left for the scheduler to carry out."""

    result: PlacementResult
    evictions: list[Eviction]
    released: list[HeldRoom]  # what the pods held before, and may hold again
    displaced: list[HeldRoom]  # what others held


class Attempt:
    """It changes nothing but allocations and the pods' back-off, so a transaction around it undoes it."""

    def __init__(self, runner: CycleRunner, holds: Holds, evictions: Evictions, pods: list[QueuedPod]) -> None:
        self._runner, self._holds, self._evictions, self._pods = runner, holds, evictions, pods
        self._preemptor, self._reserver = Preemptor(runner, holds, evictions), Reserver(runner, holds)
        self._released: dict[str, HeldRoom] = {}

    def run(self) -> Decided:
        with self._on_own_room():
            result = place(self._runner, self._pods)
            lacking = [failure for failure in result.failures if failure.shortfall and not self._renew(failure)]
        if result.postponed:
            for part in self._released.values():
                self._runner.cluster.add(part)
        if lacking and not self._backfill(result):
            self._make_room(lacking)
        evictions = self._preemptor.evictions
        if result.overdue:
            evictions += self._give_up_partly_bound_gang()
        displaced = self._preemptor.displaced + self._reserver.displaced
        return Decided(result, evictions, list(self._released.values()), displaced)

    def survey(self) -> tuple[list[int], list[Candidate]]:
        """For the extenders: the slots that a pod fits on or, with none, the victims on some."""
        (queued,) = self._pods
        with self._on_own_room():
            _, feasible = self._runner.filter(queued)
        if not isinstance(feasible, Diagnosis):
            return feasible.nonzero()[0].tolist(), []
        return [], [] if self._released else self._preemptor.candidates(queued)

    def _on_own_room(self) -> AbstractContextManager[None]:
        """Releases the pods' holds. Reservations laid over a nomination rank below it, and so do not count for it."""
        runner, slots = self._runner, self._runner.cluster.nodes.slots
        self._released = self._holds.release(self._pods)
        runner.nominated = {}
        for queued in self._pods:
            part = self._released.get(queued.pod.uid)
            if part and part.hold.kind is HoldKind.NOMINATION:
                runner.nominated[queued.pod.uid] = part.slot
            elif queued.pod.nominated in slots:  # all that is left of its hold after a restart
                runner.nominated[queued.pod.uid] = slots[queued.pod.nominated]
        if not runner.nominated:
            return nullcontext()
        return self._holds.overlooking(self._holds.reservations_on(runner.nominated.values()))

    def _renew(self, failure: Failure) -> bool:
        assert failure.shortfall is not None
        if not self._runner.nominated:
            return False
        renewed = self._preemptor.renew(failure.shortfall.pods, failure.diagnosis, self._released)
        failure.diagnosis = renewed or failure.diagnosis
        return renewed is not None

    def _backfill(self, result: PlacementResult) -> bool:
        queued = self._pods[0]
        if queued.group or not (assumed := self._reserver.backfill(queued)):
            return False
        result.assumed, result.failures = [assumed], []
        return True

    def _make_room(self, failures: list[Failure]) -> None:
        hopeless: dict[Hashable, Diagnosis] = {}  # a batch may have thousands of alike pods left over
        for failure in failures:
            assert failure.shortfall is not None
            first = failure.shortfall.pods[0]
            failure.diagnosis = hopeless.get(first.needs) or self._preempt_or_reserve(
                failure.shortfall, failure.diagnosis
            )
            if first.pod.uid not in self._runner.cluster.allocations:
                hopeless[first.needs] = failure.diagnosis

    def _preempt_or_reserve(self, shortfall: Shortfall, diagnosis: Diagnosis) -> Diagnosis:
        diagnosis = self._preemptor.preempt(shortfall, diagnosis)
        lacks_nodes = diagnosis.condition == UNSCHEDULABLE
        if shortfall.may_reserve and lacks_nodes and self._reserver.reserve(shortfall, self._released):
            return diagnosis.noting(reasons.ROOM_IS_HELD, diagnosis.retry_after)
        return diagnosis

    def _give_up_partly_bound_gang(self) -> list[Eviction]:
        pod, gang = self._pods[0].pod, self._pods[0].decision.gang
        members = self._runner.cluster.gangs.members((pod.namespace, gang))
        if self._evictions.obstacle(members, self._runner.now, Disruptions()):
            return []
        message = f'Evicted because gang "{gang}" was bound in part, and could not be completed in time.'
        return [self._evictions.decide(members, "GangIncomplete", message)]
