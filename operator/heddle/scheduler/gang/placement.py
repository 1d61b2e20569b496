"""Places a gang's waiting pods, in the way that its phase calls for."""

import math
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from heddle.cluster.arrays import Mask, Scores
from heddle.framework import reasons
from heddle.framework.diagnosis import Diagnosis, unschedulable
from heddle.framework.reasons import Change, Reason
from heddle.scheduler.cycle import AssumedPod, CycleRunner
from heddle.scheduler.gang import limits
from heddle.scheduler.gang.batch import place_batch
from heddle.scheduler.gang.diagnosis import GangDiagnoser
from heddle.scheduler.gang.gang import Gang, Phase
from heddle.scheduler.gang.search import Search
from heddle.scheduler.gang.topology import Domains
from heddle.scheduler.queue.pods import QueuedPod
from heddle.scheduler.result import Failure, PlacementResult, Shortfall

TRIAL_PLACEMENTS = 2000  # in domains that turn out too small, before only the roomiest is tried
DOMAINS_TO_PREEMPT_IN = 3
_TURNS = 8  # a surplus of more pods than its square goes in parts, since each attempt looks at all of them
RETRY_EVERY = 15.0  # a gang that lacks room, whatever changes


def place_gang(runner: CycleRunner, pods: list[QueuedPod]) -> PlacementResult:
    gated = [each for each in pods if each.pod.spec.scheduling_gates]
    waiting = [each for each in pods if not each.pod.spec.scheduling_gates]
    # Those that room is held for come first, so that they are the ones to make up the minimum.
    waiting.sort(key=lambda each: (each.pod.uid not in runner.nominated, each.rank))
    result = PlacementResult()
    if waiting:
        result = _GangPlacer(runner, Gang(runner.cluster, waiting, dry_run=runner.dry_run)).place()
    if gated:
        result.failures.append(Failure(gated, unschedulable(reasons.GATED)))
    return result


