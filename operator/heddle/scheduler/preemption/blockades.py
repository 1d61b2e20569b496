"""Reclaims that wait for nothing but a PodDisruptionBudget."""

from typing import NamedTuple

from heddle.cluster.allocation import Allocation
from heddle.cluster.state import Cluster
from heddle.model.wire import seconds
from heddle.scheduler.budgets import Budgets
from heddle.workloads.owners import owner_of

_LINGERS = 120.0  # so that replicas which reclaim one after the other do not each wait for the override anew


class Blocker(NamedTuple):
    partition: str
    queue: str
    borrows: bool  # it is the queue's borrowers that are in the way, and not its pods above the guarantee


Blockade = dict[Blocker, str]  # with the budget


class Blockades:
    """Each is that of its job's last attempt, and goes when the job no longer waits."""

    def __init__(self, cluster: Cluster, budgets: Budgets) -> None:
        self._cluster, self._budgets = cluster, budgets
        self._by_pod: dict[str, Blockade] = {}  # by the uid of the pod that is blocked
        self._budgets_of: dict[Blocker, dict[str, str]] = {}  # then by that uid
        self._times: dict[Blocker, tuple[float, float]] = {}  # when it was first and last seen

    def __bool__(self) -> bool:
        return bool(self._by_pod)

    def since(self, blocker: Blocker, now: float) -> float:
        first, last = self._times.get(blocker, (now, now))
        return first if blocker in self._budgets_of or now < last + _LINGERS else now

    def put(self, uids: list[str], blockade: Blockade, now: float) -> bool:
        """For the pods of one attempt. Returns whether a queue has ceased to block."""
        for blocker in blockade:
            self._times[blocker] = (self.since(blocker, now), now)
        before = [blocker for uid in uids for blocker in self._by_pod.get(uid, ())]
        for uid in uids:
            self.drop(uid)
        for blocker, budget in blockade.items():
            self._budgets_of.setdefault(blocker, {})[uids[0]] = budget
            self._by_pod[uids[0]] = blockade
        return any(blocker not in self._budgets_of for blocker in before)

    def drop(self, uid: str) -> bool:
        """Returns whether the pod was blocked."""
        blockade = self._by_pod.pop(uid, {})
        for blocker in blockade:
            del self._budgets_of[blocker][uid]
            if not self._budgets_of[blocker]:
                del self._budgets_of[blocker]
        return bool(blockade)

    def barring(self, allocation: Allocation, partition: str) -> str | None:
        """The budget for which this pod may not start as a borrower, or above its queue's guarantee."""
        blocker = Blocker(partition, allocation.decision.queue, allocation.decision.borrowed)
        budgets = sorted(set(self._budgets_of.get(blocker, {}).values()))
        covering = {budget.key for budget in self._budgets.covering(allocation.pod)} if budgets else set()
        # A budget may allow no eviction until its replacements run.
        if not budgets or (covering.intersection(budgets) and self._is_replacement(allocation, blocker)):
            return None
        return budgets[0]

    def _is_replacement(self, allocation: Allocation, blocker: Blocker) -> bool:
        app = self._cluster.usage.apps.get((allocation.decision.queue, allocation.app))
        if app and app.since < allocation.pod.created:
            return True
        owner = owner_of(self._cluster.stores, allocation.pod)
        was_there = owner and seconds(owner.metadata.creation_timestamp) <= self._times[blocker][0]
        return bool(was_there and allocation.pod.endless)
