"""Bounded caches, and the test mode in which every hit is computed again and compared.

A cached value may depend only on its key and on what its cache says that it follows. Whatever else it reads is
declared as `reads`, whose versions become part of the key. docs/architecture.md lists the caches.
"""

import contextlib
import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Generic, Protocol, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_verifying = False


class Versioned(Protocol):
    version: int  # grows with every change


def keyed(key: Hashable, reads: Sequence[Versioned]) -> Hashable:
    return (key, *[each.version for each in reads]) if reads else key


class StaleCacheError(AssertionError):
    pass


@contextlib.contextmanager
def verifying_hits(enabled: bool = True) -> Iterator[None]:
    global _verifying
    before, _verifying = _verifying, enabled
    try:
        yield
    finally:
        _verifying = before


def hit(key: object, value: V, build: Callable[[], V]) -> V:
    """Every cache returns what it has kept through this."""
    if _verifying and _plain(value) != _plain(build()):
        raise StaleCacheError(f"the value kept under {key!r} is out of date")
    return value


def _plain(value: Any) -> Any:
    """The value in a form that compares by content. Arrays, and classes that act like them, have `tolist`."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if dataclasses.is_dataclass(value):
        return [_plain(getattr(value, field.name)) for field in dataclasses.fields(value)]
    return value


class Lru(OrderedDict[K, V], Generic[K, V]):
    """Keeps the values that were used last, up to a limit."""

    def __init__(self, limit: int, on_drop: Callable[[K], None] = lambda _: None) -> None:
        super().__init__()
        self._limit, self._on_drop = limit, on_drop

    def recall(self, key: K) -> V:
        self.move_to_end(key)
        return self[key]

    def keep(self, key: K, value: V) -> V:
        self[key] = value
        self.move_to_end(key)
        while len(self) > self._limit:
            self._on_drop(self.popitem(last=False)[0])
        return value


class Cache(Lru[K, V]):
    def fetch(self, key: K, build: Callable[[], V]) -> V:
        """`build` must have no side effects, since the test mode calls it for hits too."""
        try:
            value = self.recall(key)
        except KeyError:
            pass
        else:
            return hit(key, value, build)
        return self.keep(key, build())
