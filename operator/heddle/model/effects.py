"""What the core asks the outside world to do. Controllers carry these out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from heddle.model.pod import Pod
from heddle.model.wire import Json


@dataclass(frozen=True, slots=True)
class Patch:
    path: str
    body: Json | list[Json]
    kind: Literal["merge", "strategic-merge", "json"] = "merge"


@dataclass(frozen=True, slots=True)
class Post:
    path: str
    body: Any


@dataclass(frozen=True, slots=True)
class Until:
    """Wait for the cluster to reach a state. `check` may raise to give up."""

    check: Callable[[], bool]
    what: str
    timeout: float


Effect = Patch | Post | Until


@dataclass(frozen=True, slots=True)
class Expulsion:
    """Delete a pod whose time under a NoExecute taint is up."""

    pod: Pod
    message: str
