"""The cluster as the scheduler sees it. It changes only through nodes and allocations coming and going."""

from collections.abc import Hashable, Iterator
from functools import cached_property
from types import TracebackType
from typing import Self

from msgspec.structs import replace

from heddle.api.catalog import Catalog
from heddle.api.config import Config
from heddle.cluster.allocation import Allocation, Ledger, State
from heddle.cluster.allocation_table import AllocationTable
from heddle.cluster.counts import Counts
from heddle.cluster.devices import Devices
from heddle.cluster.gangs import Gangs
from heddle.cluster.images import Images
from heddle.cluster.nodes import Nodes
from heddle.cluster.resources import Resources
from heddle.cluster.shapes import ShapeHistogram
from heddle.cluster.stores import Stores
from heddle.cluster.tenants import Tenants
from heddle.cluster.usage import Usage
from heddle.model.decision import Decision
from heddle.model.node import Node
from heddle.model.pod import Pod
from heddle.model.wire import Labels
from heddle.policy.settings import UNPROTECTED, Protection
from heddle.queues.tree import Tree

_READ_BY_NO_LEDGER = (
    *("version", "annotations", "node", "bound_at", "started_at"),
    *("nominated", "unscheduled", "eviction_intent", "health"),
)


class Cluster:
    """The nodes, the allocations on them, and every account that follows from those.

    A pod has at most one allocation. Each ledger is the sum over all allocations, since it is charged whenever one is
    added or removed, and in no other way. Rules read the parts directly; only the methods here change them.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self.catalog = Catalog()
        self.namespaces: dict[str, Labels] = {}
        self.nodes = Nodes()
        self.resources = Resources()
        self.allocations: dict[str, Allocation] = {}  # by the pod's uid
        self.residents: list[dict[str, Allocation]] = []  # by slot, then uid
        self.counts = Counts(self.allocations)
        self.devices = Devices(self.nodes, self.resources, self.allocations)
        self.shapes = ShapeHistogram()
        self.images = Images()
        self.stores = Stores()
        self.gangs = Gangs()
        self.usage = Usage(self.nodes)
        self.tenants = Tenants(self.nodes, self.namespaces)
        self._by_partition: list[Ledger] = [self.usage, self.tenants]  # what they charge depends on the node
        self._ledgers: list[Ledger] = [self.resources, self.counts, self.devices, self.gangs, *self._by_partition]
        self._journal: list[tuple[Allocation, int]] = []
        self._open_transactions = 0

    @cached_property
    def table(self) -> AllocationTable:
        """Kept only from the first time that a victim is looked for."""
        table = AllocationTable(self.nodes, self.allocations.values())
        self.add_ledger(table)
        self._by_partition.append(table)
        return table

    def set_queues(self, tree: Tree) -> None:
        self.usage.settling.before_edit(list(self.usage.capacity))
        moved = self.usage.rearranged(tree)
        followers = [each for each in self.allocations.values() if each.decision.queue in moved] if moved else []
        for allocation in followers:
            self.usage.charge(allocation, -1)
        self.usage.adopt(tree)
        for allocation in followers:
            self.usage.charge(allocation, 1)

    def put_node(self, node: Node) -> None:
        self._set_node(self.slot(node.name), node)

    def drop_node(self, name: str) -> None:
        slot = self.nodes.slots[name]
        self._set_node(slot, None)
        self.tidy(slot)

    def slot(self, name: str) -> int:
        """Pods can be bound to a node that has not been seen, so any name gets a slot."""
        slot = self.nodes.assign_slot(name)
        if missing := self.nodes.size - len(self.residents):
            self.residents += [{} for _ in range(missing)]
            self.resources.resize(self.nodes.size)
            self.counts.resize(self.nodes.size)
        return slot

    def tidy(self, slot: int) -> None:
        """Give up a slot that has neither a node nor pods."""
        if (
            not (self.nodes.records[slot] or self.residents[slot])
            and self.nodes.slots.get(self.nodes.names[slot]) == slot
        ):
            self.nodes.release(slot)

    def pods_on(self, name: str) -> Iterator[Pod]:
        """Those that run there or are about to."""
        residents = self.residents[self.nodes.slots[name]].values() if name in self.nodes.slots else ()
        return (each.pod for each in residents if not each.held)

    def allocate(
        self,
        pod: Pod,
        decision: Decision,
        slot: int,
        state: State,
        protection: Protection = UNPROTECTED,
        marks: tuple[Hashable, ...] = (),
    ) -> Allocation:
        allocation = Allocation(pod, self.namespaces, decision, slot, state, protection, marks)
        self.add(allocation)
        return allocation

    def add(self, allocation: Allocation) -> None:
        self._record(allocation, 1)

    def remove(self, allocation: Allocation) -> None:
        self._record(allocation, -1)

    def set_state(self, allocation: Allocation, state: State) -> None:
        self.remove(allocation)
        self.add(replace(allocation, state=state))

    def update_in_place(self, allocation: Allocation, pod: Pod, decision: Decision, slot: int) -> bool:
        """Takes a new version of a running pod without charging it again, if no ledger could tell the two apart.

        That spares two passes over the ledgers for each binding. No ledger tells ASSUMED from BOUND.
        """
        if (
            allocation.marks
            or allocation.protection.min_runtime
            or allocation.state not in (State.ASSUMED, State.BOUND)
        ):
            return False
        unread = {name: getattr(pod, name) for name in _READ_BY_NO_LEDGER}
        if (allocation.slot, allocation.decision, replace(allocation.pod, **unread)) != (slot, decision, pod):
            return False
        if allocation.pod.static != pod.static:  # the one annotation that a ledger reads
            return False
        allocation.pod, allocation.state = pod, State.BOUND
        return True

    def add_ledger(self, ledger: Ledger) -> None:
        """It must already have been charged with the allocations that there are."""
        self._ledgers.append(ledger)

    def transaction(self) -> "Transaction":
        return Transaction(self)

    def _record(self, allocation: Allocation, sign: int) -> None:
        self._apply(allocation, sign)
        if self._open_transactions:
            self._journal.append((allocation, sign))

    def _apply(self, allocation: Allocation, sign: int) -> None:
        """If a ledger raises, those before it are put back as they were."""
        self._file(allocation, sign)
        try:
            for ledger in self._ledgers:
                ledger.charge(allocation, sign)
        except Exception:
            self._file(allocation, -sign)
            for charged in self._ledgers[: self._ledgers.index(ledger)]:
                charged.charge(allocation, -sign)
            raise

    def _file(self, allocation: Allocation, sign: int) -> None:
        uid = allocation.pod.uid
        if sign > 0:
            self.allocations[uid] = self.residents[allocation.slot][uid] = allocation
        else:
            del self.allocations[uid], self.residents[allocation.slot][uid]

    def _set_node(self, slot: int, node: Node | None) -> None:
        old = self.nodes.records[slot]
        moves = (old and (old.partition, old.healthy)) != (node and (node.partition, node.healthy))
        left = (
            self.catalog.partitions.valid.get(old.partition)
            if old and node and old.partition != node.partition
            else None
        )
        if left and left.reclaim:
            self.usage.settling.before_edit([left.name])
        followers = [(ledger, each) for ledger in self._by_partition for each in self.residents[slot].values() if moves]
        for ledger, allocation in followers:
            ledger.charge(allocation, -1)
        if moves or (old and node and old.allocatable != node.allocatable):
            self.usage.offer(old, -1)
            self.usage.offer(node, 1)
            self.resources.offer(slot, node.allocatable if node else ())
        self.nodes.set(slot, node)
        for ledger, allocation in followers:
            ledger.charge(allocation, 1)


class Transaction:
    """Undoes every change of allocations made inside it, unless committed. It nests, and never spans an `await`."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.committed = False

    def __enter__(self) -> Self:
        self._cluster._open_transactions += 1
        self._savepoint = len(self._cluster._journal)
        return self

    def commit(self) -> None:
        self.committed = True

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        cluster = self._cluster
        cluster._open_transactions -= 1
        if error or not self.committed:
            while len(cluster._journal) > self._savepoint:
                allocation, sign = cluster._journal.pop()
                cluster._apply(allocation, -sign)
        if not cluster._open_transactions:
            cluster._journal.clear()
