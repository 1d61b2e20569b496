"""Evicts victims for pods that do not fit, and holds the room until it comes."""

from collections.abc import Hashable, Mapping

from heddle.cluster.allocation import Allocation, State
from heddle.cluster.gangs import gang_key
from heddle.framework.diagnosis import Diagnosis, FailureScope
from heddle.framework.reasons import PREEMPTING, Change
from heddle.scheduler.budgets import Disruptions
from heddle.scheduler.cycle import CycleRunner
from heddle.scheduler.dryrun import would_fit
from heddle.scheduler.eviction import Eviction, Evictions
from heddle.scheduler.holds import HeldRoom, Hold, HoldKind, Holds, Rank
from heddle.scheduler.preemption.nomination import Nomination, Nominator
from heddle.scheduler.preemption.policy import EvictionPolicy, Tier, Victim, is_overdue
from heddle.scheduler.preemption.rights import Rights
from heddle.scheduler.preemption.victims import Candidate
from heddle.scheduler.queue.pods import QueuedPod, demands
from heddle.scheduler.result import Shortfall

CONFIRM_EVERY = 5.0

_CAUSES = {
    Tier.BORROWER: ("Reclaimed", 'it borrows room in partition "{partition}", which {preemptor} needs'),
    Tier.OVER_SHARE: (
        "Reclaimed",
        'queue "{queue}" is above its guarantee in partition "{partition}", and {preemptor} is within its own',
    ),
    Tier.LOWER_PRIORITY: ("Preempted", "{preemptor} has a higher priority, and needs its room"),
}


class Preemptor:
    """For one attempt. It changes only allocations: the evictions that it decides on are the caller's to request.

    Every retry makes progress or backs off. A new nomination evicts somebody or displaces a hold of a lower rank; one
    that is renewed waits for a timer; and one that lapses keeps its pods from preempting for ever longer.
    """

    def __init__(self, runner: CycleRunner, holds: Holds, evictions: Evictions) -> None:
        self._runner, self._cluster, self._holds, self._evictions = runner, runner.cluster, holds, evictions
        self.evictions: list[Eviction] = []
        self.displaced: list[HeldRoom] = []
        self._planned = Disruptions()

    def renew(self, pods: list[QueuedPod], diagnosis: Diagnosis, released: Mapping[str, HeldRoom]) -> Diagnosis | None:
        """Holds the pods' room again, if they were nominated and it is still coming."""
        parts = (released.get(each.pod.uid) for each in pods)
        earlier = next((part.hold for part in parts if part and part.hold.kind is HoldKind.NOMINATION), None)
        if nomination := self._still_coming(pods, earlier):
            # Devices come free only some time after their pod has gone, so the hold outlives its victims for a while.
            expires = earlier.expires if earlier and not nomination.victims else self._expiry()
            rank = earlier.rank if earlier else _rank(pods, self._rights(pods))
            self._hold(Hold(pods[0], rank, expires), nomination)
            return _preempting(diagnosis, CONFIRM_EVERY)
        if earlier:  # another scheduler took the room, or a victim will not go
            for queued in pods:
                queued.backoff.lapse(self._runner.now)
        return None

    def preempt(self, shortfall: Shortfall, diagnosis: Diagnosis) -> Diagnosis:
        """Returns why the pods wait now."""
        pods = shortfall.pods
        backoff = max(each.backoff.preempt_after for each in pods) - self._runner.now
        if backoff > 0:
            return diagnosis.noting("The room that was freed for it did not come.", backoff)
        rights = self._rights(pods)
        if not self._may_find_victims(rights):
            return diagnosis
        policies = self._policies(pods, rights)
        nominator = Nominator(self._runner, pods, policies, self._planned)
        for region in shortfall.regions():
            if nomination := nominator.nominate(region):
                awaits_pods = self._take_room(nomination, pods[0])
                self._hold(Hold(pods[0], _rank(pods, rights), self._expiry()), nomination)
                return _preempting(diagnosis, CONFIRM_EVERY if awaits_pods else 0)
        return _without_victims(diagnosis, pods[0], rights, policies)

    def candidates(self, queued: QueuedPod) -> list[Candidate]:
        """For the extenders to choose from."""
        rights = self._rights([queued])
        if not self._may_find_victims(rights):
            return []
        nominator = Nominator(self._runner, [queued], self._policies([queued], rights), self._planned)
        return nominator.candidates(self._cluster.nodes.present) or []

    def _rights(self, pods: list[QueuedPod]) -> dict[Hashable, Rights]:
        """By shape."""
        totals = demands(pods)
        return {
            shape: Rights(self._cluster, queued, totals[queued.decision.queue, queued.decision.partition])
            for shape, queued in {each.shape: each for each in pods}.items()
        }

    def _may_find_victims(self, rights: dict[Hashable, Rights]) -> bool:
        return bool(self._holds) or any(each.reclaims or each.preempts for each in rights.values())

    def _policies(self, pods: list[QueuedPod], rights: dict[Hashable, Rights]) -> dict[Hashable, EvictionPolicy]:
        rank = _rank(pods, rights)
        return {
            shape: EvictionPolicy(self._runner, self._evictions, pods[0], each, rank) for shape, each in rights.items()
        }

    def _hold(self, hold: Hold, nomination: Nomination) -> None:
        self._holds.take(hold, nomination.places)
        for each in nomination.places:
            each.queued.backoff.nominated = True

    def _expiry(self) -> float:
        return self._runner.now + self._cluster.config.eviction.victim_timeout_seconds

    def _still_coming(self, pods: list[QueuedPod], earlier: Hold | None) -> Nomination | None:
        runner = self._runner
        if not all(each.pod.uid in runner.nominated for each in pods):
            return None
        awaited = self._terminating_on([runner.nominated[each.pod.uid] for each in pods])
        awaits_devices = any(each.pod.claims for each in pods) and (earlier is None or runner.now < earlier.expires)
        if not (awaited or awaits_devices):
            return None
        places = would_fit(runner, pods, awaited, runner.nominated)
        return Nomination(places, [Victim(Tier.FREE, awaited)] if awaited else []) if places else None

    def _terminating_on(self, slots: list[int]) -> list[Allocation]:
        """With the rest of their gangs, whose going may be what frees the quota."""
        cluster = self._cluster
        found = [each for slot in dict.fromkeys(slots) for each in cluster.residents[slot].values()]
        gangs = {gang_key(each): None for each in found if each.state is State.TERMINATING and each.decision.gang}
        found += [each for key in gangs for each in cluster.gangs.terminating(key)]
        return [each for each in found if each.state is State.TERMINATING and not is_overdue(self._runner, each)]

    def _take_room(self, nomination: Nomination, preemptor: QueuedPod) -> bool:
        """Returns whether there are pods to wait for."""
        awaits_pods = False
        for tier, pods in nomination.victims:
            if isinstance(pods[0], HeldRoom):
                self._cluster.remove(pods[0])
                self.displaced.append(pods[0])
                continue
            awaits_pods = True
            if tier is not Tier.FREE:
                reason, cause = _CAUSES[tier]
                cause = cause.format(
                    preemptor=preemptor.pod, partition=preemptor.settings.partition, queue=pods[0].decision.queue
                )
                self._planned += self._evictions.cost(pods)
                self.evictions.append(self._evictions.decide(pods, reason, f"Evicted because {cause}."))
        return awaits_pods


