"""What each node offers and what is left of it, with one array for each resource."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from heddle.cluster.allocation import Allocation
from heddle.cluster.arrays import Amounts, Rows, Scores, grown
from heddle.model.caches import Lru, Versioned, hit, keyed

T = TypeVar("T")

_LOG_LENGTH = 4096
# Pods that name their node can overcommit it without bound. Below this, what is free would soon wrap round.
_FLOOR = -(2**60)


@dataclass(slots=True)
class _Derived:
    array: NDArray[Any]
    position: int  # in the log of touched slots


class Resources:
    """A ledger: on every node, `free` is `allocatable` less the requests of its allocations.

    It logs each node that is touched, by an allocation or by a change of that node's devices or volumes, so that
    what is derived from one node is computed again for just those.
    """

    def __init__(self) -> None:
        self._allocatable: dict[str, Amounts] = {}
        self._free: dict[str, Amounts] = {}  # negative where a node is overcommitted
        self._below_floor: dict[tuple[str, int], int] = {}  # by resource and slot: what `_free` cannot hold
        self._zeros: Amounts = np.zeros(0, np.int64)
        self._touched: list[int] = []
        self._derived = Lru[Hashable, _Derived](512)

    @property
    def names(self) -> list[str]:
        return [name for name in self._allocatable if not name.startswith(":")]

    def allocatable(self, resource: str) -> Amounts:
        return self._allocatable.get(resource, self._zeros)

    def free(self, resource: str) -> Amounts:
        return self._free.get(resource, self._zeros)

    def used(self, resource: str, rows: Rows = slice(None)) -> Amounts:
        return self.allocatable(resource)[rows] - self.free(resource)[rows]

    def derive(self, key: Hashable, compute: Callable[[Rows], Scores], reads: Sequence[Versioned] = ()) -> Scores:
        """An array in which each node's element depends on `reads`, and on what is on that node alone.

        It is kept under `key`, and only the nodes touched since the last call are computed again. That is how
        pods of one shape share their work. Never modify it.
        """
        key, now = keyed(key, reads), len(self._touched)
        if key not in self._derived:
            return self._derived.keep(key, _Derived(compute(slice(None)), now)).array
        entry = self._derived.recall(key)
        if entry.position < now:
            rows = np.array(self._touched[entry.position :], np.intp)
            entry.array[rows], entry.position = compute(rows), now
        return hit(key, entry.array, lambda: compute(slice(None)))

    def per_node(self, compute: Callable[[int], T], key: Hashable, reads: Sequence[Versioned]) -> Callable[[int], T]:
        """As `derive`, for values that are worked out one node at a time and only when asked for."""
        key = keyed(key, reads)
        if key not in self._derived:
            self._derived.keep(key, _Derived(np.full(len(self._zeros), None), len(self._touched)))
        entry = self._derived.recall(key)
        entry.array[self._touched[entry.position :]], entry.position = None, len(self._touched)

        def value(slot: int) -> T:
            known: T | None = entry.array[slot]
            if known is not None:
                return hit(key, known, lambda: compute(slot))
            fresh = entry.array[slot] = compute(slot)
            return fresh

        return value

    def offer(self, slot: int, allocatable: tuple[tuple[str, int], ...]) -> None:
        amounts = dict(allocatable)
        for resource in amounts.keys() - self._free.keys():
            self._open(resource)
        for resource, column in self._allocatable.items():
            amount = amounts.get(resource, 0)
            self._add_free(resource, slot, amount - column.item(slot))
            column[slot] = amount
        self.touch(slot)

    def charge(self, allocation: Allocation, sign: int) -> None:
        requests, slot = allocation.pod.requests, allocation.slot
        for resource, amount in requests.amounts + requests.scored:
            if resource not in self._free:
                self._open(resource)
            self._add_free(resource, slot, -sign * amount)
        self.touch(slot)

    def resize(self, size: int) -> None:
        self._zeros = np.zeros(size, np.int64)
        for columns in (self._allocatable, self._free):
            columns.update({resource: grown(column, size) for resource, column in columns.items()})
        self._derived.clear()

    def _add_free(self, resource: str, slot: int, amount: int) -> None:
        column = self._free[resource]
        free = column.item(slot) + amount
        if self._below_floor:
            free += self._below_floor.pop((resource, slot), 0)
        if free < _FLOOR:
            self._below_floor[resource, slot] = free - _FLOOR
            free = _FLOOR
        column[slot] = free

    def _open(self, resource: str) -> None:
        self._allocatable[resource], self._free[resource] = self._zeros.copy(), self._zeros.copy()

    def touch(self, slot: int) -> None:
        """Have what is derived computed again for this node."""
        if len(self._touched) == _LOG_LENGTH:
            del self._touched[: (half := _LOG_LENGTH // 2)]
            for key, entry in list(self._derived.items()):
                entry.position -= half
                if entry.position < 0:
                    del self._derived[key]
        self._touched.append(slot)
