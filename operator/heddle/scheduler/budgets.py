"""What PodDisruptionBudgets allow. The API server has the last word; this keeps Heddle from asking in vain."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from heddle.cluster.stores import Store, may_select
from heddle.match.selectors import label_selector
from heddle.model.pod import Health, Pod
from heddle.model.problem import listing
from heddle.model.workloads import DisruptionBudget

Disruptions = Counter[str]  # by budget


class Obstacle(NamedTuple):
    """What keeps a pod from being evicted."""

    text: str
    budget: str = ""  # the PodDisruptionBudget, if it is one
    until: float = math.inf

    def __str__(self) -> str:
        return self.text


class Budgets:
    """A budget allows what its status says, less the evictions asked for that the status may not show yet."""

    def __init__(self, budgets: Store[DisruptionBudget]) -> None:
        self._budgets = budgets
        self._spent = Disruptions()
        self._spent_on: dict[str, Disruptions] = {}  # by uid

    def cost(self, pods: Iterable[Pod]) -> Disruptions:
        if not self._budgets:
            return Counter()
        return Counter(budget.key for pod in pods for budget in self.covering(pod) if budget.counts(pod))

    def objection(self, pods: list[Pod], planned: Disruptions) -> Obstacle | None:
        """Why these pods cannot all be evicted, on top of evictions that are only planned."""
        if not self._budgets:
            return None
        for pod in pods:
            if pod.health is not Health.PENDING and len(budgets := self.covering(pod)) > 1:
                keys = sorted(budget.key for budget in budgets)
                return Obstacle(f"more than one PodDisruptionBudget covers {pod} ({listing(keys)})", keys[0])
        for key, count in self.cost(pods).items():
            if count + planned[key] + self._spent[key] > self._budgets[key].allowed:
                return Obstacle(f"PodDisruptionBudget {key} does not allow it", key)
        return None

    def spend(self, pod: Pod) -> None:
        if cost := self.cost([pod]):
            self._spent_on[pod.uid] = cost
            self._spent += cost

    def refund(self, uid: str) -> None:
        """The eviction was refused, or the budget's own status now counts it."""
        if cost := self._spent_on.pop(uid, None):
            self._spent -= cost

    def covering(self, pod: Pod) -> list[DisruptionBudget]:
        budgets = may_select(self._budgets, pod)
        return [budget for budget in budgets if label_selector(budget.spec.selector).matches(pod.labels)]
