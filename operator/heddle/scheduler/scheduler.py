"""Takes the next job, attempts it, and commits or requeues. The states of a pod:

               submit             step                      forget: the watch shows it bound
    (unknown) --------> queued ----------> assumed ----------------------------------------> bound
                        |  ^ ^               |
                   step |  | +---------------+
                        v  | step    failed: it is known not to be bound, and backs off
                 queued, with a hold

`withdraw` takes a pod out of any state but the last. An assumed pod is charged to its node with no expiry: only the
watch or a failure settles it.
"""

import math
import random
from collections.abc import Mapping
from dataclasses import dataclass, field

from heddle.cluster.state import Cluster
from heddle.cluster.usage import ShareRatio
from heddle.framework import reasons
from heddle.framework.diagnosis import Diagnosis, unschedulable
from heddle.framework.permit import WaitingPod
from heddle.framework.profile import Profile, stage_of
from heddle.framework.reasons import Change, Reason
from heddle.model.effects import Effect
from heddle.model.faults import Faults
from heddle.model.pod import Pod
from heddle.policy.settings import Resolver
from heddle.scheduler.attempt import Attempt, Decided
from heddle.scheduler.context import Context
from heddle.scheduler.cycle import AssumedPod, CycleRunner
from heddle.scheduler.dryrun import DryRun
from heddle.scheduler.eviction import Evictions
from heddle.scheduler.holds import HoldKind, Holds
from heddle.scheduler.preemption.blockades import Blockades
from heddle.scheduler.queue.entries import Entry, QueuedGroup
from heddle.scheduler.queue.hints import QueueingHints
from heddle.scheduler.queue.overtaking import Starts
from heddle.scheduler.queue.pods import LONGEST_BACKOFF_AFTER_FAULTS, QueuedPod
from heddle.scheduler.queue.scheduling_queue import SchedulingQueue
from heddle.scheduler.result import Failure, PlacementResult

_PAUSE_WHEN_DISPLACED = 0.5


@dataclass(slots=True)
class Work:
    """What a step leaves for the engine to do."""

    to_bind: list[list[AssumedPod]] = field(default_factory=list)  # each list is bound all or none
    effects: list[Effect] = field(default_factory=list)  # which no binding depends on
    for_extenders: Entry | None = None  # it is out of line until it is given to `attempt`


