"""Acts on claims: evicts the victims, and holds their room for the claimant.

A hold is an allocation like any other, so the room that a victim frees is credited once. It has no life of its own:
every attempt lifts it, and puts it back only if the room is still coming.
"""

from collections.abc import Iterable

from heddle.cluster.allocation import Allocation, State
from heddle.cluster.arrays import Mask
from heddle.framework.diagnosis import Diagnosis, FailureScope
from heddle.framework.reasons import PREEMPTING, Change
from heddle.scheduler.backlog import Backlog
from heddle.scheduler.claims import Claim, Claimant
from heddle.scheduler.lots import Lot, Task
from heddle.scheduler.placement import Placer
from heddle.scheduler.rights import Aim, Tier
from heddle.scheduler.wakeups import Vacancies

CONFIRM_EVERY = 5.0
FIRST_CALM, LONGEST_CALM = 5.0, 300.0

_CAUSES = {
    Tier.BORROWER: ("Reclaimed", 'it borrows room in partition "{partition}", which {claimant} needs'),
    Tier.OVER_SHARE: (
        "Reclaimed",
        'queue "{queue}" is above its guarantee in partition "{partition}", and {claimant} is within its own',
    ),
    Tier.LOWER_PRIORITY: ("Preempted", "{claimant} has a higher priority, and needs its room"),
}


class Preemption:
    def __init__(self, placer: Placer, backlog: Backlog, vacancies: Vacancies) -> None:
        self._placer, self._cluster, self._backlog, self._vacancies = placer, placer.cluster, backlog, vacancies

    def lift(self, tasks: Iterable[Task]) -> dict[Task, Allocation]:
        """Take these pods' holds away."""
        allocations = self._cluster.allocations
        lifted = {task: allocations[task.pod.uid] for task in tasks if task.pod.uid in allocations}
        for hold in lifted.values():
            self._cluster.remove(hold)
        return lifted

    def seek(
        self,
        lot: Lot,
        tasks: list[Task],
        regions: Iterable[Mask],
        diagnosis: Diagnosis,
        lifted: dict[Task, Allocation],
        now: float,
    ) -> Diagnosis:
        """Get room for all of these pods in one of the regions. Returns why they wait now."""
        if claim := self._still_coming(tasks, lifted, now):
            return self._act(claim, diagnosis)
        if any(task in lifted for task in tasks):
            # Another scheduler took the room, or a victim will not go. Evicting at once could go on for ever.
            lot.calm_until = now + min(FIRST_CALM * 2 ** min(lot.setbacks, 16), LONGEST_CALM)
            lot.setbacks += 1
        if now < lot.calm_until:
            return diagnosis.noting("The room that was freed for it did not come.", lot.calm_until - now)
        claimant = Claimant(self._placer, tasks, Aim.EVICT, now)
        for region in regions:
            if claim := claimant.claim(region):
                return self._act(claim, diagnosis)
        if any(rights.any for rights in claimant.rights.values()):  # a smaller pod might find its victims
            # So might one with other labels, if evictions can take away the company that this one needs.
            needy = tasks[0].pod.spec.affinity.pod_affinity or tasks[0].settings.constraints.hard
            diagnosis = diagnosis._replace(
                scope=min(diagnosis.scope, FailureScope.POD if needy else FailureScope.SAME_SIZE)
            )
        if any(rights.reclaims and rights.entitled for rights in claimant.rights.values()):
            diagnosis = diagnosis._replace(wakes=diagnosis.wakes | {Change.SURPLUS})
        if claimant.obstacle:
            return diagnosis.noting(f"Evicting pods would help, but {claimant.obstacle}.", CONFIRM_EVERY / 2)
        # With less in use, its queue may come to be within its guarantee.
        entitles = any(rights.reclaims for rights in claimant.rights.values()) or self._cluster.usage.holds
        return diagnosis._replace(wakes=diagnosis.wakes | {Change.QUOTA}) if entitles else diagnosis

    def displace(self, holds: Iterable[Allocation]) -> None:
        """These holds have been removed for someone else's sake."""
        for hold in holds:
            self._backlog.wake_pod(hold.pod.uid)
            self._vacancies.note(hold)

    def hold(self, claim: Claim) -> None:
        for task, slot in claim.places.items():
            self._cluster.allocate(task.pod, task.settings.decision, slot, State.HELD)

    def _still_coming(self, tasks: list[Task], lifted: dict[Task, Allocation], now: float) -> Claim | None:
        """After a restart, the pods' nominated nodes say where their holds were."""
        slots = self._cluster.nodes.slots
        pinned = {task: lifted[task].slot if task in lifted else slots.get(task.pod.nominated, -1) for task in tasks}
        if -1 in pinned.values():
            return None
        return Claimant(self._placer, tasks, Aim.CONFIRM, now).claim(self._cluster.nodes.present, pinned)

    def _act(self, claim: Claim, diagnosis: Diagnosis) -> Diagnosis:
        cluster, claimant = self._cluster, next(iter(claim.places))
        awaited = 0
        for tier, pods in claim.victims:
            if pods[0].held:
                cluster.remove(pods[0])
                self.displace(pods)
                continue
            awaited += len(pods)
            if tier is not Tier.FREE:
                reason, cause = _CAUSES[tier]
                details = {
                    "claimant": claimant.pod,
                    "partition": claimant.settings.partition,
                    "queue": pods[0].decision.queue,
                }
                cluster.evict(pods, reason, f"Evicted because {cause.format(**details)}.")
        self.hold(claim)
        message = "Room is held for it, and comes free when the pods being evicted there have ended."
        # Devices come free only some time after their pod has gone.
        waits = awaited or any(task.pod.claims for task in claim.places)
        return Diagnosis(PREEMPTING, message, diagnosis.wakes, CONFIRM_EVERY if waits else 0)
