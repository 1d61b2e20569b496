"""The one way in which pods are evicted, NoExecute apart: through the Eviction API, within their disruption budgets."""

from collections import Counter, deque
from collections.abc import Iterable, Mapping

from heddle.cluster.stores import Store, may_select
from heddle.match.selectors import label_selector
from heddle.model.effects import Eviction
from heddle.model.pod import Pod
from heddle.model.workloads import DisruptionBudget

COOL_OFF = 10.0  # after a refusal, other victims get their turn


class Disruptions:
    def __init__(self, budgets: Store[DisruptionBudget]) -> None:
        self._budgets = budgets
        self.outbox = deque[Eviction]()
        self.pending: dict[str, Pod] = {}  # asked for, and not yet seen terminating
        self._spent = Counter[str]()  # by budget: what its status may not show yet
        self._charged: dict[str, Mapping[str, int]] = {}
        self._refused: dict[str, tuple[float, str]] = {}

    def going(self, pod: Pod) -> bool:
        return pod.deleting > 0 or pod.uid in self.pending

    def cost(self, pods: Iterable[Pod]) -> Counter[str]:
        """How many disruptions evicting these pods takes from each budget."""
        return Counter(budget.key for pod in pods if not self.going(pod) for budget in self._covering(pod))

    def obstacle(self, pods: list[Pod], now: float, planned: Counter[str] | None = None) -> str | None:
        """Why these pods cannot all be evicted now, on top of the `cost` of evictions that are only planned."""
        for pod in pods if self._budgets or self._refused else ():
            if pod.uid in self._refused and self._refused[pod.uid][0] > now:
                return self._refused[pod.uid][1]
            if len(self._covering(pod)) > 1 and not self.going(pod):
                return f"more than one PodDisruptionBudget covers {pod}"
        for key, count in self.cost(pods).items() if self._budgets else ():
            if count > self._budgets[key].allowed - self._spent[key] - (planned[key] if planned else 0):
                return f"PodDisruptionBudget {key} does not allow it"
        return None

    def evict(self, pods: Iterable[Pod], reason: str, message: str) -> None:
        """They go in this order, but drivers last."""
        fresh = sorted(pods, key=lambda pod: pod.driver)
        for pod in fresh:
            cost = self._charged[pod.uid] = self.cost([pod])
            self._spent.update(cost)
            self.pending[pod.uid] = pod
        if fresh:
            self.outbox.append(Eviction(tuple(fresh), reason, message))

    def settled(self, uid: str) -> None:
        """The pod is terminating, or gone."""
        self._refused.pop(uid, None)
        if self.pending.pop(uid, None):
            self._spent.subtract(self._charged.pop(uid))

    def spend(self, pod: Pod) -> None:
        """For a simulation, in which no budget's status will ever show this eviction."""
        self._charged[pod.uid] = {}

    def refused(self, pod: Pod, why: str, now: float) -> None:
        self.settled(pod.uid)
        self._refused[pod.uid] = (now + COOL_OFF, f"an eviction was refused: {why}")

    def _covering(self, pod: Pod) -> list[DisruptionBudget]:
        budgets = may_select(self._budgets, pod)
        return [budget for budget in budgets if label_selector(budget.spec.selector).matches(pod.labels)]