class Scheduler:
    """Each pod that it knows is either in `queue` or in `assumed`, never both."""

    def __init__(self, cluster: Cluster, profiles: Mapping[str, Profile], rng: random.Random, faults: Faults) -> None:
        self.cluster, self.profiles, self._rng, self._faults = cluster, profiles, rng, faults
        self.resolver = Resolver(
            cluster.catalog, cluster.namespaces, cluster.stores.daemon_sets, cluster.config, cluster.usage.tree
        )
        self.queue = SchedulingQueue(cluster)
        self.holds = Holds(cluster)
        self.evictions = Evictions(cluster)
        self.hints = QueueingHints(cluster, self.queue, self.holds)
        self._blockades, self._starts = Blockades(cluster, self.evictions.budgets), Starts(cluster)
        self._context = Context(self.queue, self.holds, self.evictions, self._blockades, self._starts, self.queued_pod)
        self.assumed: dict[str, AssumedPod] = {}  # by uid
        self.waiting: dict[str, WaitingPod] = {}  # those of them that a Permit plugin has yet to allow
        self._effects: list[Effect] = []  # for the next step to hand out

    @property
    def due(self) -> float:
        return 0.0 if self.hints or self._effects else min(self.queue.due, self.holds.next_expiry)

    def queued_pod(self, pod: Pod) -> QueuedPod:
        settings = self.resolver.resolve(pod)
        profile = self.profiles.get(settings.profile) or self.profiles[self.cluster.config.default_profile]
        unique = profile.opaque or bool(pod.fault) or self.needs_extenders(pod)
        rank = () if pod.fault else profile.run_queue_sort(pod)
        return QueuedPod(pod, settings, profile, settings.decision, unique, rank)

    def needs_extenders(self, pod: Pod) -> bool:
        return any(extender.wants(pod.requests) for extender in self.cluster.config.extenders)

    def dry_run(self, now: float) -> DryRun:
        return DryRun(self._runner(now))

    def new_attempt(self, runner: CycleRunner, pods: list[QueuedPod]) -> Attempt:
        return Attempt(runner, self._context, pods)

    def submit(self, pod: Pod) -> None:
        """A pod of one of the profiles waits, or has changed while it waits."""
        if assumed := self.assumed.get(pod.uid):
            assumed.queued.pod = pod
            return
        queued, known = self.queued_pod(pod), self.queue.pods.get(pod.uid)
        if known and known.signature == queued.signature:
            known.pod = pod
            return
        if known:
            queued.backoff = known.backoff
            self.withdraw(pod.uid)
        self.queue.add(queued, alone=bool(pod.nominated))

    def forget(self, uid: str) -> None:
        """The pod is bound. Its allocation is the caller's to replace."""
        self._dequeue(uid)
        self.assumed.pop(uid, None)
        self.waiting.pop(uid, None)

    def withdraw(self, uid: str) -> None:
        """Takes a pod that is not bound out of the running, with any room that it has."""
        if assumed := self.assumed.get(uid):
            self.forget(uid)
            assumed.unreserve()
            self.cluster.remove(assumed.allocation)
            self.hints.freed(assumed.allocation)
        elif queued := self.queue.pods.get(uid):
            for part in self.holds.release([queued]).values():
                self.hints.freed(part)
            entry = self.queue.entry_of(uid)
            self._dequeue(uid)
            if isinstance(entry, QueuedGroup) and entry.parked:  # it may have lost its quorum, or what blocked it
                self.queue.activate(entry)

    def is_current(self, assumed: AssumedPod) -> bool:
        """Whether the pod still waits to be bound as it was assumed."""
        return self.assumed.get(assumed.queued.pod.uid) is assumed

    def failed(self, assumed: AssumedPod, reason: Reason, now: float) -> None:
        """The pod is known not to be bound."""
        if self.is_current(assumed):
            self._back_off(assumed.queued, reason, now)

    def claim_changed(self, uid: str) -> None:
        """A pod that is backing off must not be activated by the echo of its own writes."""
        diagnosis = self.queue.diagnosis_of(uid)
        if diagnosis and diagnosis.condition == reasons.SCHEDULER_ERROR:
            self._effects += self.cluster.devices.releases(self.queue.pods[uid].pod)
        else:
            self.queue.activate_pod(uid)

    def step(self, now: float) -> Work:
        if self._effects:
            effects, self._effects = self._effects, []
            return Work(effects=effects)
        if self.holds.next_expiry <= now:
            for part in self.holds.expire(now):
                self.hints.freed(part)
        self.hints.apply()
        entry = self.queue.pop(now)
        if entry is None:
            return Work()
        if isinstance(entry, QueuedGroup) and (pause := entry.pause(now, complete=self._is_complete(entry))):
            self.queue.defer(entry, now + pause)
            return Work()
        if any(each.unique and self.needs_extenders(each.pod) for each in entry.to_try):
            return Work(for_extenders=entry)
        return self.attempt(entry, now)

    def attempt(self, entry: Entry, now: float) -> Work:
        """A fault anywhere in it is rolled back, and fails just these pods."""
        pods, runner = entry.to_try, self._runner(now)
        runner.contested = isinstance(entry, QueuedGroup) and self.queue.has_next()
        ratio = self._ratio(pods[0]) if self.queue.has_rivals else None
        releases = [patch for each in pods if each.pod.claims for patch in self.cluster.devices.releases(each.pod)]
        try:
            with self.cluster.transaction() as transaction:
                decided = self.new_attempt(runner, pods).run()
                self._permit(runner, decided.result)
                transaction.commit()
        except Exception as error:
            for assumed in runner.assumed.values():
                assumed.unreserve()
                self.waiting.pop(assumed.queued.pod.uid, None)
            reason = reasons.FAILED.of(self._faults.record(stage_of(error), f"pod {pods[0].pod}", error))
            for queued in pods:
                self._back_off(queued, reason, now)
            return Work()
        self._commit(entry, decided, now)
        assumed_pods = decided.result.assumed
        if ratio and assumed_pods:
            self._starts.record(assumed_pods[0].queued, assumed_pods[0].allocation, ratio, now)
        to_bind = [assumed_pods] if decided.result.together and assumed_pods else [[each] for each in assumed_pods]
        return Work(to_bind, [*releases, *runner.post_filter_effects])

    def survey(self, queued: QueuedPod, now: float) -> tuple[list[str], dict[str, list[Pod]]]:
        """For the extenders to choose from: the nodes that pass the plugins or, with none, the victims on some."""
        queued.extender_result, names = None, self.cluster.nodes.names
        try:
            with self.cluster.transaction():
                slots, candidates = self.new_attempt(self._runner(now), [queued]).survey()
        except Exception:
            return [], {}  # the attempt that follows meets the same fault, and reports it
        victims = {names[each.slot]: [pod.pod for victim in each.victims for pod in victim.pods] for each in candidates}
        return [names[slot] for slot in slots], victims

    def _runner(self, now: float) -> CycleRunner:
        return CycleRunner(self.cluster, self._rng, now, self.waiting)

    def _ratio(self, queued: QueuedPod) -> ShareRatio:
        return self.cluster.usage.share_ratio(queued.decision.queue, queued.settings.partition)

    def _dequeue(self, uid: str) -> None:
        self.queue.remove(uid)
        if self._blockades and self._blockades.drop(uid):
            self.queue.notice(Change.BUDGET)

    def _is_complete(self, group: QueuedGroup) -> bool:
        """Whether there is no need to wait for its controller to create more pods."""
        pod, gang = group.first.pod, group.first.settings.gang
        if gang is None:
            return False
        return len(group.pods) >= (gang.size or math.inf) or self.cluster.gangs.is_short((pod.namespace, gang.name))

    def _permit(self, runner: CycleRunner, result: PlacementResult) -> None:
        rejected: dict[AssumedPod, Diagnosis] = {}
        for assumed in result.assumed:
            answer = assumed.queued.profile.run_permit(assumed.cycle, assumed.node)
            if isinstance(answer, Reason):
                rejected[assumed] = unschedulable(answer)
            elif answer:
                self.waiting[assumed.queued.pod.uid] = WaitingPod(assumed.queued.pod, assumed.node, answer)
        if not rejected:
            return
        if result.together:
            rejected = dict.fromkeys(result.assumed, next(iter(rejected.values()))) | rejected
        runner.retract(list(rejected))
        result.assumed = [each for each in result.assumed if each not in rejected]
        for assumed, diagnosis in rejected.items():
            self.waiting.pop(assumed.queued.pod.uid, None)
            assumed.queued.backoff.lapse(runner.now, LONGEST_BACKOFF_AFTER_FAULTS)
            result.failures.append(Failure([assumed.queued], diagnosis))

    def _commit(self, entry: Entry, decided: Decided, now: float) -> None:
        for assumed in decided.result.assumed:
            self.assumed[assumed.queued.pod.uid] = assumed
            self._dequeue(assumed.queued.pod.uid)
            self.queue.notice(Change.POD_CAME)
        for eviction in decided.evictions:
            self.evictions.request(eviction)
        if decided.result.failures:
            pods = [each.pod.uid for failure in decided.result.failures for each in failure.pods]
            if (self._blockades or decided.blockade) and self._blockades.put(pods, decided.blockade, now):
                self.queue.notice(Change.BUDGET)
            self._requeue(entry, decided.result.failures, now)
        elif decided.result.untried:
            self.queue.activate(entry)
        for rival in decided.rivals:
            self.queue.activate_pod(rival.pod.uid)
        for part in decided.displaced:
            backoff = part.hold.owner.backoff
            backoff.reserve_after = 0
            if part.hold.kind is HoldKind.NOMINATION:  # so that the pods which took its room can start on it first
                backoff.preempt_after = max(backoff.preempt_after, now + _PAUSE_WHEN_DISPLACED)
            self.queue.activate_pod(part.pod.uid)
            self.hints.freed(part)
        for part in decided.released:
            successor = self.cluster.allocations.get(part.pod.uid)
            if successor is None or successor.slot != part.slot:
                self.hints.freed(part)

    def _requeue(self, entry: Entry, failures: list[Failure], now: float) -> None:
        if isinstance(entry, QueuedGroup):
            for failure in failures:
                for queued in failure.pods:
                    queued.diagnosis = failure.diagnosis
        elif entry.first.pod.uid in self.cluster.allocations:  # its equals have no hold
            entry = self.queue.isolate(entry.first)
        # The entry is tried again as soon as that might help any of its pods.
        diagnoses = {failure.diagnosis: None for failure in failures}
        soonest = min(diagnoses, key=lambda each: each.retry_after)
        self.queue.park(entry, soonest._replace(wakes=soonest.wakes.union(*(each.wakes for each in diagnoses))), now)

    def _back_off(self, failed: QueuedPod, reason: Reason, now: float) -> None:
        """A fault says nothing about similar pods, so this one waits alone."""
        config, backoff = self.cluster.config, failed.backoff
        delay = min(config.pod_initial_backoff_seconds * 2 ** min(backoff.faults, 16), config.pod_max_backoff_seconds)
        backoff.faults += 1
        backoff.lapse(now, LONGEST_BACKOFF_AFTER_FAULTS)
        self._effects += self.cluster.devices.releases(failed.pod)
        self.withdraw(failed.pod.uid)
        try:
            queued = self.queued_pod(failed.pod)  # its settings may have changed while it was assumed
        except Exception as error:
            queued = self.queued_pod(failed.pod.stand_in(self._faults.record(stage_of(error), failed.pod, error)))
        queued.backoff = backoff
        self.queue.park(self.queue.add(queued, alone=True), unschedulable(reason._replace(retry_after=delay)), now)
