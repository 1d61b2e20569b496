"""Evicts victims for pods that do not fit, and holds the room until it comes."""

import math
from collections.abc import Hashable, Mapping

from heddle.cluster.allocation import Allocation, State
from heddle.cluster.gangs import gang_key
from heddle.framework.diagnosis import Diagnosis, FailureScope
from heddle.framework.reasons import PREEMPTING, QUEUE_IS_FULL, Change
from heddle.scheduler.budgets import Disruptions, Obstacle
from heddle.scheduler.context import Context
from heddle.scheduler.cycle import CycleRunner
from heddle.scheduler.dryrun import would_fit
from heddle.scheduler.eviction import BUDGET_OVERRIDDEN, Eviction
from heddle.scheduler.gang.limits import over_maximum
from heddle.scheduler.holds import HeldRoom, Hold, HoldKind
from heddle.scheduler.preemption.blockades import Blockade, Blocker
from heddle.scheduler.preemption.conflicts import Conflicts
from heddle.scheduler.preemption.nomination import Nomination, Nominator
from heddle.scheduler.preemption.policy import LONG_GRACE, RECLAIMED, Cost, Tier, Victim, is_overdue, pods_of
from heddle.scheduler.preemption.precedence import Precedence
from heddle.scheduler.preemption.rights import Rights, rights_by_shape
from heddle.scheduler.preemption.search import EvictionSearch, eviction_policies, nomination_rank
from heddle.scheduler.preemption.victims import Candidate
from heddle.scheduler.queue.pods import QueuedPod
from heddle.scheduler.result import Shortfall

