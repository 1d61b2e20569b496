"""The base of every record: immutable, hashable, and shared between the objects that repeat it."""

import sys
from collections.abc import Callable, Hashable, Iterable
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NoReturn, TypeVar

import msgspec

Json = dict[str, Any]
T = TypeVar("T")
H = TypeVar("H", bound=Hashable)

# Lists come sorted by name, so replicas are neighbours and a modest cache finds nearly all repeats.
SHARING = 8192


class Record(msgspec.Struct, frozen=True, gc=False, rename="camel", omit_defaults=True):
    """Records hold no cycles, so the garbage collector never has to walk them."""


class Labels(dict[str, str]):
    """A string map that is never changed once built, and so can be a key."""

    __slots__ = ("_hash",)

    def __init__(self, pairs: Iterable[tuple[str, str]] = ()) -> None:
        super().__init__((sys.intern(key), sys.intern(value)) for key, value in pairs)
        self._hash = hash(frozenset(self.items()))

    def __hash__(self) -> int:  # type: ignore[override]
        return self._hash

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("this map is shared among objects, and cannot be changed")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        """So that a copy is not filled key by key."""
        return Labels, (tuple(self.items()),)


NO_LABELS = Labels()
shared_labels: Callable[[tuple[tuple[str, str], ...]], Labels] = lru_cache(maxsize=SHARING)(Labels)


@lru_cache(maxsize=SHARING, typed=True)
def _first_seen(value: Any) -> Any:
    return value


shared: Callable[[H], H] = _first_seen


def decoder(kind: type[T]) -> Callable[[bytes | msgspec.Raw], T]:
    return msgspec.json.Decoder(kind, dec_hook=lambda _, pairs: shared_labels(tuple(pairs.items()))).decode


def seconds(moment: datetime | None) -> float:
    return moment.timestamp() if moment else 0.0


def timestamp(now: float, precision: str = "seconds") -> str:
    return datetime.fromtimestamp(now, UTC).isoformat(timespec=precision).replace("+00:00", "Z")


class Owner(Record, frozen=True):
    kind: str
    name: str
    uid: str = ""
    controller: bool = False


class Meta(Record, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: Labels = NO_LABELS
    annotations: dict[str, str] = {}
    owner_references: tuple[Owner, ...] = ()

    @property
    def owner(self) -> Owner | None:
        for owner in self.owner_references:
            if owner.controller:
                return owner
        return None


class Object(Record, frozen=True):
    metadata: Meta

    @property
    def key(self) -> str:
        meta = self.metadata
        return f"{meta.namespace}/{meta.name}" if meta.namespace else meta.name


class Condition(Record, frozen=True):
    type: str
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


def condition(conditions: Iterable[Condition], kind: str) -> Condition | None:
    for each in conditions:
        if each.type == kind:
            return each
    return None
