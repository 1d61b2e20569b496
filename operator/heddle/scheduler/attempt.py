"""One attempt on a pod or a group: place what fits, and make room for the rest."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property

from heddle.framework import reasons
from heddle.framework.diagnosis import Diagnosis, unschedulable
from heddle.framework.reasons import PREEMPTING, QUEUE_IS_FULL, UNSCHEDULABLE, Change
from heddle.scheduler import remarks
from heddle.scheduler.context import Context
from heddle.scheduler.cycle import CycleRunner
from heddle.scheduler.eviction import Eviction
from heddle.scheduler.gang.min_resources import MinResources
from heddle.scheduler.gang.restart import give_up_partly_bound, restart_elsewhere
from heddle.scheduler.holds import HeldRoom, HoldKind, Reservation
from heddle.scheduler.placement import place
from heddle.scheduler.preemption.blockades import Blockade
from heddle.scheduler.preemption.precedence import Precedence
from heddle.scheduler.preemption.preemptor import CONFIRM_EVERY, Preemptor, preempting
from heddle.scheduler.preemption.reservations import REPLAN_EVERY, Reserver
from heddle.scheduler.preemption.right_of_way import RightOfWay
from heddle.scheduler.preemption.rights import rights_by_shape
from heddle.scheduler.preemption.victims import Candidate
from heddle.scheduler.queue.pods import QueuedPod
from heddle.scheduler.result import Failure, PlacementResult, Shortfall

_LACK_OF_ROOM = frozenset({Change.ROOM, Change.POD_LEFT, Change.QUOTA})


@dataclass(slots=True)
class Decided:
    """What is left for the scheduler to carry out."""

    result: PlacementResult
    released: list[HeldRoom]  # what the pods held before, and may hold again
    rivals: list[QueuedPod]  # those that they have given way to
    evictions: list[Eviction] = field(default_factory=list)
    displaced: list[HeldRoom] = field(default_factory=list)  # what others held
    blockade: Blockade = field(default_factory=dict)


class Attempt:
    """It changes nothing but allocations and the pods' back-off, so a transaction around it undoes it."""

    def __init__(self, runner: CycleRunner, context: Context, pods: list[QueuedPod]) -> None:
        self._runner, self._context, self._holds, self._pods = runner, context, context.holds, pods
        self._precedence = Precedence(runner, context)
        self._released: dict[str, HeldRoom] = {}
        self._is_nominated = False

    def run(self) -> Decided:
        self._release()
        result = self._place()
        if passed := self._passed_over(result):
            with self._holds.overlooking(passed):
                self._runner.retract(result.assumed)
                return self._conclude(self._place())
        return self._conclude(result)

    def survey(self) -> tuple[list[int], list[Candidate]]:
        """For the extenders: the slots that a pod fits on or, with none, the victims on some."""
        (queued,) = self._pods
        self._release()
        with self._holds.overlooking(self._yielding([queued])):
            _, feasible = self._runner.filter(queued)
            if not isinstance(feasible, Diagnosis):
                return feasible.nonzero()[0].tolist(), []
            return [], [] if self._is_nominated else self._preemptor.candidates(queued)

    @cached_property
    def _preemptor(self) -> Preemptor:
        return Preemptor(self._runner, self._context, self._precedence)

    @cached_property
    def _reserver(self) -> Reserver:
        return Reserver(self._runner, self._context)

    def _release(self) -> None:
        """Each pod then tries the node that was held for it first."""
        runner, slots = self._runner, self._runner.cluster.nodes.slots
        self._released = self._holds.release(self._pods)
        self._is_nominated = any(part.hold.kind is HoldKind.NOMINATION for part in self._released.values())
        runner.nominated = {uid: part.slot for uid, part in self._released.items()}
        for queued in self._pods:
            if queued.pod.nominated in slots and queued.pod.uid not in self._released:  # as after a restart
                runner.nominated[queued.pod.uid], self._is_nominated = slots[queued.pod.nominated], True

    def _place(self) -> PlacementResult:
        gang = self._pods[0].settings.gang
        if gang and gang.group and (reason := MinResources(self._runner, self._context, self._pods).objection()):
            return PlacementResult(failures=[Failure(self._pods, unschedulable(reason))])
        return place(self._runner, self._pods)

    def _passed_over(self, result: PlacementResult) -> list[HeldRoom]:
        """Reserved room is used only where no other will do."""
        shortfall = next((each.shortfall for each in result.failures if each.shortfall), None)
        return self._yielding(shortfall.pods) if shortfall and self._holds else []

    def _yielding(self, pods: list[QueuedPod]) -> list[HeldRoom]:
        partitions = [name for each in pods for name in (each.settings.partition, *each.settings.lenders)]
        reservations = self._holds.reservations_in(*partitions)
        if reservations and not self._is_nominated:
            own = next((part.hold for part in self._released.values() if isinstance(part.hold, Reservation)), None)
            reservations = list(filter(RightOfWay(self._runner, pods, own).over, reservations))
        return self._holds.parts(*reservations) + self._later_nominations()

    def _later_nominations(self) -> list[HeldRoom]:
        """Those on its own nodes that it outranks. They wait for other victims, and must not take its idle room."""
        own = [part for part in self._released.values() if part.hold.kind is HoldKind.NOMINATION]
        slots = {part.slot for part in own}
        others = self._holds.nominated_parts() if own else []
        return [part for part in others if part.slot in slots and part.hold.rank > own[0].hold.rank]

    def _conclude(self, result: PlacementResult) -> Decided:
        decided = Decided(result, list(self._released.values()), self._precedence.rivals)
        if result.assumed:
            self._precedence.enforce(result)
        if not result.failures:
            return decided
        awaits_successors = any(part.hold.for_successors for part in decided.released) and not result.assumed
        if result.postponed or awaits_successors:
            for part in decided.released:
                self._runner.cluster.add(part)
            for failure in result.failures if awaits_successors else ():
                failure.diagnosis = preempting(failure.diagnosis, CONFIRM_EVERY / 5)
            return decided
        self._make_room([each for each in result.failures if each.shortfall and not self._renew(each)], result)
        decided.evictions, decided.blockade = self._preemptor.evictions, self._preemptor.blockade
        decided.displaced = self._preemptor.displaced + self._reserver.displaced
        if result.overdue and (eviction := give_up_partly_bound(self._runner, self._context, self._pods[0])):
            decided.evictions.append(eviction)
        return decided

    def _renew(self, failure: Failure) -> bool:
        assert failure.shortfall is not None
        if not self._is_nominated:
            return False
        renewed = self._preemptor.renew(failure.shortfall.pods, failure.diagnosis, self._released)
        failure.diagnosis = renewed or failure.diagnosis
        return renewed is not None

    def _make_room(self, failures: list[Failure], result: PlacementResult) -> None:
        if self._restarts(failures, result):
            return
        hopeless: dict[Hashable, Diagnosis] = {}  # a batch may have thousands of alike pods left over
        # A pod that holds room goes first, or one like it would speak for it.
        for failure in sorted(failures, key=lambda each: each.pods[0].pod.uid not in self._released):
            assert failure.shortfall is not None
            first = failure.shortfall.pods[0]
            failure.diagnosis = hopeless.get(first.needs) or self._preempt_or_reserve(
                failure.shortfall, failure.diagnosis
            )
            if first.pod.uid not in self._runner.cluster.allocations:
                hopeless[first.needs] = failure.diagnosis

    def _restarts(self, failures: list[Failure], result: PlacementResult) -> bool:
        is_stranded = result.stranded and len(failures) == len(result.failures)  # no room is coming
        if not is_stranded:
            return False
        eviction = restart_elsewhere(self._runner, self._context, self._precedence, result.stranded)
        if eviction:
            self._preemptor.evictions.append(eviction)
            for failure in failures:
                failure.diagnosis = preempting(failure.diagnosis, CONFIRM_EVERY / 5)
        return eviction is not None

    def _preempt_or_reserve(self, shortfall: Shortfall, failed: Diagnosis) -> Diagnosis:
        runner, pods = self._runner, shortfall.pods
        lacks_room = failed.condition in (UNSCHEDULABLE, QUEUE_IS_FULL) and not _LACK_OF_ROOM.isdisjoint(failed.wakes)
        if lacks_room and (why := remarks.too_large(runner, pods)):
            return failed.noting(why, failed.retry_after)
        if refusal := next((each.backoff.refusal for each in pods if each.backoff.refusal), None):
            return failed.noting(f"It evicts nobody while the API server refuses to bind it: {refusal}", REPLAN_EVERY)
        rights = rights_by_shape(runner.cluster, pods, runner.now)
        diagnosis = self._preemptor.preempt(shortfall, rights, failed)
        gave_way = diagnosis in self._precedence.objections
        if diagnosis.condition == PREEMPTING or gave_way or not (lacks_room or self._released):
            return diagnosis
        is_explained = diagnosis.message != failed.message or Change.NODE not in failed.wakes  # as by maxRunningApps
        if self._reserver.reserve(shortfall, rights, self._released):
            diagnosis = diagnosis.noting(reasons.ROOM_IS_HELD, 4 * REPLAN_EVERY)
        # Being overtaken lets it reserve, and less use may let it pass over a reservation.
        diagnosis = diagnosis._replace(
            wakes=diagnosis.wakes | {Change.SURPLUS} | ({Change.QUOTA} if self._holds else set())
        )
        own = rights[pods[0].shape]
        is_at_limit = failed.condition == QUEUE_IS_FULL
        said = " ".join(
            remarks.standing(runner, self._context, pods[0], own, is_at_limit=is_at_limit, is_explained=is_explained)
        )
        return diagnosis.noting(said, own.settles_at - runner.now if own.settles_at else diagnosis.retry_after)