CONFIRM_EVERY = 5.0
_LABELLING_SECONDS = 3.0  # a node that takes longer is not waited for
_OBSTACLES_EVERY = 30.0  # besides whenever a budget changes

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

    def __init__(self, runner: CycleRunner, context: Context, precedence: Precedence) -> None:
        self._runner, self._cluster, self._context, self._precedence = runner, runner.cluster, context, precedence
        self._holds, self._evictions = context.holds, context.evictions
        self.evictions: list[Eviction] = []
        self.displaced: list[HeldRoom] = []
        self.blockade: Blockade = {}
        self._planned = Disruptions()

    def renew(self, pods: list[QueuedPod], diagnosis: Diagnosis, released: Mapping[str, HeldRoom]) -> Diagnosis | None:
        """Holds the pods' room again, if they were nominated and it is still coming."""
        parts = (released.get(each.pod.uid) for each in pods)
        earlier = next((part.hold for part in parts if part and part.hold.kind is HoldKind.NOMINATION), None)
        if nomination := self._still_coming(pods, earlier):
            ends = max((each.pod.deleting for each in pods_of(nomination.victims)), default=0)
            if ends > self._runner.now + LONG_GRACE and not pods[0].backoff.has_evicted:
                return None  # a new search may find a quicker way, or else this one again
            # Devices come free only some time after their pod has gone, so the hold outlives its victims for a while.
            expires = earlier.expires if earlier and not nomination.victims else self._expiry()
            rank = earlier.rank if earlier else nomination_rank(pods, self._rights(pods))
            self._hold(Hold(pods[0], rank, expires), nomination)
            return preempting(diagnosis, CONFIRM_EVERY)
        if earlier:  # another scheduler took the room, or a victim will not go
            for queued in pods:
                queued.backoff.lapse(self._runner.now)
        return None

    def preempt(self, shortfall: Shortfall, rights: dict[Hashable, Rights], diagnosis: Diagnosis) -> Diagnosis:
        """Returns why the pods wait now."""
        pods = shortfall.pods
        backoff = max(each.backoff.preempt_after for each in pods) - self._runner.now
        if backoff > 0:
            return diagnosis.noting("The room that was freed for it did not come.", backoff)
        if not self._may_find_victims(rights):
            return diagnosis
        search = EvictionSearch(self._runner, self._context, shortfall, rights, self._planned)
        nomination = search.run()
        is_slow = nomination and any(victim.cost.slow for victim in nomination.victims)
        soon = [each for each in search.met if each.until < self._runner.now + CONFIRM_EVERY]
        if is_slow and soon:
            return diagnosis.noting(f"A quicker victim may be found, but {soon[0]}.", CONFIRM_EVERY / 2)
        if nomination:
            return self._carry_out(nomination, pods, rights, diagnosis)
        diagnosis = _without_victims(diagnosis, pods[0], rights)
        return self._obstructed(search, pods, rights, diagnosis) if search.met else diagnosis

    def candidates(self, queued: QueuedPod) -> list[Candidate]:
        """For the extenders to choose from."""
        rights = self._rights([queued])
        if not self._may_find_victims(rights):
            return []
        policies = eviction_policies(self._runner, self._context, [queued], rights)
        return Nominator(self._runner, [queued], policies, self._planned).candidates(self._cluster.nodes.present) or []

    def _rights(self, pods: list[QueuedPod]) -> dict[Hashable, Rights]:
        return rights_by_shape(self._cluster, pods, self._runner.now)

    def _may_find_victims(self, rights: dict[Hashable, Rights]) -> bool:
        return any(each.reclaims or each.preempts for each in rights.values())

    def _obstructed(
        self, search: EvictionSearch, pods: list[QueuedPod], rights: dict[Hashable, Rights], diagnosis: Diagnosis
    ) -> Diagnosis:
        """Only an obstacle without which there would be victims is worth naming, or overriding."""
        now, met = self._runner.now, list(search.met)
        past_budgets = None
        if any(each.budget for each in met):
            past_budgets = search.run(lambda victim, obstacle: bool(obstacle.budget) and victim.tier in RECLAIMED)
        nomination = past_budgets or search.run(lambda victim, obstacle: True)
        if not (nomination and (obstacles := search.obstacles(nomination))):
            return diagnosis
        retry_at = min(max(each.until for _, each in obstacles), now + _OBSTACLES_EVERY)
        remark = f"Evicting pods would help, but {max((each for _, each in obstacles), key=lambda each: each.until)}."
        if past_budgets:
            self.blockade |= {self._blocker(victim): each.budget for victim, each in obstacles}
            override_at = max(self._override_at(self._blocker(victim)) for victim, _ in obstacles)
            if override_at <= now:
                return self._carry_out(nomination, pods, rights, diagnosis, obstacles)
            if override_at < math.inf:
                remark += " The partition's overrideBudgetsAfter will end that."
            retry_at = min(retry_at, override_at)
        return diagnosis._replace(wakes=diagnosis.wakes | {Change.BUDGET}).noting(remark, retry_at - now)

    def _blocker(self, victim: Victim) -> Blocker:
        first = victim.pods[0]
        node = self._cluster.nodes.records[first.slot]
        return Blocker(node.partition if node else "", first.decision.queue, first.decision.borrowed)

    def _override_at(self, blocker: Blocker) -> float:
        partition = self._cluster.catalog.partitions.valid.get(blocker.partition)
        if not partition or partition.override_budgets_after is None:
            return math.inf
        return self._context.blockades.since(blocker, self._runner.now) + partition.override_budgets_after

    def _carry_out(
        self,
        nomination: Nomination,
        pods: list[QueuedPod],
        rights: dict[Hashable, Rights],
        diagnosis: Diagnosis,
        overridden: list[tuple[Victim, Obstacle]] | None = None,
    ) -> Diagnosis:
        nodes, now = self._cluster.nodes, self._runner.now
        if now < nodes.updating_since + _LABELLING_SECONDS and nodes.updating.any():
            return diagnosis.noting("It evicts nobody while nodes that may take it are being labelled.", 0.5)
        if objection := self._precedence.objection_after(nomination.places, pods_of(nomination.victims)):
            return objection
        pods[0].backoff.has_evicted = any(victim.is_evicted for victim in nomination.victims)
        budgets = {victim.pods[0]: obstacle.budget for victim, obstacle in overridden or ()}
        awaits_pods = False
        for victim in nomination.victims:
            if isinstance(part := victim.pods[0], HeldRoom):
                self._cluster.remove(part)
                self.displaced.append(part)
                continue
            awaits_pods = True
            if victim.is_evicted:
                self._evict(victim, pods[0], budgets.get(victim.pods[0]))
        self._hold(Hold(pods[0], nomination_rank(pods, rights), self._expiry()), nomination)
        return preempting(diagnosis, CONFIRM_EVERY if awaits_pods else 0)

    def _evict(self, victim: Victim, preemptor: QueuedPod, overridden: str | None) -> None:
        (reason, cause), queue = _CAUSES[victim.tier], victim.pods[0].decision.queue
        cause = cause.format(preemptor=preemptor.pod, partition=preemptor.settings.partition, queue=queue)
        message = f"Evicted because {cause}."
        if overridden:
            reason = BUDGET_OVERRIDDEN
            message += f" PodDisruptionBudget {overridden} has blocked that for longer than overrideBudgetsAfter."
        self._planned += self._evictions.cost(victim.pods)
        self.evictions.append(self._evictions.decide(victim.pods, reason, message))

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
        awaited = self._awaited(pods)
        awaits_devices = any(each.pod.claims for each in pods) and (earlier is None or runner.now < earlier.expires)
        if not (awaited or awaits_devices):
            return None
        places = would_fit(runner, pods, awaited, runner.nominated)
        return Nomination(places, [Victim(awaited, Cost())] if awaited else []) if places else None

    def _awaited(self, pods: list[QueuedPod]) -> list[Allocation]:
        """The terminating pods that are in their way: on their nodes, near them, or anywhere under a maximum."""
        cluster, slots = self._cluster, dict.fromkeys(self._runner.nominated[each.pod.uid] for each in pods)
        found = [each for slot in slots for each in cluster.residents[slot].values()]
        for queued in {each.shape: each for each in pods}.values():
            conflicts = Conflicts(cluster, queued)
            found += [each for slot in slots for each in conflicts.near(slot)]
        gangs = {gang_key(each): None for each in found if each.state is State.TERMINATING and each.decision.gang}
        found += [each for key in gangs for each in cluster.gangs.terminating(key)]
        if over_maximum(cluster, pods):
            tree, table = cluster.usage.tree, cluster.table
            tops = {top for each in pods for top in tree.path(each.decision.queue)[:1]}
            related = table.in_queues(lambda queue: not tops.isdisjoint(tree.path(queue)))
            found += table.select(related & (table.state == State.TERMINATING))
        return [each for each in found if each.state is State.TERMINATING and not is_overdue(self._runner, each)]


