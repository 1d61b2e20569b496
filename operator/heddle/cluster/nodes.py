"""Nodes as columns. Each has a slot, which is its position in every array."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from heddle.cluster.arrays import Mask, grown
from heddle.match.expr import And, Count, Expr, In, Leaf, Not, Or
from heddle.model.caches import Cache, Versioned, keyed
from heddle.model.node import Node

V = TypeVar("V", bound=Hashable)
T = TypeVar("T")


class Column(Generic[V]):
    """One property of every node, as codes into its distinct values. Code 0 is for nodes without it."""

    def __init__(self, read: Callable[[Node], V | None], records: list[Node | None]) -> None:
        self._read = read
        self.code_of: dict[V | None, int] = {None: 0}
        self.codes = np.array([self.encode(node) for node in records], np.intp)

    def encode(self, node: Node | None) -> int:
        return self.code_of.setdefault(self._read(node), len(self.code_of)) if node else 0

    def tolist(self) -> list[V | None]:
        values = list(self.code_of)
        return [values[code] for code in self.codes]

    def map(self, function: Callable[[V | None], Any], dtype: DTypeLike = np.bool_) -> NDArray[Any]:
        """Apply a function to every node, at the cost of one call for each distinct value."""
        return np.array([function(value) for value in self.code_of], dtype)[self.codes]

    def among(self, values: frozenset[V]) -> Mask:
        table = np.zeros(len(self.code_of), np.bool_)
        table[[self.code_of[value] for value in values if value in self.code_of]] = True
        return table[self.codes]

    def totals(self, per_node: NDArray[Any]) -> NDArray[np.float64]:
        """Sums by code. Nodes without the property belong to no domain, so their sum is zero."""
        some = (per_node != 0).nonzero()[0]  # mostly a few
        sums = np.bincount(self.codes[some], per_node[some], len(self.code_of)).astype(np.float64, copy=False)
        sums[0] = 0
        return sums

    def fold(self, per_node: NDArray[Any]) -> NDArray[np.float64]:
        """For each node, the sum over its domain."""
        return self.totals(per_node).take(self.codes)


@lru_cache(maxsize=1024)
def _label_reader(key: str) -> Callable[[Node], str | None]:
    return lambda node: node.get(key)


def _partition(node: Node) -> str:
    return node.partition


def _healthy(node: Node) -> bool:
    return node.healthy


class Nodes:
    """The slots, and the columns over them. Every array has `size` elements, and every column is up to date.

    A name keeps its slot while there is a node of that name, or pods are bound to it. `present` is true for the former.
    """

    def __init__(self) -> None:
        self.size = 0
        self.version = 0  # grows whenever a node changes
        self.slots: dict[str, int] = {}
        self.names: list[str] = []
        self.records: list[Node | None] = []
        self.present: Mask = np.zeros(0, np.bool_)
        self.updating: Mask = np.zeros(0, np.bool_)  # Heddle has yet to write its labels or taints
        self.updating_since = 0.0  # when the last of those became so
        self._vacant: list[int] = []
        self._columns = Cache[Hashable, Column[Any]](256)
        self._derived = Cache[Hashable, Any](1024)

    def get(self, name: str) -> Node | None:
        return self.records[self.slots[name]] if name in self.slots else None

    def assign_slot(self, name: str) -> int:
        if name not in self.slots:
            if not self._vacant:
                self._grow()
            slot = self.slots[name] = self._vacant.pop()
            self.names[slot] = name
        return self.slots[name]

    def release(self, slot: int) -> None:
        del self.slots[self.names[slot]]
        self.updating[slot] = False
        self._vacant.append(slot)

    def set(self, slot: int, node: Node | None) -> None:
        self.records[slot], self.present[slot] = node, node is not None
        self.version += 1
        self._derived.clear()
        for key, column in list(self._columns.items()):
            column.codes[slot] = column.encode(node)
            if len(column.code_of) > 2 * self.size:  # mostly the values of nodes long gone
                del self._columns[key]

    def column(self, read: Callable[[Node], V | None]) -> Column[V]:
        """`read` names the column, so pass the same function each time."""
        return self._columns.fetch(read, lambda: Column(read, self.records))

    def label(self, key: str) -> Column[str]:
        return self.column(_label_reader(key))

    @property
    def partitions(self) -> Column[str]:
        return self.column(_partition)

    @property
    def healthy(self) -> Mask:
        """Ready, and neither cordoned nor being drained."""
        return self.cached(_healthy, lambda: self.column(_healthy).map(bool))

    def members(self, *partitions: str) -> Mask:
        return self.cached((_partition, partitions), lambda: self.partitions.among(frozenset(partitions)))

    def cached(self, key: Hashable, build: Callable[[], T], reads: Sequence[Versioned] = ()) -> T:
        """Something computed from the nodes and `reads` alone, kept until one of them changes. Never modify it."""
        value: T = self._derived.fetch(keyed(key, reads), build)
        return value

    def side_cache(self, key: Hashable, limit: int) -> Cache[Hashable, Any]:
        """For values too many to share the room of `cached`. It is emptied when a node changes."""
        cache: Cache[Hashable, Any] = (
            self._derived.recall(key) if key in self._derived else self._derived.keep(key, Cache(limit))
        )
        return cache

    def mask(self, expr: Expr) -> Mask:
        """The nodes for which an expression over their labels holds."""
        return self.cached(expr, lambda: self.evaluate(expr))

    def evaluate(self, expr: Expr, counted: Callable[[Count], Mask] | None = None) -> Mask:
        """The same as `mask`, for an expression that is unlikely to come again, or that counts pods."""
        match expr:
            case And(parts):
                mask = self.present
                for part in parts:
                    mask = mask & self.evaluate(part, counted)
                return mask
            case Or(parts):
                mask = np.zeros(self.size, np.bool_)
                for part in parts:
                    mask |= self.evaluate(part, counted)
                return mask
            case Not(part):
                return ~self.evaluate(part, counted)
            case In(key, values):
                return self.label(key).among(values)
            case Leaf(key):
                return self.label(key).map(expr.accepts)
            case Count() if counted:
                return counted(expr)
        raise TypeError(expr)

    def _grow(self) -> None:
        # Every cycle pays for the vacant slots, so growth is slow.
        extra = 8 + self.size // 16
        self._vacant = list(range(self.size + extra - 1, self.size - 1, -1))
        self.size += extra
        self.names += [""] * extra
        self.records += [None] * extra
        self.present, self.updating = grown(self.present, self.size), grown(self.updating, self.size)
        self._columns.clear()
        self._derived.clear()
