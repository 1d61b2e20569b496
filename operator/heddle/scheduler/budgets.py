"""What PodDisruptionBudgets allow. The API server has the last word; this keeps Heddle from asking in vain."""

from collections import Counter
from collections.abc import Iterable

from heddle.cluster.stores import Store, may_select
from heddle.match.selectors import label_selector
from heddle.model.pod import Pod
from heddle.model.workloads import DisruptionBudget

Disruptions = Counter[str]  # by budget


class Budgets:
    """A budget allows what its status says, less the evictions asked for that the status may not show yet."""

    def __init__(self, budgets: Store[DisruptionBudget]) -> None:
        self._budgets = budgets
        self._spent = Disruptions()
        self._spent_on: dict[str, Disruptions] = {}  # by uid

    def cost(self, pods: Iterable[Pod]) -> Disruptions:
        return Counter(budget.key for pod in pods for budget in self._covering(pod)) if self._budgets else Counter()

    def objection(self, pods: list[Pod], planned: Disruptions) -> str | None:
        """Why these pods cannot all be evicted, on top of evictions that are only planned."""
        if not self._budgets:
            return None
        for pod in pods:
            if len(self._covering(pod)) > 1:
                return f"more than one PodDisruptionBudget covers {pod}"
        for key, count in self.cost(pods).items():
            if count + planned[key] + self._spent[key] > self._budgets[key].allowed:
                return f"PodDisruptionBudget {key} does not allow it"
        return None

    def spend(self, pod: Pod) -> None:
        if cost := self.cost([pod]):
            self._spent_on[pod.uid] = cost
            self._spent += cost

    def refund(self, uid: str) -> None:
        """The eviction was refused, or the budget's own status now counts it."""
        if cost := self._spent_on.pop(uid, None):
            self._spent -= cost

    def _covering(self, pod: Pod) -> list[DisruptionBudget]:
        budgets = may_select(self._budgets, pod)
        return [budget for budget in budgets if label_selector(budget.spec.selector).matches(pod.labels)]