class _GangPlacer:
    def __init__(self, runner: CycleRunner, gang: Gang) -> None:
        self._runner, self._cluster, self._gang = runner, runner.cluster, gang
        self._within, self._complete_seconds = gang.quorum.within, runner.cluster.config.gangs.complete_seconds
        scope = self._within or gang.spec.prefer_within
        self._domains = self._cluster.nodes.label(self._cluster.config.scopes.key(scope)) if scope else None
        self._home = self._domains_of([each.slot for each in gang.workers])  # where its workers already are

    def place(self) -> PlacementResult:
        gang = self._gang
        if gang.reason and gang.phase is not Phase.DRIVER_FIRST:
            result = self._all_wait(gang.reason)
            result.postponed = gang.phase in (Phase.BINDING, Phase.EVICTING)
            return result
        spare = max(len(gang.waiting) + len(gang.members) - gang.quorum.size, 0)
        size = gang.quorum.size
        start = gang.minimum if gang.minimum < size else 0
        protections = (
            *(each.settings.protection for each in gang.waiting),
            *(each.protection for each in gang.members),
        )
        is_shielded = size > 1 and any(each.lasting for each in protections)  # its GPUs must then fit the guarantee
        for queued in gang.waiting:
            own = queued.settings.decision
            protected = own.protected or (is_shielded and queued.gpus > 0)
            queued.decision = replace(own, gang_size=size, gang_start=start, gang_spare=spare, protected=protected)
        match gang.phase:
            case Phase.DRIVER_FIRST:
                return self._start_driver()
            case Phase.READY:
                return self._start()
            case Phase.PARTLY_BOUND:
                return self._complete()
            case _:
                return self._grow()

    def _all_wait(self, reason: Reason) -> PlacementResult:
        return PlacementResult(failures=[Failure(self._gang.waiting, unschedulable(reason))])

    def _start_driver(self) -> PlacementResult:
        gang = self._gang
        assert gang.reason is not None
        result = self._join([each for each in gang.waiting if each.pod.creates_workers])
        if others := [each for each in gang.waiting if not each.pod.creates_workers]:
            result.failures.append(Failure(others, unschedulable(gang.reason)))
        return result

    def _grow(self) -> PlacementResult:
        """Replacements for the minimum go at once. Surplus takes turns with other jobs."""
        gang, now = self._gang, self._runner.now
        missing = max(gang.minimum - len(gang.members), 0)
        turn = missing or (len(gang.waiting) // _TURNS if len(gang.waiting) > _TURNS**2 else 1)
        result = self._join(gang.waiting, turn if self._runner.contested else math.inf)
        records = self._cluster.nodes.records
        drained = sum(bool((node := records[each.slot]) and node.draining) for each in gang.members)
        if drained > max(len(gang.members) - gang.quorum.size, 0):  # all of it is about to go
            for failure in result.failures:
                failure.shortfall = None
        elif missing and not result.assumed:
            replacements = gang.waiting[:missing]
            time_left = max(each.pod.created for each in replacements) + self._complete_seconds - now
            result.stranded = replacements if time_left <= 0 else []
            for failure in result.failures:
                failure.diagnosis = failure.diagnosis.noting("", time_left if time_left > 0 else RETRY_EVERY)
        return result

    def _join(self, pods: list[QueuedPod], most: float = math.inf) -> PlacementResult:
        regions = [] if self._home is None else [self._home]
        if not (regions and self._within):
            regions.append(self._cluster.nodes.present)
        return place_batch(self._runner, pods, regions, most)

    def _complete(self) -> PlacementResult:
        gang = self._gang
        time_left = gang.bound_since + self._complete_seconds - self._runner.now
        if time_left <= 0 and any(each.backoff.faults for each in gang.needed):
            result = self._all_wait(reasons.GANG_BINDING.of(gang.spec.name))  # they have room, but cannot be bound
        else:
            result = self._start(retry_after=min(time_left, RETRY_EVERY) if time_left > 0 else RETRY_EVERY)
        result.overdue = time_left <= 0 and not result.assumed
        return result

    def _start(self, retry_after: float = RETRY_EVERY) -> PlacementResult:
        gang, needed = self._gang, self._gang.needed
        # Where tags make up the minimum, only the needed pods will do. Otherwise any that many.
        search = Search(self._runner, needed if gang.spec.make_up else gang.waiting)
        if over := limits.over_maximum(self._cluster, needed):
            found: list[AssumedPod] | Diagnosis = unschedulable(over)
        else:
            found = self._on_nominated_nodes(search) or self._on_best_nodes(search)
        if isinstance(found, Diagnosis):
            diagnosis = found._replace(
                wakes=found.wakes | {Change.GROUP}, retry_after=min(found.retry_after, retry_after)
            )
            largest_first = sorted(needed, key=lambda each: (-each.pod.requests.gpus, -each.pod.requests.get("cpu")))
            shortfall = Shortfall(largest_first, lambda: self._regions_to_preempt_in(search))
            return PlacementResult(failures=[Failure(gang.waiting, diagnosis, shortfall)])
        result = self._with_surplus(found)
        if surplus := [each for each in gang.waiting if each.pod.uid not in self._runner.assumed]:
            result.failures.append(Failure(surplus, unschedulable(reasons.GANG_BINDING.of(gang.spec.name))))
        return result

    def _with_surplus(self, found: list[AssumedPod]) -> PlacementResult:
        """Pods are given up only from the end, since each was placed in the light of those before it."""
        mine, needed = set(found), set(self._gang.needed)
        in_order = [each for each in self._runner.assumed.values() if each in mine]
        positions = [position for position, each in enumerate(in_order, 1) if each.queued in needed]
        is_uniform = len({each.shape for each in self._gang.waiting}) == 1
        minimum = len(needed) if is_uniform or len(positions) < len(needed) else positions[-1]
        if self._runner.contested:
            self._runner.retract(in_order[minimum:])
            del in_order[minimum:]
        return PlacementResult(in_order, together=minimum)

    def _on_nominated_nodes(self, search: Search) -> list[AssumedPod] | None:
        """A search is not sure to find again what a dry run has found, so that goes first."""
        needed, nominated = self._gang.needed, self._runner.nominated
        if not all(each.pod.uid in nominated for each in needed):
            return None
        slots = [nominated[each.pod.uid] for each in needed]
        if self._within and not self._in_one_domain(slots + [each.slot for each in self._gang.workers]):
            return None
        region = np.zeros(self._cluster.nodes.size, np.bool_)
        region[slots] = True
        if search.size > len(needed):
            search = Search(self._runner, needed)
        if search.ceiling(region) < len(needed):
            return None
        assumed = search.run(region)
        if len(assumed) == len(needed):
            return assumed
        self._runner.retract(assumed)
        return None

    def _on_best_nodes(self, search: Search) -> list[AssumedPod] | Diagnosis:
        minimum = len(self._gang.needed)
        diagnoser = GangDiagnoser(self._runner, search, self._gang.spec.name, self._within, minimum)
        first_dead_end: Diagnosis | None = None
        for region in self._regions(search, minimum):
            if search.ceiling(region) >= minimum:
                assumed = search.run(region)
                if len(assumed) >= minimum:
                    return assumed
                first_dead_end = first_dead_end or diagnoser.stuck(len(assumed))
                self._runner.retract(assumed)
        return first_dead_end or diagnoser.too_small(self._roomiest(search))

    def _domains_of(self, slots: list[int]) -> Mask | None:
        if not (self._domains and slots):
            return None
        return np.isin(self._domains.codes, self._domains.codes[slots])

    def _in_one_domain(self, slots: list[int]) -> bool:
        assert self._domains is not None
        codes = self._domains.codes[slots]
        return bool(codes[0] and (codes == codes[0]).all())

    def _regions(self, search: Search, minimum: int) -> Iterator[Mask]:
        if self._home is not None:
            yield self._home
        elif self._domains:
            domains = Domains(self._domains, search.rooms)
            fitting, most = domains.tightest(minimum), max(TRIAL_PLACEMENTS // minimum, 1)
            if len(fitting) > 1:
                liking = self._liking(search)
                fitting.sort(key=lambda code: -liking[code])
            yield from map(domains.mask, fitting[:most])
            if others := fitting[most:]:
                yield domains.mask(max(others, key=lambda code: domains.slack[code]))
            if not self._within:
                yield from domains.fewest(minimum)
        if not self._within:
            yield self._cluster.nodes.present

    def _liking(self, search: Search) -> Scores:
        """By domain: how well its room meets the pods' own preferences."""
        assert self._domains is not None
        liking = np.zeros(len(self._domains.code_of))
        for pod_set in search.sets:
            queued, slots = pod_set.pods[0], pod_set.room.nonzero()[0]
            if len(slots):
                scores = np.zeros(len(pod_set.room))
                scores[slots] = queued.profile.run_preferences(self._runner.filter(queued)[0], slots)
                mean = self._domains.totals(scores * pod_set.room) / self._domains.totals(pod_set.room).clip(min=1)
                liking += len(pod_set.pods) * mean.round(6)
        return liking

    def _roomiest(self, search: Search) -> Mask:
        if not (self._domains and self._within):
            return self._cluster.nodes.present
        return Domains(self._domains, search.rooms).roomiest() if self._home is None else self._home

    def _regions_to_preempt_in(self, search: Search) -> Iterator[Mask]:
        """Where it could fit if other pods left: first where the fewest would have to."""
        minimum = len(self._gang.needed)
        if self._home is not None and self._within:
            yield self._home
        elif self._domains:
            now, when_empty = Domains(self._domains, search.rooms), Domains(self._domains, search.rooms_when_empty)
            ranked = sorted(when_empty.tightest(minimum), key=lambda code: -now.fit[code])
            best, others = ranked[:DOMAINS_TO_PREEMPT_IN], ranked[DOMAINS_TO_PREEMPT_IN:]
            # The others take turns, since the best may have no pod that can be evicted.
            others = self._runner.rng.sample(others, min(len(others), DOMAINS_TO_PREEMPT_IN))
            yield from map(when_empty.mask, best + others)
        if not self._within and sum(min(count, room.sum()) for count, room in search.rooms_when_empty) >= minimum:
            yield self._cluster.nodes.present
