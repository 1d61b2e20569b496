"""Places a gang: all of its minimum in one decision, or nothing.

A gang with no member on a node needs its quorum. One whose binding was cut short needs the rest of it, and is removed
if that takes too long. Any other has been complete, and new pods simply join it.
"""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from heddle.cluster.allocation import Allocation, State
from heddle.cluster.arrays import Mask
from heddle.framework import reasons
from heddle.framework.diagnosis import Diagnosis, unschedulable
from heddle.framework.reasons import UNSCHEDULABLE, Change, Reason
from heddle.scheduler import gang_limits
from heddle.scheduler.batch import place_batch
from heddle.scheduler.blockage import Blockage
from heddle.scheduler.lots import Lot, Task
from heddle.scheduler.placement import Outcome, Placement, Placer
from heddle.scheduler.preemption import Preemption
from heddle.scheduler.quorum import core, quorum
from heddle.scheduler.reservations import REPLAN_EVERY, Reservations
from heddle.scheduler.search import Search
from heddle.scheduler.topology import Domains

TRIAL_PLACEMENTS = 2000  # in domains that turn out too small, before only the roomiest is tried
CLAIMED_DOMAINS = 3


class GangAttempt:
    def __init__(
        self,
        placer: Placer,
        preemption: Preemption,
        reservations: Reservations,
        lot: Lot,
        lifted: dict[Task, Allocation],
        now: float,
    ) -> None:
        self._placer, self._cluster = placer, placer.cluster
        self._preemption, self._reservations = preemption, reservations
        self._lot, self._lifted, self._now = lot, lifted, now
        self._reserved = reservations.release(lot)
        first = lot.first
        assert first.settings.gang is not None
        self._gang = first.settings.gang
        self._members = self._cluster.gang(first.pod.namespace, self._gang.name)
        for task in lot.tasks.values():
            task.diagnosis = unschedulable(reasons.GATED) if task.pod.spec.scheduling_gates else None
        self._tasks = sorted((task for task in lot.tasks.values() if not task.diagnosis), key=lambda task: task.rank)

    def run(self) -> Outcome:
        outcome = self._decide() if self._tasks else Outcome([], None)
        if outcome.diagnosis is None and len(outcome.placements) < len(self._lot.tasks):
            left = reasons.GANG_BINDING if outcome.placements else reasons.GATED
            return outcome._replace(diagnosis=unschedulable(left.of(self._gang.name)))
        return outcome

    def _decide(self) -> Outcome:
        if any(member.state is State.ASSUMED for member in self._members):
            return _waiting(reasons.GANG_BINDING.of(self._gang.name))
        needs = quorum(self._cluster, self._gang, self._tasks, self._members)
        if isinstance(needs, Reason):
            return _waiting(needs)
        survivors = [member for member in self._members if not member.pod.creates_workers]
        scope = needs.within or self._gang.prefer_within
        self._column = self._cluster.nodes.label(self._cluster.config.scopes.key(scope)) if scope else None
        self._needs, self._home = needs, self._survivors_domain(survivors)
        for task in self._tasks:
            task.decision = replace(
                task.settings.decision,
                gang_size=needs.size,
                gang_spare=max(len(self._tasks) + len(self._members) - needs.size, 0),
            )
        if (
            not self._members
            and needs.resources
            and (reason := gang_limits.short_of(self._placer.begin(self._tasks[0], self._now), needs.resources))
        ):
            return _waiting(reason)
        if survivors and not self._cut_short(survivors):
            return self._join(self._tasks)
        chosen = core(self._gang, needs.size, self._tasks, self._members)
        if isinstance(chosen, Reason):
            # The rest of the gang comes only once its driver runs.
            drivers = [task for task in self._tasks if task.pod.creates_workers]
            return self._join(drivers, chosen) if drivers else _waiting(chosen)
        if not chosen:
            return self._join(self._tasks)
        overdue = (
            bool(survivors)
            and self._now > min(each.pod.bound_at for each in survivors) + self._cluster.config.gangs.complete_seconds
        )
        outcome = (
            _waiting(reasons.GANG_BINDING.of(self._gang.name))
            if overdue and any(task.failures for task in chosen)
            else self._start(chosen)
        )
        if (
            overdue
            and not outcome.placements
            and not self._cluster.disruptions.obstacle([each.pod for each in self._members], self._now)
        ):
            message = f'Evicted because gang "{self._gang.name}" was bound in part, and could not be completed in time.'
            self._cluster.evict(self._members, "GangIncomplete", message)
        return outcome

    def _cut_short(self, survivors: list[Allocation]) -> bool:
        """Whether pods that were there when the gang started, and were needed, still wait."""
        first = min(survivors, key=lambda member: member.pod.bound_at)
        left_behind = sum(task.pod.created <= first.pod.bound_at for task in self._tasks)
        return (
            left_behind > first.decision.gang_spare
            and len(self._members) < self._needs.size <= len(self._members) + left_behind
        )

    def _survivors_domain(self, survivors: list[Allocation]) -> Mask | None:
        if not (self._column and survivors):
            return None
        return np.isin(self._column.codes, self._column.codes[[member.slot for member in survivors]])

    def _join(self, tasks: list[Task], otherwise: Reason | None = None) -> Outcome:
        everywhere = self._cluster.nodes.present
        regions = (
            [everywhere] if self._home is None else [self._home] if self._needs.within else [self._home, everywhere]
        )
        outcome = place_batch(self._placer, self._preemption, self._lot, tasks, regions, self._lifted, self._now)
        if otherwise and outcome.diagnosis:
            for task in self._tasks:
                task.diagnosis = task.diagnosis or unschedulable(otherwise)
        return outcome

    def _start(self, chosen: list[Task]) -> Outcome:
        """With tags to make up, just the chosen pods will do. Otherwise any that many."""
        search = Search(self._placer, chosen if self._gang.make_up else self._tasks, self._now)
        over = gang_limits.over_maximum(self._cluster, chosen)
        diagnosis = unschedulable(over) if over else self._place(search, len(chosen))
        if not isinstance(diagnosis, Diagnosis):
            return Outcome(diagnosis, None, together=True)
        wakes = diagnosis.wakes | {Change.GROUP}
        chosen.sort(key=lambda task: (-task.pod.requests.gpus, -task.pod.requests.get("cpu")))
        lifted = {} if self._reserved else self._lifted
        diagnosis = self._preemption.seek(
            self._lot, chosen, self._claimable(search, len(chosen)), diagnosis._replace(wakes=wakes), lifted, self._now
        )
        if diagnosis.condition == UNSCHEDULABLE:
            holds = self._reservations.reserve(
                self._lot, chosen, self._claimable(search, len(chosen)), self._reserved, self._lifted, self._now
            )
            diagnosis = diagnosis.noting(reasons.ROOM_IS_HELD if holds else "", REPLAN_EVERY)
        return Outcome([], diagnosis._replace(retry_after=min(diagnosis.retry_after, REPLAN_EVERY)))

    def _place(self, search: Search, minimum: int) -> list[Placement] | Diagnosis:
        nearest: Diagnosis | None = None
        blockage = Blockage(self._placer, search, self._gang.name, self._needs.within, minimum)
        for region in self._regions(search, minimum):
            if search.ceiling(region) >= minimum:
                placements = search.run(region)
                if len(placements) >= minimum:
                    return placements
                nearest = nearest or blockage.stuck(len(placements), self._now)
                search.retract(placements)
        return nearest or blockage.too_small(self._roomiest(search))

    def _regions(self, search: Search, minimum: int) -> Iterator[Mask]:
        if self._home is not None:
            yield self._home
        elif self._column:
            domains = Domains(self._column, search.rooms)
            fitting, most = domains.tightest(minimum), max(TRIAL_PLACEMENTS // minimum, 1)
            roomiest = sorted(fitting[most:], key=domains.slack.__getitem__)[-1:]
            yield from map(domains.mask, fitting[:most] + roomiest)
            if not self._needs.within:
                yield from domains.fewest(minimum)
        if not self._needs.within:
            yield self._cluster.nodes.present

    def _roomiest(self, search: Search) -> Mask:
        if not (self._column and self._needs.within):
            return self._cluster.nodes.present
        domains = Domains(self._column, search.rooms)
        return domains.mask(int(domains.fit.argmax()) or -1) if self._home is None else self._home

    def _claimable(self, search: Search, minimum: int) -> Iterator[Mask]:
        """Where it could fit if other pods left: first where the fewest would have to."""
        nodes = self._cluster.nodes
        if self._home is not None and self._needs.within:
            yield self._home
        elif self._column:
            now, ever = Domains(self._column, search.rooms), Domains(self._column, search.rooms_when_empty)
            ranked = sorted(ever.tightest(minimum), key=lambda code: -now.fit[code])
            # Domains that tie take turns, since those tried may have no pod that can be evicted.
            turn = self._placer.rng.sample(
                ranked[CLAIMED_DOMAINS:], min(len(ranked[CLAIMED_DOMAINS:]), CLAIMED_DOMAINS)
            )
            yield from map(ever.mask, ranked[:CLAIMED_DOMAINS] + turn)
        if not self._needs.within and sum(min(count, room.sum()) for count, room in search.rooms_when_empty) >= minimum:
            yield nodes.present


def _waiting(reason: Reason) -> Outcome:
    return Outcome([], unschedulable(reason))
