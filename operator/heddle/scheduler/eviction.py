"""The one way in which pods are evicted, NoExecute apart: which go together, whether all of them may, and the intent.

The Eviction API takes one pod at a time, so a crash or a refusal could leave a gang split. The intent to evict a gang
is therefore first recorded on each member, as a condition, and whoever leads next finishes the job.

                request                        all members are terminating
    (none) ----------------> under way ------------------------------------> (none)
       |                      |      ^
       | a member shows   refused    | after a back-off, if budgets allow
       | the record           v      |
       +------------------> unfinished --------------------> withdrawn: the records are erased
                                  the gang is whole, and a budget or the API server says no
"""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from heddle.cluster.allocation import Allocation, State
from heddle.cluster.gangs import GangKey, gang_key
from heddle.cluster.state import Cluster
from heddle.model import names
from heddle.model.pod import Pod
from heddle.scheduler.budgets import Budgets, Disruptions, Obstacle

COOL_OFF = 10.0  # after a refusal, other victims get their turn
FIRST_RETRY, LONGEST_RETRY = 1.0, 30.0
_BINDING_SECONDS = 2.5
_LONGEST_LAG = 60.0  # of a watch; by then one that is silent has been replaced
BUDGET_OVERRIDDEN = "BudgetOverridden"  # the one reason for which a pod is deleted past the Eviction API


class Eviction(NamedTuple):
    """Of pods that go together. The first is the one that is in the way."""

    pods: tuple[Pod, ...]
    reason: str
    message: str
    gang: GangKey | None  # None if there is no intent to record


class Withdrawal(NamedTuple):
    """The record on these pods is to be erased."""

    pods: tuple[Pod, ...]


class Retracking(NamedTuple):
    """This pod stays after all, so its Job must count it again."""

    pod: Pod


@dataclass(slots=True)
class _Intent:
    reason: str
    message: str
    size: int  # with this many members the gang is whole
    left: set[str]  # the uids of the pods that are neither terminating nor, once it is withdrawn, free of the record
    retry_at: float = 0.0  # infinite while it is under way or withdrawn
    retries: int = 0
    denied: bool = False  # the API server has said no, and has not merely failed to answer
    withdrawn: bool = False
    doubtful_until: float = 0.0  # an eviction that got no answer may have landed, and not have been seen yet


