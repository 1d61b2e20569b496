"""The expression tree. Leaves test one value, so a label map and a column of nodes share their logic."""

import operator
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

import msgspec


class Facts(Protocol):
    def get(self, key: str, /) -> str | None: ...


class Expr(msgspec.Struct, frozen=True, gc=False, cache_hash=True):
    def matches(self, facts: Facts) -> bool:
        raise NotImplementedError


class Leaf(Expr, frozen=True):
    key: str

    def accepts(self, value: str | None) -> bool:
        raise NotImplementedError

    def matches(self, facts: Facts) -> bool:
        return self.accepts(facts.get(self.key))


class In(Leaf, frozen=True):
    values: frozenset[str]

    def accepts(self, value: str | None) -> bool:
        return value in self.values


class Has(Leaf, frozen=True):
    def accepts(self, value: str | None) -> bool:
        return value is not None


COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
}


def integer(text: str | None) -> int | None:
    """An integer as Go reads one: decimal digits only, within 64 bits."""
    if text is None or not re.fullmatch(r"[+-]?[0-9]{1,63}", text):
        return None
    return int(text) if -(2**63) <= int(text) < 2**63 else None


class CompareInteger(Leaf, frozen=True):
    sign: str
    bound: int

    def accepts(self, value: str | None) -> bool:
        number = integer(value)
        return number is not None and COMPARISONS[self.sign](number, self.bound)


def version(text: str | None) -> tuple[int, ...] | None:
    """An integer or a dotted version, as numbers to compare. Trailing zeros make no difference."""
    if text is None or not re.fullmatch(r"[0-9]{1,63}(\.[0-9]{1,63})*", text):
        return None
    numbers = list(map(int, text.split(".")))
    while numbers and not numbers[-1]:
        numbers.pop()
    return tuple(numbers)


class CompareVersion(Leaf, frozen=True):
    sign: str
    bound: str

    def accepts(self, value: str | None) -> bool:
        numbers = version(value)
        return numbers is not None and COMPARISONS[self.sign](numbers, version(self.bound))


class Not(Expr, frozen=True):
    part: Expr

    def matches(self, facts: Facts) -> bool:
        return not self.part.matches(facts)


class And(Expr, frozen=True):
    parts: tuple[Expr, ...]

    def matches(self, facts: Facts) -> bool:
        return all(part.matches(facts) for part in self.parts)


class Or(Expr, frozen=True):
    parts: tuple[Expr, ...]

    def matches(self, facts: Facts) -> bool:
        return any(part.matches(facts) for part in self.parts)


ALWAYS = And(())
NEVER = Or(())


class Count(Expr, frozen=True):
    """Holds on a node whose domain has from `least` to `most` other pods of some kind. Only a cluster can tell."""

    scope: str
    whose: str  # a tag namespace
    tag: str
    least: int
    most: int
    among: Expr = ALWAYS


def one_of(key: str, values: Iterable[str]) -> In:
    return In(key, frozenset(values))


def equals(key: str, value: str) -> In:
    return one_of(key, (value,))


def conjuncts(expr: Expr) -> tuple[Expr, ...]:
    return expr.parts if isinstance(expr, And) else (expr,)


def disjuncts(expr: Expr) -> tuple[Expr, ...]:
    return expr.parts if isinstance(expr, Or) else (expr,)


def all_of(*exprs: Expr) -> Expr:
    parts = tuple(dict.fromkeys(part for expr in exprs for part in conjuncts(expr)))
    return parts[0] if len(parts) == 1 else And(parts)


def any_of(*exprs: Expr) -> Expr:
    parts = tuple(dict.fromkeys(part for expr in exprs for part in disjuncts(expr)))
    return parts[0] if len(parts) == 1 else Or(parts)


def anchors(expr: Expr) -> list[In]:
    """The value tests that must all pass for the expression to hold: what an index can look it up by."""
    return [part for part in conjuncts(expr) if isinstance(part, In)]


def leaves(expr: Expr) -> Iterator[Expr]:
    match expr:
        case And(parts) | Or(parts):
            for part in parts:
                yield from leaves(part)
        case Not(part):
            yield from leaves(part)
        case _:
            yield expr
