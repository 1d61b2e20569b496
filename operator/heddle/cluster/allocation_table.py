"""Allocations as columns, so that possible victims can be weighed on all nodes at once."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heddle.cluster.allocation import Allocation
from heddle.cluster.arrays import grown
from heddle.cluster.nodes import Nodes

VACANT = -1  # the state of a row that is not in use


class AllocationTable:
    """Each allocation has a row for as long as it is charged."""

    def __init__(self, nodes: Nodes, allocations: Iterable[Allocation]) -> None:
        self._nodes = nodes
        self.rows: dict[Allocation, int] = {}
        self.queues: dict[str, int] = {}  # their codes
        self.slot, self.queue, self.priority, self.state = (np.zeros(0, np.intp) for _ in range(4))
        self.borrower, self.non_evictable = np.zeros(0, np.bool_), np.zeros(0, np.bool_)
        self._requests: dict[str, NDArray[np.float64]] = {}
        self._vacant: list[int] = []
        for allocation in allocations:
            self.charge(allocation, 1)

    def requests(self, resource: str) -> NDArray[np.float64]:
        if resource not in self._requests:
            column = self._requests[resource] = np.zeros(len(self.slot))
            column[list(self.rows.values())] = [allocation.pod.requests.get(resource) for allocation in self.rows]
        return self._requests[resource]

    def charge(self, allocation: Allocation, sign: int) -> None:
        if sign < 0:
            self._vacant.append(row := self.rows.pop(allocation))
            self.state[row] = VACANT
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
        for resource, column in self._requests.items():
            column[row] = pod.requests.get(resource)

    def _grow(self) -> None:
        old = len(self.slot)
        size = old + 64 + old // 4
        self._vacant = list(range(size - 1, old - 1, -1))
        columns: dict[str, Any] = vars(self)
        for name in ("slot", "queue", "priority", "state", "borrower", "non_evictable"):
            columns[name] = grown(columns[name], size)
        self._requests = {resource: grown(column, size) for resource, column in self._requests.items()}
        self.state[old:] = VACANT
