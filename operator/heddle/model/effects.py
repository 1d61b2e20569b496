"""What the core asks the outside world to do, and what it hears back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import Any, Literal, NamedTuple

from heddle.model.pod import Pod
from heddle.model.wire import Json


@dataclass(frozen=True, slots=True)
class Patch:
    path: str
    body: Json | list[Json]
    kind: Literal["merge", "strategic-merge", "json", "apply"] = "merge"


@dataclass(frozen=True, slots=True)
class Post:
    path: str
    body: Any


@dataclass(frozen=True, slots=True)
class Until:
    """Wait for the cluster to reach a state. `check` may raise to give up. `timeout` runs from the node's choice."""

    check: Callable[[], bool]
    what: str
    timeout: float


@dataclass(frozen=True, slots=True)
class Binding(Post):
    """One that stores Heddle's decision too."""


@dataclass(frozen=True, slots=True)
class Evict(Post):
    """A request to the Eviction API. Its 429 means that a budget says no, so it is not sent again."""


@dataclass(frozen=True, slots=True)
class Get:
    path: str


@dataclass(frozen=True, slots=True)
class Delete:
    path: str
    body: Json


@dataclass(frozen=True, slots=True)
class ExtenderBinding:
    pod: Pod
    node: str


@dataclass(frozen=True, slots=True)
class AskExtenders:
    """Its reply is an ExtenderResult."""

    pod: Pod
    nodes: list[str]  # those that pass the plugins
    victims: dict[str, list[Pod]]  # if none does: by node, who would be evicted
    residents: dict[str, list[Pod]]  # of those nodes, since an extender may choose other victims


@dataclass(slots=True)
class ExtenderResult:
    """What the extenders said about one pod."""

    asked: frozenset[str]
    objections: dict[str, tuple[str, bool]] = field(default_factory=dict)  # by node: why, and if preemption may help
    scores: dict[str, int] = field(default_factory=dict)
    victims: dict[str, set[str]] | None = None  # by node: the uids that may be evicted, if any extender has a say
    failure: str = ""


Effect = Patch | Post | Until | ExtenderBinding  # what a plugin may ask for


class Lane(IntEnum):
    """Each lane has its own limit on requests at once, so that none holds up another."""

    BINDINGS = auto()
    EVICTIONS = auto()
    TAINT_EVICTIONS = auto()
    NODES = auto()
    CONDITIONS = auto()
    EXTENDERS = auto()


@dataclass(slots=True, eq=False)
class Request:
    """The engine waits for exactly one Outcome of each."""

    effect: Patch | Post | Get | Delete | ExtenderBinding | AskExtenders
    lane: Lane
    wanted: Callable[[], bool] = lambda: True  # if it is not when its turn comes, it fails with NotSentError


class Outcome(NamedTuple):
    request: Request
    reply: Any = None
    error: Exception | None = None


class NotSentError(Exception):
    pass


class Bound(NamedTuple):
    """News, which needs no answer."""

    pod: Pod
    node: str
    assumed_at: float


class Evicted(NamedTuple):
    """Likewise."""

    pod: Pod
    reason: str
    message: str


class Unscheduled(NamedTuple):
    """Likewise: a pod waits, and for another cause than before."""

    pod: Pod
    message: str


News = Bound | Evicted | Unscheduled
