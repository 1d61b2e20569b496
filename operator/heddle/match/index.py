"""Finds which of many expressions hold for one object, without trying them all."""

from collections.abc import Hashable
from typing import Generic, TypeVar

from heddle.match.expr import Expr, Facts, In, anchors, disjuncts

T = TypeVar("T", bound=Hashable)


class Index(Generic[T]):
    """Each expression is filed under label values of which a match must have one, or else is always tried."""

    def __init__(self) -> None:
        self._anchored: dict[str, dict[str, dict[T, Expr]]] = {}
        self._loose: dict[T, Expr] = {}
        self._filed: dict[T, list[In]] = {}

    def __bool__(self) -> bool:
        return bool(self._filed)

    def add(self, item: T, expr: Expr) -> None:
        self._filed[item] = []
        for branch in disjuncts(expr):
            anchor = min(anchors(branch), key=self._crowding, default=None)
            if anchor is None:
                self._loose[item] = expr
                continue
            self._filed[item].append(anchor)
            for value in anchor.values:
                self._anchored.setdefault(anchor.key, {}).setdefault(value, {})[item] = expr

    def remove(self, item: T) -> None:
        self._loose.pop(item, None)
        for key, value in {(anchor.key, value) for anchor in self._filed.pop(item) for value in anchor.values}:
            by_value = self._anchored[key]
            del by_value[value][item]
            if not by_value[value]:
                del by_value[value]
            if not by_value:
                del self._anchored[key]

    def matching(self, facts: Facts) -> list[T]:
        candidates = dict(self._loose)
        for key, by_value in self._anchored.items():
            if (value := facts.get(key)) is not None and value in by_value:
                candidates |= by_value[value]
        return [item for item, expr in candidates.items() if expr.matches(facts)]

    def _crowding(self, anchor: In) -> int:
        by_value = self._anchored.get(anchor.key, {})
        return sum(len(by_value.get(value, ())) for value in anchor.values)
