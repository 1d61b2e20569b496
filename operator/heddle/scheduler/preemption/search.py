"""Looks for a nomination in each region that a job could go to, minding other jobs' reservations."""

from collections.abc import Hashable, Mapping, Sequence

from heddle.scheduler.budgets import Disruptions, Obstacle
from heddle.scheduler.context import Context
from heddle.scheduler.cycle import CycleRunner
from heddle.scheduler.gang.limits import over_maximum
from heddle.scheduler.holds import HeldRoom, HoldKind, Rank
from heddle.scheduler.preemption.nomination import Nomination, Nominator
from heddle.scheduler.preemption.policy import EvictionPolicy, Overlooks, Victim
from heddle.scheduler.preemption.rights import Rights, are_within_guarantee
from heddle.scheduler.queue.pods import QueuedPod
from heddle.scheduler.result import Shortfall


def nomination_rank(pods: list[QueuedPod], rights: Mapping[Hashable, Rights]) -> Rank:
    guaranteed = are_within_guarantee(rights) and any(each.reclaims for each in rights.values())
    return Rank.of(HoldKind.NOMINATION, pods, guaranteed=guaranteed)


def eviction_policies(
    runner: CycleRunner,
    context: Context,
    pods: list[QueuedPod],
    rights: Mapping[Hashable, Rights],
    overlooks: Overlooks | None = None,
) -> dict[Hashable, EvictionPolicy]:
    rank = nomination_rank(pods, rights)
    return {
        shape: EvictionPolicy(runner, context.evictions, pods[0], each, rank, overlooks)
        for shape, each in rights.items()
    }


class EvictionSearch:
    """It changes nothing.

    A reservation evicts nobody, so no victim is ever taken to fill one. The search keeps off reserved nodes or, failing
    that, goes as if there were no reservation. It must then have a victim, or it would only take the idle room; which
    is left as the last resort of a job whose guarantee other queues are using.
    """

    def __init__(
        self,
        runner: CycleRunner,
        context: Context,
        shortfall: Shortfall,
        rights: Mapping[Hashable, Rights],
        planned: Disruptions,
    ) -> None:
        self._runner, self._context, self._shortfall = runner, context, shortfall
        self._rights, self._planned = rights, planned
        self.met: dict[Obstacle, None] = {}  # those that have kept a victim from being taken

    def run(self, overlooks: Overlooks | None = None) -> Nomination | None:
        holds, pods = self._context.holds, self._shortfall.pods
        reserved = holds.parts(*holds.reservations_in(*(each.partition for each in self._rights.values())))

        if not reserved:
            return self._in_regions(overlooks)
        # A reservation counts against a maximum wherever it is, so then keeping off its nodes does not help.
        is_at_maximum = over_maximum(self._runner.cluster, pods)
        if not is_at_maximum and (beside := self._in_regions(overlooks, avoiding=reserved)):
            return beside
        is_owed = any(each.guaranteed and each.others_are_above() for each in self._rights.values())
        if is_at_maximum:  # a peer's reservation has no other way to get under it
            reserved = [each for each in reserved if each.decision.queue != pods[0].decision.queue]
        with holds.overlooking(reserved):
            through = self._in_regions(overlooks, needs_victims=not is_owed)
        if through and any(victim.is_evicted for victim in through.victims):
            return through
        beside = self._in_regions(overlooks, avoiding=reserved) if is_at_maximum and reserved else None
        return beside or (through if is_owed else None)

    def obstacles(self, nomination: Nomination) -> list[tuple[Victim, Obstacle]]:
        """All that stands between a nomination's victims and their eviction."""
        policies = eviction_policies(self._runner, self._context, self._shortfall.pods, self._rights)
        policy = policies[self._shortfall.pods[0].shape]
        found, planned = [], self._planned.copy()
        # Those that no search may take past their budget come first, while it lasts.
        for victim in sorted((each for each in nomination.victims if each.is_evicted), key=lambda each: -each.tier):
            found += [(victim, obstacle) for obstacle in policy.obstacles(victim, planned)]
            planned += self._context.evictions.cost(victim.pods)
        return found

    def _in_regions(
        self, overlooks: Overlooks | None, avoiding: Sequence[HeldRoom] = (), *, needs_victims: bool = True
    ) -> Nomination | None:
        runner, pods = self._runner, self._shortfall.pods
        policies = eviction_policies(runner, self._context, pods, self._rights, overlooks)
        if (
            needs_victims
            and not any(each.pod.claims for each in pods)
            and not any(each.has_victims for each in policies.values())
        ):
            return None
        nominator = Nominator(runner, pods, policies, self._planned, needs_victims=needs_victims)
        allowed = runner.cluster.nodes.present.copy()
        allowed[[each.slot for each in avoiding]] = False
        found = next(filter(None, (nominator.nominate(region & allowed) for region in self._shortfall.regions())), None)
        for policy in policies.values():
            self.met |= policy.met
        return found