def _rank(pods: list[QueuedPod], rights: dict[Hashable, Rights]) -> Rank:
    return Rank.of(HoldKind.NOMINATION, pods, guaranteed=any(each.guaranteed for each in rights.values()))


def _preempting(diagnosis: Diagnosis, retry_after: float) -> Diagnosis:
    message = "Room is held for it, and comes free when the pods being evicted there have ended."
    return Diagnosis(PREEMPTING, message, diagnosis.wakes, retry_after)


def _without_victims(
    diagnosis: Diagnosis, queued: QueuedPod, rights: dict[Hashable, Rights], policies: dict[Hashable, EvictionPolicy]
) -> Diagnosis:
    """No victims were found. Works out when to look again, and for which other pods that holds too."""
    # A smaller pod might find victims. And evicting could remove the pods that this one's affinity needs, in which
    # case its failure says nothing about any other pod.
    needs_other_pods = queued.pod.spec.affinity.pod_affinity or queued.settings.constraints.hard
    scope = min(diagnosis.scope, FailureScope.POD if needs_other_pods else FailureScope.SAME_SIZE)
    wakes = diagnosis.wakes | {Change.QUOTA}  # with less in use, its queue may come to be within its guarantee
    if any(each.guaranteed for each in rights.values()):
        wakes |= {Change.SURPLUS}
    diagnosis = diagnosis._replace(scope=scope, wakes=wakes)
    if obstacle := next((each.obstacle for each in policies.values() if each.obstacle), ""):
        return diagnosis.noting(f"Evicting pods would help, but {obstacle}.", CONFIRM_EVERY / 2)
    return diagnosis
