"""Holds a PodGroup's first pods back until there is room for the pods that they are yet to create."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from heddle.cluster.arrays import exact_sum
from heddle.framework import reasons
from heddle.framework.reasons import QUEUE_IS_FULL, Change, Reason
from heddle.model import names, quantity
from heddle.scheduler.context import Context
from heddle.scheduler.cycle import CycleRunner
from heddle.scheduler.gang import limits
from heddle.scheduler.gang.gang import Gang, Phase
from heddle.scheduler.preemption.rights import Rights
from heddle.scheduler.queue.pods import QueuedPod

PROMISE_SECONDS = (
    300.0  # for which a started job's minResources are kept from other such jobs, while it has no more pods
)


class MinResources:
    """Only a resource that the existing pods do not cover is checked: for those, placing the pods is the check."""

    def __init__(self, runner: CycleRunner, context: Context, pods: list[QueuedPod]) -> None:
        self._runner, self._cluster, self._context, self._pods = runner, runner.cluster, context, pods
        self._first, self._queue = pods[0], pods[0].decision.queue

    def objection(self) -> Reason | None:
        gang = Gang(self._cluster, self._pods, dry_run=self._runner.dry_run)
        if gang.members or gang.phase not in (Phase.READY, Phase.DRIVER_FIRST):
            return None
        needed = {
            resource: amount
            for resource, amount in gang.quorum.resources.items()
            if amount > sum(each.pod.requests.get(resource) for each in self._pods)
            and not resource.startswith(names.DEVICES)  # those may be on the network
        }
        partitions = self._partitions(needed)
        promised = Counter[str]()
        for outstanding in self._promises(partitions) if needed else ():
            promised += outstanding
        reason = self._shortage(needed, partitions, promised)
        if reason and self._may_make_room(needed, partitions, has_rivals=bool(promised)):
            return None
        return reason and reason._replace(wakes=(*reason.wakes, Change.SURPLUS))

    def _partitions(self, needed: dict[str, int]) -> list[str]:
        """Those of its pods. For a resource that these lack, as a driver's may, any that its queue can use."""
        usage = self._cluster.usage
        own = list(
            dict.fromkeys(name for each in self._pods for name in (each.settings.partition, *each.settings.lenders))
        )
        lacking = [resource for resource in needed if not any(usage.capacity[name][resource] for name in own)]
        offering = [name for name, capacity in usage.capacity.items() if any(map(capacity.get, lacking))]
        return own + [name for name in offering if not self._queue or self._queue in usage.shares(name)]

    def _promises(self, partitions: list[str]) -> Iterator[Counter[str]]:
        """What each job that has been let in is yet to take."""
        cluster, now = self._cluster, self._runner.now
        for group in (group for store in cluster.stores.pod_groups.values() for group in store.values()):
            key = group.metadata.namespace, group.metadata.name
            if not (members := cluster.gangs.members(key) if group.spec.min_resources else []):
                continue
            is_recent = all((each.pod.bound_at or now) > now - PROMISE_SECONDS for each in members)
            is_near = any(each.decision.partition in partitions for each in members)
            if is_near and (is_recent or self._context.queue.has_group(("gang", *key))):
                taken = {name: sum(each.pod.requests.get(name) for each in members) for name in group.resources}
                yield Counter(group.resources) - Counter(taken)

    def _shortage(self, needed: dict[str, int], partitions: list[str], promised: Counter[str]) -> Reason | None:
        cluster = self._cluster
        reach = cluster.nodes.healthy & cluster.nodes.members(*partitions)
        for resource, amount in needed.items():
            offering = [name for name in partitions if cluster.usage.capacity[name][resource]]
            overs = [limits.over(cluster, self._first, self._queue, name, {resource: amount}) for name in offering]
            if overs and all(overs):
                return overs[0]
            free = exact_sum(cluster.resources.free(resource)[reach].clip(min=0)) - promised[resource]
            if free < amount:
                shown = (quantity.show(resource, max(each, 0)) for each in (amount, free))
                return reasons.NO_ROOM_FOR_GROUP.of(self._first.decision.gang, resource, *shown)
        return None

    def _may_make_room(self, needed: dict[str, int], partitions: list[str], *, has_rivals: bool) -> bool:
        """Only pods that exist can evict or reserve. So it starts if they then could, one such job at a time."""
        cluster = self._cluster
        for name in partitions:
            over = limits.over(cluster, self._first, self._queue, name, needed)
            is_too_small = any(amount > cluster.usage.capacity[name][resource] for resource, amount in needed.items())
            if is_too_small or (over and over.condition != QUEUE_IS_FULL):
                continue
            there = QueuedPod(
                self._first.pod,
                replace(self._first.settings, partition=name),
                self._first.profile,
                self._first.decision,
            )
            rights = Rights(cluster, there, Counter(needed), self._runner.now)
            if rights.guaranteed and rights.others_are_above():
                return True
            if not has_rivals and (rights.preempts or self._context.starts.have_overtaken(self._pods, name)):
                return True
        return False
