"""Allocations as columns, so that possible victims can be weighed on all nodes at once."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heddle.cluster.allocation import Allocation
from heddle.cluster.arrays import Mask, grown
from heddle.cluster.nodes import Nodes

VACANT = -1  # the state of a row that is not in use


class AllocationTable:
    """Each allocation has a row for as long as it is charged."""

    def __init__(self, nodes: Nodes, allocations: Iterable[Allocation]) -> None:
        self._nodes = nodes
        self.rows: dict[Allocation, int] = {}
        self.allocations: list[Allocation | None] = []  # by row
        self.queues: dict[str, int] = {}  # their codes
        self.slot, self.queue, self.priority, self.state = (np.zeros(0, np.intp) for _ in range(4))
        self.borrower, self.non_evictable, self.endless = (np.zeros(0, np.bool_) for _ in range(3))
        self.grace, self.deleting, self.protected_until = (np.zeros(0) for _ in range(3))
        self._requests: dict[str, NDArray[np.float64]] = {}
        self._vacant: list[int] = []
        for allocation in allocations:
            self.charge(allocation, 1)

    def requests(self, resource: str) -> NDArray[np.float64]:
        if resource not in self._requests:
            column = self._requests[resource] = np.zeros(len(self.slot))
            column[list(self.rows.values())] = [allocation.pod.requests.get(resource) for allocation in self.rows]
        return self._requests[resource]

    def select(self, rows: Mask) -> list[Allocation]:
        return [each for row in np.flatnonzero(rows).tolist() if (each := self.allocations[row])]

    def in_queues(self, test: Callable[[str], bool]) -> Mask:
        """The rows whose queue passes a test, at the cost of one call for each queue."""
        passed: Mask = np.array([*map(test, self.queues), False], np.bool_)[self.queue]
        return passed

    def charge(self, allocation: Allocation, sign: int) -> None:
        if sign < 0:
            self._vacant.append(row := self.rows.pop(allocation))
            self.state[row], self.allocations[row] = VACANT, None
            return
        if not self._vacant:
            self._grow()
        row = self.rows[allocation] = self._vacant.pop()
        pod, node = allocation.pod, self._nodes.records[allocation.slot]
        self.slot[row], self.priority[row], self.state[row] = allocation.slot, pod.spec.priority, allocation.state
        self.queue[row] = self.queues.setdefault(allocation.decision.queue, len(self.queues))
        self.borrower[row], self.non_evictable[row] = (
            bool(node and allocation.borrows(node.partition)),
            allocation.non_evictable,
        )
        self.endless[row], self.allocations[row] = pod.endless, allocation
        self.grace[row], self.deleting[row] = pod.spec.termination_grace_period_seconds, pod.deleting
        self.protected_until[row] = allocation.protected_until
        for resource, column in self._requests.items():
            column[row] = pod.requests.get(resource)

    def _grow(self) -> None:
        old = len(self.slot)
        size = old + 64 + old // 4
        self._vacant = list(range(size - 1, old - 1, -1))
        self.allocations += [None] * (size - old)
        columns: dict[str, Any] = vars(self)
        columns.update({name: grown(each, size) for name, each in columns.items() if isinstance(each, np.ndarray)})
        self._requests = {resource: grown(column, size) for resource, column in self._requests.items()}
        self.state[old:] = VACANT
