"""Takes waiting pods in order and places them.

    submit -> backlog -> step -> in flight -> forget   (the watch shows it bound, or gone)
                 ^                   |
                 +----- failed ------+

A pod in flight is charged to its node, with no expiry: only the watch or a failure settles it.
"""

import math
import random
from collections.abc import Mapping

import structlog

from heddle.cluster.allocation import Allocation
from heddle.cluster.state import Cluster
from heddle.framework import reasons
from heddle.framework.diagnosis import Diagnosis, unschedulable
from heddle.framework.profile import PluginError, Profile
from heddle.framework.reasons import Change, Reason
from heddle.model.faults import Faults, Stage
from heddle.model.pod import Pod
from heddle.policy.settings import Resolver
from heddle.scheduler.backlog import Backlog
from heddle.scheduler.batch import place_batch
from heddle.scheduler.claims import Claimant
from heddle.scheduler.gangs import GangAttempt
from heddle.scheduler.lots import Lot, Task
from heddle.scheduler.placement import Outcome, Placement, Placer
from heddle.scheduler.preemption import Preemption
from heddle.scheduler.reservations import Reservations
from heddle.scheduler.rights import Aim
from heddle.scheduler.wakeups import Vacancies

log = structlog.get_logger()

GATHER_QUIET, GATHER_AT_MOST = 0.5, 10.0
REST_PER_POD, SMALL_UNIT = 0.002, 64


