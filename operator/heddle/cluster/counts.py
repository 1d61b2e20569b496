"""The counting index: how many pods of some kind each node has.

An array is built when first asked for, kept up to date from then on, and dropped when the byte budget runs out.
Callers fold it into domains (`Column.fold`), and never modify it.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from functools import partial

import numpy as np
from numpy.typing import NDArray

from heddle.cluster.allocation import Allocation
from heddle.cluster.marks import marks_of
from heddle.match.expr import Expr, In, anchors, disjuncts
from heddle.match.facts import NAMESPACE_LABEL
from heddle.match.index import Index
from heddle.match.terms import Term
from heddle.model.caches import Cache

Tally = NDArray[np.float64]  # whole numbers, in the type that np.bincount sums
Postings = dict[str, dict[Allocation, None]]  # by a fact's value; unlike a set's, a dict's order is repeatable

BUDGET = 16 * 2**20  # bytes, for each of the two kinds of array
_POSTED_KEYS = 32


class Counts:
    """A ledger: every array that it keeps equals a fresh count over the allocations."""

    def __init__(self, allocations: Mapping[str, Allocation]) -> None:
        self._allocations = allocations
        self._postings = Cache[str, Postings](_POSTED_KEYS)
        self._slots_by_mark: dict[Hashable, dict[int, int]] = {}
        self.terms = Index[Term]()  # those of the pods that are on a node, by the pods that they select
        self.resize(0)

    def matching(self, expr: Expr) -> Tally:
        """The pods for which an expression holds."""
        if expr not in self._matching:
            self._queries.add(expr, expr)
        return self._matching.fetch(expr, partial(self._count, expr))

    def marked(self, mark: Hashable) -> Tally:
        def build() -> Tally:
            tally, slots_with = np.zeros(self._size), self.slots_with(mark)
            tally[list(slots_with)] = list(slots_with.values())
            return tally

        return self._marked.fetch(mark, build)

    def slots_with(self, mark: Hashable) -> Mapping[int, int]:
        """The same as `marked`, for just the slots that have any."""
        return self._slots_by_mark.get(mark, {})

    def select(self, expr: Expr) -> list[Allocation]:
        """The allocations for which an expression holds."""
        if len(branches := disjuncts(expr)) != 1:
            return list({allocation: None for branch in branches for allocation in self.select(branch)})
        choices = [self._posted(anchor) for anchor in anchors(expr)]
        fewest = min(choices, key=lambda groups: sum(map(len, groups)), default=[self._allocations.values()])
        return [allocation for group in fewest for allocation in group if expr.matches(allocation)]

    def charge(self, allocation: Allocation, sign: int) -> None:
        for key, postings in self._postings.items():
            if (value := allocation.get(key)) is None:
                continue
            if sign > 0:
                postings[value][allocation] = None
            elif len(postings[value]) > 1:
                del postings[value][allocation]
            else:
                del postings[value]
        if self._matching:
            for expr in self._queries.matching(allocation):
                self._matching[expr][allocation.slot] += sign
        for mark in marks_of(allocation.pod) + allocation.marks:
            self._charge_mark(mark, allocation.slot, sign)

    def resize(self, size: int) -> None:
        self._size, limit = size, BUDGET // (8 * max(size, 1024))
        self._queries = Index[Expr]()
        self._matching = Cache[Expr, Tally](limit, self._queries.remove)
        self._marked = Cache[Hashable, Tally](limit)

    def namespaces_changed(self) -> None:
        """Facts about pods have changed without their being charged again."""
        self.resize(self._size)
        for key in [key for key in self._postings if key.startswith(NAMESPACE_LABEL)]:
            del self._postings[key]

    def _count(self, expr: Expr) -> Tally:
        slots = np.array([allocation.slot for allocation in self.select(expr)], np.intp)
        return np.bincount(slots, minlength=self._size).astype(np.float64)

    def _posted(self, anchor: In) -> list[Collection[Allocation]]:
        def build() -> Postings:
            postings: Postings = defaultdict(dict)
            for allocation in self._allocations.values():
                if (value := allocation.get(anchor.key)) is not None:
                    postings[value][allocation] = None
            return postings

        postings = self._postings.fetch(anchor.key, build)
        return [postings[value] for value in sorted(anchor.values) if value in postings]

    def _charge_mark(self, mark: Hashable, slot: int, sign: int) -> None:
        if mark not in self._slots_by_mark:
            self._slots_by_mark[mark] = {}
            if isinstance(mark, Term):
                self.terms.add(mark, mark.selects)
        slots_with = self._slots_by_mark[mark]
        if count := slots_with.pop(slot, 0) + sign:
            slots_with[slot] = count
        elif not slots_with:
            del self._slots_by_mark[mark]
            if isinstance(mark, Term):
                self.terms.remove(mark)
        if mark in self._marked:
            self._marked[mark][slot] += sign
