"""Keeps a blocked gang from starving: the first one in each partition holds room as it frees up."""

from collections.abc import Iterable
from dataclasses import dataclass

from heddle.cluster.allocation import Allocation
from heddle.cluster.arrays import Mask
from heddle.framework.diagnosis import Diagnosis
from heddle.scheduler.claims import Claimant
from heddle.scheduler.lots import Lot, Task
from heddle.scheduler.placement import Placement, Placer
from heddle.scheduler.preemption import Preemption
from heddle.scheduler.rights import Aim

REPLAN_EVERY = 15.0
_REST_PER_POD = 0.03  # so that planning for a huge gang takes a bounded share of the time


@dataclass
class _Reservation:
    lot: Lot
    tasks: list[Task]
    since: float
    starts_by: float  # the latest known end of the pods that it waits for


class Reservations:
    def __init__(self, placer: Placer, preemption: Preemption) -> None:
        self._placer, self._cluster, self._preemption = placer, placer.cluster, preemption
        self._by_partition: dict[str, _Reservation] = {}

    def release(self, lot: Lot) -> _Reservation | None:
        """Forget a lot's reservation. Its holds have been lifted for the attempt."""
        partition = next((name for name, each in self._by_partition.items() if each.lot is lot), None)
        return None if partition is None else self._by_partition.pop(partition)

    def reserve(
        self,
        lot: Lot,
        tasks: list[Task],
        regions: Iterable[Mask],
        before: _Reservation | None,
        lifted: dict[Task, Allocation],
        now: float,
    ) -> bool:
        """Returns whether the gang holds room now."""
        config = self._cluster.config.gangs
        partition = max(tasks, key=lambda task: task.pod.requests.gpus).settings.partition
        if before and now >= before.since + config.hold_seconds:
            lot.plan_at = now + config.hold_seconds / 3  # the next gang's turn
            return False
        if before and now < lot.plan_at and all(task in lifted for task in tasks):
            for task in tasks:
                self._cluster.add(lifted[task])
            self._by_partition[partition] = before
            return True
        holder = self._holder(partition)
        if (not before and now < lot.plan_at) or (holder and not _outranks(lot, holder.lot)):
            return False
        lot.plan_at = now + max(REPLAN_EVERY, _REST_PER_POD * len(tasks))
        displaced = self._preemption.lift(holder.tasks if holder else ())
        claimant = Claimant(self._placer, tasks, Aim.AWAIT, now)
        if not (claim := next(filter(None, map(claimant.claim, regions)), None)):
            for hold in displaced.values():
                self._cluster.add(hold)
            return False
        self._preemption.displace(displaced.values())
        self._preemption.hold(claim)
        awaited = [each.pod for victim in claim.victims for each in victim.pods]
        starts_by = max((pod.deleting or pod.ends_by(now) for pod in awaited), default=0)
        self._by_partition[partition] = _Reservation(lot, tasks, before.since if before else now, starts_by)
        return True

    def backfill(self, task: Task, now: float) -> Placement | None:
        """Place a pod on held room, if it is sure to end before the gang could start."""
        holder = self._holder(task.settings.partition) if self._by_partition else None
        if not (holder and 0 < task.pod.ends_by(now) <= holder.starts_by):
            return None
        lifted = self._preemption.lift(holder.tasks)
        try:
            found = self._placer.place(task, now)
        finally:
            for hold in lifted.values():
                self._cluster.add(hold)
        return None if isinstance(found, Diagnosis) else found

    def _holder(self, partition: str) -> _Reservation | None:
        found = self._by_partition.get(partition)
        if found and not found.lot.tasks:
            del self._by_partition[partition]
            return None
        return found


def _outranks(lot: Lot, holder: Lot) -> bool:
    """Queues' standings shift with every pod, so across queues the holder keeps its turn until it expires."""
    one, other = lot.first, holder.first
    return one.settings.decision.queue == other.settings.decision.queue and one.rank < other.rank
