"""Looks for a nomination in each region that a job could go to, minding other jobs' reservations."""

from collections.abc import Hashable, Mapping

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
    that, goes as if there were no reservation. It must then have a victim, or it would only take the idle room.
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

        def beside() -> Nomination | None:
            return self._in_regions(overlooks, avoiding=reserved)

        def through() -> Nomination | None:
            with holds.overlooking(reserved):
                found = self._in_regions(overlooks, avoiding=[])
            return found if found and any(victim.is_evicted for victim in found.victims) else None

        if not reserved:
            return beside()
        # A reservation counts against a maximum wherever it is.
        return (through() or beside()) if over_maximum(self._runner.cluster, pods) else (beside() or through())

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

    def _in_regions(self, overlooks: Overlooks | None, avoiding: list[HeldRoom]) -> Nomination | None:
        pods = self._shortfall.pods
        policies = eviction_policies(self._runner, self._context, pods, self._rights, overlooks)
        nominator, allowed = (
            Nominator(self._runner, pods, policies, self._planned),
            self._runner.cluster.nodes.present.copy(),
        )
        allowed[[each.slot for each in avoiding]] = False
        found = next(filter(None, (nominator.nominate(region & allowed) for region in self._shortfall.regions())), None)
        for policy in policies.values():
            self.met |= policy.met
        return found
