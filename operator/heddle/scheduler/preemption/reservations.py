"""Keeps a blocked gang from starving: the first one in each partition holds room as it frees up."""

from collections.abc import Mapping

from heddle.framework.diagnosis import Diagnosis
from heddle.scheduler.budgets import Disruptions
from heddle.scheduler.cycle import AssumedPod, CycleRunner
from heddle.scheduler.holds import HeldRoom, Hold, HoldKind, Holds, Rank
from heddle.scheduler.preemption.nomination import Nomination, Nominator
from heddle.scheduler.preemption.policy import WaitingPolicy, pods_of
from heddle.scheduler.queue.pods import QueuedPod
from heddle.scheduler.result import Shortfall

REPLAN_EVERY = 15.0
_REST_PER_POD = 0.03  # so that planning for a huge gang takes a bounded share of the time


class Reserver:
    """For one attempt. A reservation is a nomination in which every pod is waited for, and nobody is evicted."""

    def __init__(self, runner: CycleRunner, holds: Holds) -> None:
        self._runner, self._cluster, self._holds = runner, runner.cluster, holds
        self.displaced: list[HeldRoom] = []

    def reserve(self, shortfall: Shortfall, released: Mapping[str, HeldRoom]) -> bool:
        """Returns whether the pods hold room now."""
        pods, now, hold_seconds = shortfall.pods, self._runner.now, self._cluster.config.gangs.hold_seconds
        owner = pods[0]
        own = (released.get(each.pod.uid) for each in pods)
        parts = [part for part in own if part and part.hold.kind is HoldKind.RESERVATION]
        earlier = parts[0].hold if parts else None
        if earlier and now >= earlier.expires:
            owner.backoff.reserve_after = now + hold_seconds / 3  # the next gang's turn
            return False
        if now < owner.backoff.reserve_after and len(parts) in (0, len(pods)):
            for part in parts:
                self._cluster.add(part)
            return bool(parts)

        rank, rival = Rank.of(HoldKind.RESERVATION, pods), self._holds.reservation_in(owner.settings.partition)
        # Queues' standings shift with every pod, so across queues the holder keeps its turn until it expires.
        if rival and not (rival.owner.decision.queue == owner.decision.queue and rank < rival.rank):
            return False
        owner.backoff.reserve_after = now + max(REPLAN_EVERY, _REST_PER_POD * len(pods))
        rivals_parts = self._holds.parts(rival) if rival else []
        with self._holds.overlooking(rivals_parts):
            nomination = self._nominate(shortfall)
        if not nomination:
            return False
        for part in rivals_parts:
            self._cluster.remove(part)
        self.displaced += rivals_parts
        ends = (each.pod.deleting or each.pod.ends_by(now) for each in pods_of(nomination.victims))
        expires = earlier.expires if earlier else now + hold_seconds
        self._holds.take(Hold(owner, rank, expires, ready_by=max(ends, default=0)), nomination.places)
        return True

    def backfill(self, queued: QueuedPod) -> AssumedPod | None:
        """Places a pod on reserved room, if it is sure to end before the gang could start."""
        runner, reservation = self._runner, self._holds.reservation_in(queued.settings.partition)
        if not (reservation and 0 < queued.pod.ends_by(runner.now) <= reservation.ready_by):
            return None
        with self._holds.overlooking(self._holds.parts(reservation)):
            cycle, feasible = runner.filter(queued)
            if isinstance(feasible, Diagnosis):
                return None
            found = runner.assume(queued, cycle, runner.select(queued, cycle, feasible))
        return None if isinstance(found, Diagnosis) else found

    def _nominate(self, shortfall: Shortfall) -> Nomination | None:
        policy = WaitingPolicy(self._runner)
        policies = {each.shape: policy for each in shortfall.pods}
        nominator = Nominator(self._runner, shortfall.pods, policies, Disruptions())
        return next(filter(None, map(nominator.nominate, shortfall.regions())), None)
