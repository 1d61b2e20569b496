"""Finds nodes and victims for pods that do not fit yet. It changes nothing.

A search proposes victims for nodes, pod by pod, and then any more that a queue's maximum calls for.
They count only once a dry run has placed all of the pods without them, and each
victim that the dry run can do without is then spared.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce

from heddle.cluster.arrays import Mask
from heddle.framework.cycle import CycleState
from heddle.framework.diagnosis import Diagnosis
from heddle.scheduler.budgets import Disruptions
from heddle.scheduler.cycle import AssumedPod, CycleRunner
from heddle.scheduler.dryrun import DryRun, would_fit
from heddle.scheduler.gang.limits import first_excess
from heddle.scheduler.gang.search import Search
from heddle.scheduler.preemption.policy import Toll, Victim, VictimPolicy, joined, pods_of
from heddle.scheduler.preemption.quota import QuotaSearch
from heddle.scheduler.preemption.victims import Candidate, NodeSearch, VictimSearch
from heddle.scheduler.queue.pods import QueuedPod

# How many nodes' victims are compared: for a pod by itself, and for each of several.
COMPARED, COMPARED_IN_A_GANG = 12, 3
FREE_NODES_TRIED = 8  # for one pod of a gang, where the constraints of the others may rule them out
SPARING_PLACEMENTS = 4000  # in dry runs that try to spare a victim


@dataclass
class Nomination:
    places: list[AssumedPod]  # as a dry run found them
    victims: list[Victim]


@dataclass
class _Proposal:
    toll: Toll
    slots: dict[str, int] = field(default_factory=dict)  # by uid
    victims: list[Victim] = field(default_factory=list)


class Nominator:
    def __init__(
        self,
        runner: CycleRunner,
        pods: list[QueuedPod],
        policies: Mapping[Hashable, VictimPolicy],
        planned: Disruptions,
        *,
        needs_victims: bool = True,
    ) -> None:
        """`policies` are by shape. `planned` is what earlier victims of the same attempt take from budgets."""
        self._runner, self._pods, self._policies, self._toll = runner, pods, policies, Toll(planned)
        self._needs_victims = needs_victims

    def nominate(self, region: Mask) -> Nomination | None:
        for proposal in self._for_one_pod(region) if len(self._pods) == 1 else self._for_a_gang(region):
            victims = self._within_maxima(proposal)
            if victims is not None and (
                places := would_fit(self._runner, self._pods, pods_of(victims), proposal.slots)
            ):
                is_minimal = len(self._pods) == 1 and victims == proposal.victims
                return Nomination(places, victims) if is_minimal else self._sparing(Nomination(places, victims))
        return None

    def candidates(self, region: Mask) -> list[Candidate] | None:
        """For a pod by itself: the best nodes, each with its victims. None if it needs no victim."""
        (queued,), (policy,) = self._pods, self._policies.values()
        with DryRun(self._runner, ignores_maxima=True) as dry_run:
            cycle, feasible = dry_run.runner.filter(queued)
            if not isinstance(feasible, Diagnosis) and (feasible & region & cycle.home).any():
                return None
            if not cycle.rejections:  # the pod itself was refused
                return []
            if queued.extender_result and queued.extender_result.victims is not None:
                return self._approved(dry_run.runner, cycle, region, queued.extender_result.victims)
            return VictimSearch(dry_run.runner, policy).candidates(queued, cycle, region, COMPARED, self._toll)

    def _approved(
        self, runner: CycleRunner, cycle: CycleState, region: Mask, victims: dict[str, set[str]]
    ) -> list[Candidate]:
        """Those that the extenders have agreed to."""
        (queued,), (policy,) = self._pods, self._policies.values()
        found = []
        for node, uids in sorted(victims.items()):
            slot = runner.cluster.nodes.slots.get(node)
            if slot is not None and region[slot]:
                search = NodeSearch(runner, policy, queued, cycle.demand, slot, needs_refilter=True)
                found.append(search.cheapest(self._toll, among=uids))
        return sorted(filter(None, found), key=lambda candidate: candidate.cost)

    def _for_one_pod(self, region: Mask) -> Iterator[_Proposal]:
        pod, candidates, (policy,) = self._pods[0].pod, self.candidates(region), self._policies.values()
        # With no need of any victim, room is worth holding only for devices that a claim has yet to give back.
        awaits_devices = pod.claims and not self._pods[0].extender_result
        if candidates is None and (
            awaits_devices or not self._needs_victims or first_excess(self._runner.cluster, self._pods)
        ):
            yield _Proposal(self._toll)
        for candidate in candidates or ():
            yield _Proposal(policy.toll(self._toll, candidate.victims), {pod.uid: candidate.slot}, candidate.victims)

    def _for_a_gang(self, region: Mask) -> list[_Proposal]:
        proposal = _Proposal(self._toll)
        with DryRun(self._runner, ignores_maxima=True) as dry_run:
            search = Search(dry_run.runner, self._pods)
            victim_searches = {shape: VictimSearch(dry_run.runner, policy) for shape, policy in self._policies.items()}
            for queued in self._pods:
                victims = self._make_room(dry_run, search, victim_searches[queued.shape], queued, region, proposal.toll)
                if victims is None:
                    return []
                proposal.slots[queued.pod.uid] = dry_run.runner.assumed[queued.pod.uid].allocation.slot
                proposal.victims = reduce(joined, victims, proposal.victims)
                proposal.toll = self._policies[queued.shape].toll(proposal.toll, victims)
        return [proposal]

    def _within_maxima(self, proposal: _Proposal) -> list[Victim] | None:
        """Its victims, and those that it takes for the pods to stay within their queues' maxima."""
        cluster, victims, toll = self._runner.cluster, proposal.victims, proposal.toll
        if not first_excess(cluster, self._pods):
            return victims
        policies = {(each.decision.queue, each.decision.partition): self._policies[each.shape] for each in self._pods}
        with DryRun(self._runner) as dry_run:
            dry_run.remove(pods_of(victims))
            while over := first_excess(cluster, self._pods):
                excess, queue, partition = over
                if excess.alone or not (
                    found := QuotaSearch(dry_run, policies[queue, partition], excess, partition).run(toll)
                ):
                    return None
                victims, toll = reduce(joined, found[0], victims), found[1]
        return victims

    def _make_room(
        self,
        dry_run: DryRun,
        search: Search,
        victim_search: VictimSearch,
        queued: QueuedPod,
        region: Mask,
        toll: Toll,
    ) -> list[Victim] | None:
        """Assumes the pod on a free node or else on the cheapest, and returns the victims that it has removed."""
        runner = dry_run.runner
        cycle, feasible = runner.filter(queued)
        if not cycle.rejections:  # the pod itself was refused
            return None
        if not isinstance(feasible, Diagnosis):
            untried = feasible & region & cycle.home
            for _ in range(min(FREE_NODES_TRIED, int(untried.sum()))):
                slot = runner.select(queued, cycle, untried)
                if search.put(queued, slot, cycle):
                    return []
                untried[slot] = False
                cycle, _ = runner.filter(queued)
        for candidate in victim_search.candidates(queued, cycle, region, COMPARED_IN_A_GANG, toll):
            with dry_run.trial() as trial:
                dry_run.remove(pods_of(candidate.victims))
                cycle, feasible = runner.filter(queued)
                fits = not isinstance(feasible, Diagnosis) and feasible[candidate.slot]
                if fits and search.put(queued, candidate.slot, cycle):
                    trial.commit()
                    return candidate.victims
        return None

    def _sparing(self, nomination: Nomination) -> Nomination:
        """A later pod's victims may have freed the room that an earlier one's were chosen for."""
        if len(nomination.victims) < 2:
            return nomination
        may_be_spared = self._leaves_enough_room(nomination.victims)
        dearest_first = sorted(filter(may_be_spared, nomination.victims), key=lambda each: (each.cost, len(each.pods)))
        for victim in dearest_first[::-1][: max(SPARING_PLACEMENTS // len(self._pods), 4)]:
            others = [each for each in nomination.victims if each is not victim]
            slots = {each.queued.pod.uid: each.allocation.slot for each in nomination.places}
            if places := would_fit(self._runner, self._pods, pods_of(others), slots):
                nomination = Nomination(places, others)
        return nomination

    def _leaves_enough_room(self, victims: list[Victim]) -> Callable[[Victim], bool]:
        """A quick test, by resources alone, that rules out most of the victims which cannot be spared."""
        resources = self._runner.cluster.resources
        with DryRun(self._runner, ignores_maxima=True) as dry_run:
            dry_run.remove(pods_of(victims))
            pod_sets = Search(dry_run.runner, self._pods).sets
            free = {resource: resources.free(resource).copy() for each in pod_sets for resource in each.demand}
        slack = {each: int(each.room.sum()) - len(each.pods) for each in pod_sets}

        def test(victim: Victim) -> bool:
            staying: dict[int, Counter[str]] = defaultdict(Counter)
            for each in victim.pods:
                staying[each.slot].update(dict(each.pod.requests.amounts))
            for pod_set in pod_sets:
                lost = 0
                for slot, requests in staying.items():
                    room = pod_set.room.item(slot)
                    left = ((free[name].item(slot) - requests[name]) // size for name, size in pod_set.demand.items())
                    lost += room - max(min([room, *left]), 0)
                if lost > slack[pod_set]:
                    return False
            return True

        return test
