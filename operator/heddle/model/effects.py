"""What the core asks the outside world to do. Controllers carry these out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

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
class ExtenderBinding:
    pod: Pod
    node: str


Effect = Patch | Post | Until | ExtenderBinding


@dataclass(slots=True)
class ExtenderResult:
    """What the extenders said about one pod."""

    asked: frozenset[str]
    objections: dict[str, tuple[str, bool]] = field(default_factory=dict)  # by node: why, and if preemption may help
    scores: dict[str, int] = field(default_factory=dict)
    victims: dict[str, set[str]] | None = None  # by node: the uids that may be evicted, if any extender has a say
    failure: str = ""


@dataclass(frozen=True, slots=True)
class TaintEviction:
    """Delete a pod whose time under a NoExecute taint is up."""

    pod: Pod
    message: str


@dataclass(frozen=True, slots=True)
class Eviction:
    """Ask the Eviction API for these pods, in order. Once one is refused, the rest stay."""

    pods: tuple[Pod, ...]
    reason: str
    message: str
