"""Which reservations a job may pass over. One that is passed over stays, and waits for that job to end too."""

from collections.abc import Hashable, Mapping
from functools import cached_property

from heddle.policy.settings import ANYWHERE
from heddle.scheduler.cycle import CycleRunner
from heddle.scheduler.holds import HoldKind, Rank, Reservation
from heddle.scheduler.preemption.rights import Rights, are_within_guarantee, rights_by_shape
from heddle.scheduler.queue.pods import QueuedPod


class RightOfWay:
    """Of pods that are to start together."""

    def __init__(self, runner: CycleRunner, pods: list[QueuedPod], own: Reservation | None) -> None:
        self._runner, self._usage, self._pods, self._own = runner, runner.cluster.usage, pods, own
        self._queue, self._rank = pods[0].decision.queue, Rank.of(HoldKind.RESERVATION, pods)

    def over(self, other: Reservation) -> bool:
        if self._ends_before(other):
            return True
        if all(each.settings.partition not in (ANYWHERE, other.owner.settings.partition) for each in self._pods):
            return False  # a borrower
        is_peer = self._queue in ("", other.owner.decision.queue)
        if is_peer and self._rank.negated_priority != other.rank.negated_priority:
            return self._rank.negated_priority < other.rank.negated_priority or self._by_guarantee(other)
        if self._own and self._own.since != other.since:
            return self._own.since < other.since or self._by_guarantee(other)
        # Under Fair, a sweep's thousands of older pods would keep the reservation from ever filling.
        by_age = (is_peer and not self._usage.tree.is_fair(self._queue)) or self._own is not None
        return (by_age and self._rank.created < other.rank.created) or self._by_guarantee(other)

    def _ends_before(self, other: Reservation) -> bool:
        """Backfill: it is sure to have ended when the last of the pods that are waited for has."""
        return all(0 < each.pod.ends_by(self._runner.now) <= other.ready_by for each in self._pods)

    def _by_guarantee(self, other: Reservation) -> bool:
        if not other.rank.beyond_guarantee:
            return False
        # Its queue's small jobs may keep the other from ever filling, and it must not wait for that.
        if self._own and any(each.has_unused_guarantee for each in self._rights.values()):
            return True
        if not are_within_guarantee(self._rights):
            return False
        if other.owner.decision.queue != self._queue:
            return True
        # A queue's small jobs must not keep its guarantee from a large one for which that would do.
        return other.exceeds_guarantee and any(each.reclaims for each in self._rights.values())

    @cached_property
    def _rights(self) -> Mapping[Hashable, Rights]:
        return rights_by_shape(self._runner.cluster, self._pods, self._runner.now)