class Evictions:
    """A pod counts as terminating from the moment that its eviction is decided, until that is refused.

    Deciding has two steps. `decide` changes only allocations, so that a transaction can undo it, and `request` makes
    it final.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.budgets = Budgets(cluster.stores.disruption_budgets)
        self.outbox = deque[Eviction | Withdrawal | Retracking]()
        self._requested: set[str] = set()  # by uid, until the pod is seen to be terminating
        self._refusals: dict[str, tuple[float, str]] = {}  # by uid: until when, and why
        self._intents: dict[GangKey, _Intent] = {}
        self._gang_of: dict[str, GangKey] = {}  # by uid, for the pods that an intent has left

    @property
    def due(self) -> float:
        return min([intent.retry_at for intent in self._intents.values()]) if self._intents else math.inf

    def is_going(self, pod: Pod) -> bool:
        return pod.deleting > 0 or pod.uid in self._requested

    def group(self, allocation: Allocation) -> list[Allocation]:
        """The pod, and after it those that must go if it does."""
        return [allocation] if self._cluster.gangs.surplus(allocation) else self.whole_gang(allocation)

    def whole_gang(self, allocation: Allocation) -> list[Allocation]:
        is_member = allocation.decision.gang and allocation.state in (State.ASSUMED, State.BOUND)
        if not is_member or self._cluster.gangs.minimum(gang_key(allocation)) < 2:
            return [allocation]
        members = self._cluster.gangs.members(gang_key(allocation))
        return [allocation, *(each for each in members if each is not allocation and not each.non_evictable)]

    def cost(self, allocations: Iterable[Allocation]) -> Disruptions:
        return self.budgets.cost(each.pod for each in allocations if each.state is State.BOUND)

    def obstacle(self, allocations: list[Allocation], now: float, planned: Disruptions | None) -> Obstacle | None:
        """Why these pods cannot all be evicted now, on top of the `cost` of evictions that are not requested yet.

        Without `planned`, budgets are left out.
        """
        for each in allocations:
            if each.state is State.ASSUMED:
                return Obstacle(f"{each.pod} is still being bound", until=now + _BINDING_SECONDS)
            until, why = self._refusals.get(each.pod.uid, (0.0, ""))
            if until > now:
                return Obstacle(f"an eviction was refused: {why}", until=until)
        if planned is None:
            return None
        return self.budgets.objection([each.pod for each in allocations if each.state is State.BOUND], planned)

    def decide(self, group: list[Allocation], reason: str, message: str) -> Eviction:
        """The group must have no `obstacle`."""
        for each in group:
            self._cluster.set_state(each, State.TERMINATING)
        gang = gang_key(group[0]) if len(group) > 1 else None
        return Eviction(tuple(each.pod for each in group), reason, message, gang)

    def request(self, eviction: Eviction) -> None:
        for pod in eviction.pods:
            self._requested.add(pod.uid)
            self.budgets.spend(pod)
        if key := eviction.gang:
            earlier = self._intents.get(key)
            if earlier is None or earlier.withdrawn:
                self._close(key)
                self._intents[key] = _Intent(eviction.reason, eviction.message, len(eviction.pods), set())
            self._intents[key].retry_at = math.inf
            self._cluster.gangs.being_evicted.add(key)
            # Should the eviction of a surplus member still be refused, it must not be left running alone.
            surplus = [each.pod for each in self._cluster.gangs.terminating(key) if each.pod.uid in self._requested]
            for pod in (*eviction.pods, *surplus):
                self._add_to_intent(key, pod.uid)
        self.outbox.append(eviction)

    def evict(self, group: list[Allocation], reason: str, message: str) -> None:
        self.request(self.decide(group, reason, message))

    def refused(self, eviction: Eviction, staying: list[Pod], why: str, now: float, *, denied: bool) -> None:
        for pod in staying:
            if pod.uid in self._requested:
                self._requested.remove(pod.uid)
                self.budgets.refund(pod.uid)
                self._refusals[pod.uid] = (now + COOL_OFF, why)
                self._cluster.set_state(self._cluster.allocations[pod.uid], State.BOUND)
                self._retrack(self._cluster.allocations[pod.uid].pod)
        key = eviction.gang or self._gang_of.get(staying[0].uid)
        if key and (intent := self._intents.get(key)):
            intent.denied = denied
            if not denied:
                intent.doubtful_until = now + _LONGEST_LAG
            self._retry_later(key, now, stuck=denied)

    def observe(self, allocation: Allocation) -> None:
        """A bound pod has come or changed."""
        pod = allocation.pod
        self._retrack(pod)
        if pod.deleting:
            self.forget(pod.uid)
        elif pod.uid in self._gang_of:
            if self._intents[self._gang_of[pod.uid]].withdrawn and not pod.eviction_intent:
                self._remove_from_intent(pod.uid)
        elif (record := pod.eviction_intent) and allocation.decision.gang:
            key = gang_key(allocation)
            if key not in self._intents:
                self._intents[key] = _Intent(record.reason, record.message, allocation.decision.gang_size, set())
                self._cluster.gangs.being_evicted.add(key)
            self._add_to_intent(key, pod.uid)

    def forget(self, uid: str) -> None:
        """The pod is terminating, or gone."""
        self._refusals.pop(uid, None)
        self._requested.discard(uid)
        self.budgets.refund(uid)
        if uid in self._gang_of:
            self._remove_from_intent(uid)

    def step(self, now: float) -> bool:
        """Takes up the unfinished intents."""
        for key, intent in [pair for pair in self._intents.items() if pair[1].retry_at <= now]:
            members = [each for each in self._cluster.gangs.members(key) if not each.non_evictable]
            if not members:
                self._close(key)
                continue
            for each in members:
                self._refusals.pop(each.pod.uid, None)
            obstacle = self.obstacle(members, now, None if intent.reason == BUDGET_OVERRIDDEN else Disruptions())
            if (obstacle or intent.denied) and len(members) >= intent.size and now >= intent.doubtful_until:
                self._withdraw(key)
            elif obstacle:
                self._retry_later(key, now, stuck=True)
            else:
                self.request(self.decide(members, intent.reason, intent.message)._replace(gang=key))
        return True

    def _retrack(self, pod: Pod) -> None:
        if names.UNTRACKED in pod.annotations and not self.is_going(pod):
            self.outbox.append(Retracking(pod))

    def _retry_later(self, key: GangKey, now: float, *, stuck: bool) -> None:
        intent = self._intents[key]
        intent.retry_at = now + min(FIRST_RETRY * 2 ** min(intent.retries, 16), LONGEST_RETRY)
        intent.retries += 1
        if stuck:  # a budget may allow no more until replacements run, so they must be let in
            self._cluster.gangs.being_evicted.discard(key)

    def _withdraw(self, key: GangKey) -> None:
        intent = self._intents[key]
        intent.withdrawn, intent.retry_at = True, math.inf
        self._cluster.gangs.being_evicted.discard(key)
        pods = [self._cluster.allocations[uid].pod for uid in sorted(intent.left)]
        self.outbox.append(Withdrawal(tuple(pod for pod in pods if pod.eviction_intent)))
        for pod in pods:
            if not pod.eviction_intent:
                self._remove_from_intent(pod.uid)

    def _add_to_intent(self, key: GangKey, uid: str) -> None:
        intent = self._intents[key]
        intent.left.add(uid)
        intent.size = max(intent.size, len(intent.left))
        self._gang_of[uid] = key

    def _remove_from_intent(self, uid: str) -> None:
        key = self._gang_of.pop(uid)
        self._intents[key].left.remove(uid)
        if not self._intents[key].left:
            self._close(key)

    def _close(self, key: GangKey) -> None:
        if intent := self._intents.pop(key, None):
            for uid in intent.left:
                del self._gang_of[uid]
        self._cluster.gangs.being_evicted.discard(key)
