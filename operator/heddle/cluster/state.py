"""The cluster as the scheduler sees it. It changes only through nodes and allocations coming and going."""

from collections.abc import Hashable, Iterator
from types import TracebackType
from typing import Self

from heddle.api.catalog import Catalog
from heddle.api.config import Config
from heddle.cluster.allocation import Allocation, Ledger, State
from heddle.cluster.counts import Counts
from heddle.cluster.disruptions import Disruptions
from heddle.cluster.images import Images
from heddle.cluster.nodes import Nodes
from heddle.cluster.resources import Resources
from heddle.cluster.stores import Stores
from heddle.model.decision import Decision
from heddle.model.node import Node
from heddle.model.pod import Pod
from heddle.model.wire import Labels


class Cluster:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.catalog = Catalog()
        self.namespaces: dict[str, Labels] = {}
        self.nodes = Nodes()
        self.resources = Resources()
        self.allocations: dict[str, Allocation] = {}  # by the pod's uid
        self.residents: list[dict[str, Allocation]] = []  # by slot, then uid
        self.counts = Counts(self.allocations)
        self.images = Images()
        self.stores = Stores()
        self.disruptions = Disruptions(self.stores.disruption_budgets)
        self._ledgers: tuple[Ledger, ...] = (self.resources, self.counts)
        self._journal: list[tuple[Allocation, int]] = []
        self._open_transactions = 0

    def put_node(self, node: Node) -> None:
        self._set_node(self.slot(node.name), node)

    def drop_node(self, name: str) -> None:
        slot = self.nodes.slots[name]
        self._set_node(slot, None)
        self.tidy(slot)

    def slot(self, name: str) -> int:
        """Pods can be bound to a node that has not been seen, so any name gets a slot."""
        slot = self.nodes.claim(name)
        if missing := self.nodes.size - len(self.residents):
            self.residents += [{} for _ in range(missing)]
            self.resources.resize(self.nodes.size)
            self.counts.resize(self.nodes.size)
        return slot

    def tidy(self, slot: int) -> None:
        """Give up a slot that has neither a node nor pods."""
        if not (self.nodes.records[slot] or self.residents[slot]):
            self.nodes.release(slot)

    def pods_on(self, name: str) -> Iterator[Pod]:
        """Those that run there or are about to."""
        residents = self.residents[self.nodes.slots[name]].values() if name in self.nodes.slots else ()
        return (each.pod for each in residents if each.state is not State.HELD)

    def allocate(
        self, pod: Pod, decision: Decision, slot: int, state: State, marks: tuple[Hashable, ...] = ()
    ) -> Allocation:
        allocation = Allocation(pod, self.namespaces, decision, slot, state, marks)
        self.add(allocation)
        return allocation

    def add(self, allocation: Allocation) -> None:
        self._record(allocation, 1)

    def remove(self, allocation: Allocation) -> None:
        self._record(allocation, -1)

    def transaction(self) -> "Transaction":
        return Transaction(self)

    def _record(self, allocation: Allocation, sign: int) -> None:
        self._apply(allocation, sign)
        if self._open_transactions:
            self._journal.append((allocation, sign))

    def _apply(self, allocation: Allocation, sign: int) -> None:
        uid = allocation.pod.uid
        if sign > 0:
            self.allocations[uid] = self.residents[allocation.slot][uid] = allocation
        else:
            del self.allocations[uid], self.residents[allocation.slot][uid]
        for ledger in self._ledgers:
            ledger.charge(allocation, sign)

    def _set_node(self, slot: int, node: Node | None) -> None:
        self.nodes.set(slot, node)
        self.resources.offer(slot, node.allocatable if node else ())


class Transaction:
    """Undoes every change of allocations made inside it, unless committed. It nests, and never spans an `await`."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._committed = False

    def __enter__(self) -> Self:
        self._cluster._open_transactions += 1
        self._savepoint = len(self._cluster._journal)
        return self

    def commit(self) -> None:
        self._committed = True

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        cluster = self._cluster
        cluster._open_transactions -= 1
        if error or not self._committed:
            while len(cluster._journal) > self._savepoint:
                allocation, sign = cluster._journal.pop()
                cluster._apply(allocation, -sign)
        if not cluster._open_transactions:
            cluster._journal.clear()