class Scheduler:
    def __init__(self, cluster: Cluster, profiles: Mapping[str, Profile], rng: random.Random, faults: Faults) -> None:
        self.cluster, self.profiles, self._faults = cluster, profiles, faults
        self.resolver = Resolver(
            cluster.catalog, cluster.namespaces, cluster.stores.daemon_sets, cluster.config, cluster.usage.tree
        )
        self.placer = Placer(cluster, rng)
        self.backlog = Backlog(cluster)
        self.vacancies = Vacancies(cluster, self.backlog)
        self.preemption = Preemption(self.placer, self.backlog, self.vacancies)
        self.reservations = Reservations(self.placer, self.preemption)
        self.in_flight = self.placer.reserved
        self.outbox: list[list[Placement]] = []  # each list is bound together
        self.to_consult: dict[Lot, None] = {}  # out of line until the extenders have answered

    @property
    def due(self) -> float:
        return 0.0 if self.vacancies else self.backlog.due

    def task(self, pod: Pod) -> Task:
        settings = self.resolver.resolve(pod)
        profile = self.profiles.get(settings.profile) or self.profiles[self.cluster.config.default_profile]
        return Task(
            pod,
            settings,
            profile,
            settings.decision,
            alone=profile.opaque or bool(pod.fault) or self._needs_advice(pod),
        )

    def submit(self, pod: Pod) -> None:
        """A pod of one of the profiles waits, or has changed while it waits."""
        if placement := self.in_flight.get(pod.uid):
            placement.task.pod = pod
            return
        task, known = self.task(pod), self.backlog.tasks.get(pod.uid)
        if known and known.likeness == task.likeness:
            known.pod = pod
            return
        self.withdraw(pod.uid)
        try:
            task.rank = task.profile.run_queue_sort(pod)
        except PluginError as error:
            log.exception("plugin failed", pod=str(pod))
            self.backlog.park(self.backlog.add(task, pod.uid), unschedulable(reasons.FAILED.of(str(error))), math.inf)
        else:
            self.backlog.add(task, task.unit or task.likeness)

    def forget(self, uid: str) -> None:
        """The pod is bound. Its allocation is the caller's to settle."""
        self.backlog.remove(uid)
        self.placer.forget(uid)

    def withdraw(self, uid: str) -> None:
        """Take a pod that is not bound out of the running, with any place that it has."""
        if placement := self.in_flight.get(uid):
            self.placer.retract(placement)
            self.vacancies.note(placement.allocation)
        elif task := self.backlog.tasks.get(uid):
            for hold in self.preemption.lift([task]).values():
                self.vacancies.note(hold)
            lot = task.lot
            self.backlog.remove(uid)
            if task.unit and lot and lot.parked:  # it may have lost its quorum, or what blocked it
                self.backlog.wake(lot)

    def step(self, now: float) -> bool:
        """Try the next lot. Returns whether there was one."""
        self.vacancies.announce()
        lot = self.backlog.next(now)
        if lot is None:
            return False
        if lot.first.unit and (pause := self._pause(lot, now)):
            self.backlog.defer(lot, now + pause)
        elif any(task.alone and self._needs_advice(task.pod) for task in lot.members):
            self.to_consult[lot] = None
        else:
            self._attempt(lot, now)
        return True

    def next_to_consult(self) -> Lot | None:
        """The caller gives each of the lot's tasks its advice, and then calls `consulted`."""
        lot = next(iter(self.to_consult), None)
        if lot:
            del self.to_consult[lot]
        return lot

    def candidates(self, task: Task, now: float) -> tuple[list[str], dict[str, list[Pod]]]:
        """For the extenders to choose from: the nodes that pass the plugins or, with none, the victims on some."""
        task.extender_result = None
        try:
            with self.cluster.transaction():
                held = self.preemption.lift([task])
                feasible = self.placer.feasible(task, self.placer.begin(task, now))
                if not isinstance(feasible, Diagnosis):
                    return [self.cluster.nodes.names[slot] for slot in feasible.nonzero()[0]], {}
                proposals = {} if held else Claimant(self.placer, [task], Aim.EVICT, now).proposals()
        except PluginError:
            return [], {}  # the attempt that follows reports it
        return [], {
            node: [each.pod for victim in victims for each in victim.pods] for node, victims in proposals.items()
        }

    def consulted(self, lot: Lot, now: float) -> None:
        # A unit that gained a pod meanwhile is back in line already.
        if lot.tasks and all(task.extender_result or not self._needs_advice(task.pod) for task in lot.members):
            self._attempt(lot, now)

    def current(self, placement: Placement) -> bool:
        """Whether the pod still waits to be bound by this placement."""
        return self.in_flight.get(placement.task.pod.uid) is placement

    def failed(self, placement: Placement, reason: Reason, now: float) -> None:
        """The pod is known not to be bound."""
        if self.current(placement):
            self._back_off(placement.task, reason, now)

    def claim_changed(self, uid: str) -> None:
        """A pod that is backing off must not be woken by the echo of its own writes."""
        task = self.backlog.tasks.get(uid)
        if task and task.failures and task.shown and task.shown.condition == reasons.SCHEDULER_ERROR:
            self._release_devices(task.pod)
        else:
            self.backlog.wake_pod(uid)

    def _release_devices(self, pod: Pod) -> None:
        if pod.claims:
            self.placer.errands += self.cluster.devices.releases(pod)

    def _needs_advice(self, pod: Pod) -> bool:
        return any(extender.wants(pod.requests) for extender in self.cluster.config.extenders)

    def _attempt(self, lot: Lot, now: float) -> None:
        tasks = lot.members
        for task in tasks:
            self._release_devices(task.pod)
        lifted = self.preemption.lift(tasks)
        try:
            with self.cluster.transaction() as attempt:
                placements, diagnosis, together = self._permitted(self._place(lot, tasks, lifted, now))
                attempt.commit()
        except Exception as error:
            stage = Stage.PLUGIN if isinstance(error, PluginError) else Stage.ATTEMPT
            reason = reasons.FAILED.of(self._faults.record(stage, f"pod {tasks[0].pod}", error))
            for task in tasks:
                if placement := self.in_flight.get(task.pod.uid):
                    self.placer.abandon(placement)
                self._back_off(task, reason, now)
            placements, diagnosis, together = Outcome([], None)
        for placement in placements:
            self.backlog.remove(placement.task.pod.uid)
            self.backlog.notice(Change.POD_CAME)
        self.outbox += [placements] if together else [[placement] for placement in placements]
        if diagnosis:
            holds = tasks[0].pod.uid in self.cluster.allocations and not tasks[0].unit
            self.backlog.park(self.backlog.isolate(tasks[0]) if holds else lot, diagnosis, now)
        for task, hold in lifted.items():
            if (successor := self.cluster.allocations.get(task.pod.uid)) is None or successor.slot != hold.slot:
                self.vacancies.note(hold)

    def _place(self, lot: Lot, tasks: list[Task], lifted: dict[Task, Allocation], now: float) -> Outcome:
        everywhere = [self.cluster.nodes.present]
        if tasks[0].settings.gang:
            return GangAttempt(self.placer, self.preemption, self.reservations, lot, lifted, now).run()
        if tasks[0].unit:
            return place_batch(self.placer, self.preemption, lot, tasks, everywhere, lifted, now)
        found = self.placer.place(tasks[0], now)
        if isinstance(found, Placement):
            return Outcome([found], None)
        if filling_in := self.reservations.backfill(tasks[0], now):
            return Outcome([filling_in], None)
        return Outcome([], self.preemption.seek(lot, tasks, everywhere, found, lifted, now))

    def _permitted(self, outcome: Outcome) -> Outcome:
        refusals = {each: refused for each in outcome.placements if (refused := self.placer.permit(each))}
        if not refusals:
            return outcome
        diagnosis = next(iter(refusals.values()))
        for placement in outcome.placements if outcome.together else refusals:
            self.placer.retract(placement)
            placement.task.diagnosis = refusals.get(placement, diagnosis) if placement.task.unit else None
        return Outcome(list(filter(self.current, outcome.placements)), outcome.diagnosis or diagnosis)

    def _pause(self, lot: Lot, now: float) -> float:
        """For how long a unit is put off: until its controller pauses in creating pods, and longer the larger it is."""
        pod, gang = lot.first.pod, lot.first.settings.gang
        ready = gang and (
            len(lot.tasks) >= (gang.size or math.inf) or self.cluster.usage.gang_is_short(pod.namespace, gang.name)
        )
        since, grown = lot.gathering_since or now, lot.grown
        lot.grown, lot.gathering_since = False, since if grown and not ready and now < since + GATHER_AT_MOST else None
        if lot.gathering_since:
            return GATHER_QUIET
        if (rest := lot.tried_at + REST_PER_POD * (len(lot.tasks) - SMALL_UNIT) - now) > 0:
            return rest
        lot.tried_at = now
        return 0

    def _back_off(self, failed: Task, reason: Reason, now: float) -> None:
        """A fault says nothing about similar pods, so this one waits alone."""
        config, task = self.cluster.config, self.task(failed.pod)
        task.rank, task.failures = failed.rank, failed.failures + 1
        delay = min(config.pod_initial_backoff_seconds * 2 ** min(failed.failures, 16), config.pod_max_backoff_seconds)
        self.withdraw(task.pod.uid)
        self.backlog.remove(task.pod.uid)
        self._release_devices(task.pod)
        lot = self.backlog.add(task, task.unit or task.pod.uid)
        self.backlog.park(lot, unschedulable(reason._replace(retry_after=delay)), now)
