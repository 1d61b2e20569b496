"""Keeps a blocked job from starving: it holds room, on nodes and under its queue's maximum, as that frees up."""

from collections.abc import Callable, Hashable, Mapping

from heddle.cluster.allocation import Allocation
from heddle.framework.reasons import QUEUE_IS_FULL
from heddle.queues.shares import exceeds
from heddle.scheduler.budgets import Disruptions
from heddle.scheduler.context import Context
from heddle.scheduler.cycle import CycleRunner
from heddle.scheduler.dryrun import would_fit
from heddle.scheduler.holds import HeldRoom, HoldKind, Rank, Reservation
from heddle.scheduler.preemption.nomination import Nomination, Nominator
from heddle.scheduler.preemption.policy import Cost, Tier, Victim, WaitingPolicy, is_overdue, pods_of
from heddle.scheduler.preemption.rights import Rights, are_within_guarantee
from heddle.scheduler.preemption.search import eviction_policies
from heddle.scheduler.queue.pods import QueuedPod
from heddle.scheduler.result import Shortfall

REPLAN_EVERY = 15.0
_REST_PER_POD = 0.03  # so that planning for a huge gang takes a bounded share of the time
_MUCH_OLDER = 4  # times


class Reserver:
    """For one attempt. A reservation is a nomination in which pods are waited for, and nobody is evicted.

    Each queue has one turn to reserve in a partition, and gains another whenever its last has stood for long.
    """

    def __init__(self, runner: CycleRunner, context: Context) -> None:
        self._runner, self._cluster, self._context, self._holds = runner, runner.cluster, context, context.holds
        self._patience = runner.cluster.config.gangs.hold_seconds
        self._has_senior_peer = False  # the job in hand has one of its queue's further turns
        self.displaced: list[HeldRoom] = []

    def reserve(self, shortfall: Shortfall, rights: dict[Hashable, Rights], released: Mapping[str, HeldRoom]) -> bool:
        """Returns whether the pods hold room now."""
        pods, now = shortfall.pods, self._runner.now
        parts = [part for each in pods if (part := released.get(each.pod.uid)) and isinstance(part.hold, Reservation)]
        earlier = parts[0].hold if parts else None
        assert earlier is None or isinstance(earlier, Reservation)
        backoff, is_whole = pods[0].backoff, len(parts) == len(pods)
        if is_whole and (now < backoff.reserve_after or self._waits_for_an_app_to_end(pods[0])):
            for part in parts:
                self._cluster.add(part)
            return True
        if not self._patience or backoff.refusal:
            return False
        displaced: list[Reservation] | None = []
        if not earlier and (
            now < backoff.reserve_after or (displaced := self._turn(pods)) is None or not self._has_cause(pods, rights)
        ):
            return False
        backoff.reserve_after = now + max(REPLAN_EVERY, _REST_PER_POD * len(pods))
        backoff.moved_at = backoff.moved_at if earlier else now
        displaced_parts = self._holds.parts(*displaced or ())
        since = earlier.since if earlier else now
        with self._holds.overlooking(displaced_parts):
            self._has_senior_peer = any(each.since <= since for each in self._peers(pods[0]))
            plan = self._best_plan(shortfall, rights, self._as_before(pods, earlier, parts) if is_whole else None)
        if not plan:
            return False
        for part in displaced_parts:
            self._cluster.remove(part)
        self.displaced += displaced_parts
        self._holds.take(self._reservation(pods, rights, plan, since), plan.places)
        return True

    def _peers(self, queued: QueuedPod) -> list[Reservation]:
        in_partition = self._holds.reservations_in(queued.settings.partition)
        return [each for each in in_partition if each.owner.decision.queue == queued.decision.queue]

    def _turn(self, pods: list[QueuedPod]) -> list[Reservation] | None:
        """None if it is not their turn. Otherwise the reservation that they take it from, if any."""
        peers = self._peers(pods[0])
        if not peers or self._runner.now >= max(each.since for each in peers) + len(peers) * self._patience:
            return []
        last = max(peers, key=lambda each: each.rank.in_queue)
        return [last] if Rank.of(HoldKind.RESERVATION, pods).in_queue < last.rank.in_queue else None

    def _has_cause(self, pods: list[QueuedPod], rights: dict[Hashable, Rights]) -> bool:
        partitions = {each.partition: None for each in rights.values()}
        if any(each.shows_reservation for each in pods) or (pods[0].decision.gang and self._is_next(pods[0])):
            return True
        return any(self._context.starts.have_overtaken(pods, partition) for partition in partitions)

    def _is_next(self, member: QueuedPod) -> bool:
        """A gang is nearly sure to be overtaken, and so need not wait for that if nobody is before it."""
        usage, backlog = self._cluster.usage, self._context.queue.backlog
        partition, queue = member.settings.partition, member.decision.queue
        if self._holds.reservations_in(partition) or (usage.tree.is_fair(queue) and backlog.ahead_of(member)):
            return False
        ratio = usage.share_ratio(queue, partition)
        return all(usage.share_ratio(other, partition) >= ratio for other in backlog.queues(partition))

    def _waits_for_an_app_to_end(self, queued: QueuedPod) -> bool:
        """No dry run gets past `maxRunningApps`, and the next place under it is this job's."""
        cycle = self._runner.begin(queued)
        reason = queued.profile.run_pre_filter(cycle)
        if not (reason and reason.condition == QUEUE_IS_FULL):
            return False
        table, tree = self._cluster.table, self._cluster.usage.tree
        limited = {each for each in tree.path(queued.decision.queue) if each.queue.max_running_apps is not None}
        related = table.in_queues(lambda queue: limited.issubset(tree.path(queue)))
        return any(not each.held for each in table.select(related & ~table.endless))

    def _as_before(
        self, pods: list[QueuedPod], earlier: Reservation | None, parts: list[HeldRoom]
    ) -> Nomination | None:
        """The earlier plan, if it still holds. The right to evict an endless pod must be asked for anew."""
        assert earlier is not None
        awaited = [each for uid in earlier.awaited if (each := self._cluster.allocations.get(uid)) and not each.held]
        if any((each.pod.endless and not each.pod.deleting) or is_overdue(self._runner, each) for each in awaited):
            return None
        slots = {part.pod.uid: part.slot for part in parts}
        with self._holds.overlooking(self._others(pods)):
            places = would_fit(self._runner, pods, awaited, slots)
        if not places or any(each.allocation.slot != slots[each.queued.pod.uid] for each in places):
            return None
        return Nomination(places, [Victim([each], Cost(tier=Tier.AWAITED)) for each in awaited])

    def _best_plan(
        self, shortfall: Shortfall, rights: dict[Hashable, Rights], kept: Nomination | None
    ) -> Nomination | None:
        """A plan gives way only to one with far fewer pods to wait for: each move gives up the room gathered so far."""
        backoff = shortfall.pods[0].backoff
        if kept and (moved := self._away_from_old_pods(shortfall, rights, kept)):
            return moved
        fresh = self._plan(shortfall, rights, lambda each: each.pod.uid in backoff.shunned)
        if kept:
            return fresh if fresh and 2 * len(fresh.victims) < len(kept.victims) else kept
        return fresh or (self._plan(shortfall, rights, lambda _: False) if backoff.shunned else None)

    def _away_from_old_pods(
        self, shortfall: Shortfall, rights: dict[Hashable, Rights], kept: Nomination
    ) -> Nomination | None:
        """A pod that has run far longer than others, such as a notebook, is likely to go on. Patience doubles."""
        backoff, now, awaited = shortfall.pods[0].backoff, self._runner.now, pods_of(kept.victims)
        if not awaited or now < backoff.moved_at + self._patience * 2 ** min(backoff.moves, 16):
            return None
        young_since = now - max(now - (each.pod.bound_at or now) for each in awaited) / _MUCH_OLDER
        plan = self._plan(shortfall, rights, lambda each: 0 < each.pod.bound_at < young_since)
        if plan:
            backoff.shunned |= {each.pod.uid for each in awaited if 0 < each.pod.bound_at < young_since}
            backoff.moves, backoff.moved_at = backoff.moves + 1, now
        return plan

    def _plan(
        self, shortfall: Shortfall, rights: dict[Hashable, Rights], shuns: Callable[[Allocation], bool]
    ) -> Nomination | None:
        """Beside the other reservations or, in a queue's first turn, on top of them: their jobs will end too."""
        others = self._others(shortfall.pods)
        beneath = [] if self._has_senior_peer else [part for part in others if not part.pod.endless]
        for overlooked in ([], beneath) if beneath else ([],):
            with self._holds.overlooking(overlooked):
                evicting = eviction_policies(self._runner, self._context, shortfall.pods, rights)
                policies = {shape: WaitingPolicy(self._runner, each, shuns) for shape, each in evicting.items()}
                pods = shortfall.pods
                nominator = Nominator(self._runner, pods, policies, Disruptions(), needs_victims=not overlooked)
                if plan := next(filter(None, map(nominator.nominate, shortfall.regions())), None):
                    return plan
        return None

    def _others(self, pods: list[QueuedPod]) -> list[HeldRoom]:
        return self._holds.parts(*self._holds.reservations_in(*(each.settings.partition for each in pods)))

    def _reservation(
        self, pods: list[QueuedPod], rights: dict[Hashable, Rights], plan: Nomination, since: float
    ) -> Reservation:
        awaited, now = pods_of(plan.victims), self._runner.now
        own = rights[pods[0].shape]
        share = self._cluster.usage.shares(own.partition).get(own.queue)
        guarantee = share.guarantee if share else {}
        return Reservation(
            pods[0],
            Rank.of(HoldKind.RESERVATION, pods, guaranteed=are_within_guarantee(rights) and not self._has_senior_peer),
            since=since,
            awaited=tuple(each.pod.uid for each in awaited),
            ready_by=max((each.pod.deleting or each.pod.ends_by(now) for each in awaited), default=0),
            exceeds_guarantee=any(exceeds(own.demand[each], guarantee.get(each, 0)) for each in own.telling),
        )