def preempting(diagnosis: Diagnosis, retry_after: float) -> Diagnosis:
    message = "Room is held for it, and comes free when the pods being evicted there have ended."
    return Diagnosis(PREEMPTING, message, diagnosis.wakes, retry_after)


def _without_victims(diagnosis: Diagnosis, queued: QueuedPod, rights: dict[Hashable, Rights]) -> Diagnosis:
    """No victims were found. Works out when to look again, and for which other pods that holds too."""
    # A smaller pod might find victims. And evicting could remove the pods that this one's affinity needs, in which
    # case its failure says nothing about any other pod.
    needs_other_pods = queued.pod.spec.affinity.pod_affinity or queued.settings.constraints.hard
    scope = min(diagnosis.scope, FailureScope.POD if needs_other_pods else FailureScope.SAME_SIZE)
    wakes = diagnosis.wakes | {Change.QUOTA}  # with less in use, its queue may come to be within its guarantee
    if diagnosis.condition == QUEUE_IS_FULL:  # which hides what the nodes lack
        wakes |= {Change.ROOM, Change.POD_LEFT} if scope is FailureScope.POD else {Change.ROOM}
    if any(each.guaranteed for each in rights.values()):
        wakes |= {Change.SURPLUS}
    return diagnosis._replace(scope=scope, wakes=wakes)
