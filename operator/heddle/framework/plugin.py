"""The extension points. A plugin takes part in each point whose method it defines.

Plugins are synchronous and do no I/O: the late points return effects, which the operator carries out.
"""

from collections.abc import Iterable
from typing import Any, ClassVar, Protocol

from heddle.cluster.arrays import Mask, Scores, Slots
from heddle.framework.permit import Wait
from heddle.framework.reasons import Reason
from heddle.framework.view import Cycle
from heddle.model.effects import Effect
from heddle.model.pod import Pod
from heddle.model.wire import Json

Rejections = Iterable[tuple[Reason, Mask]]


class Plugin:
    name: ClassVar[str]
    """Its name in profiles: the class's, unless set."""
    reserves_in_dry_run: ClassVar[bool] = False
    """For built-ins: whether its `reserve` changes only the cycle, so that a dry run may call it."""

    def __init__(self, args: Json) -> None:
        """`args` come from the profile's pluginConfig. Raise ValueError to refuse them."""
        if args:
            raise ValueError(f"it takes no arguments, but got {', '.join(args)}")

    def __init_subclass__(cls) -> None:
        cls.name = cls.__dict__.get("name", cls.__name__)


class _Point(Protocol):
    name: ClassVar[str]


class PreEnqueue(_Point, Protocol):
    def pre_enqueue(self, pod: Pod) -> Reason | None:
        """A reason keeps the pod from being considered at all."""


class QueueSort(_Point, Protocol):
    def queue_sort(self, pod: Pod) -> tuple[Any, ...]:
        """Pods with lower keys go first."""


class PreFilter(_Point, Protocol):
    def pre_filter(self, cycle: Cycle) -> Reason | None:
        """A reason rules out every node."""


class Filter(_Point, Protocol):
    def filter(self, cycle: Cycle) -> Rejections:
        """Each reason that applies, with the nodes that it rules out."""


class PostFilter(_Point, Protocol):
    def post_filter(self, cycle: Cycle) -> Iterable[Effect]:
        """No node is feasible, for the reasons in `cycle.rejections`. Returns what to do about it."""


class Demote(_Point, Protocol):
    def demote(self, cycle: Cycle) -> Rejections:
        """Nodes to use only if no other is feasible, whatever their score."""


class PreScore(_Point, Protocol):
    def pre_score(self, cycle: Cycle, nodes: Slots) -> None:
        """Runs before any plugin scores."""


class Score(_Point, Protocol):
    def score(self, cycle: Cycle, nodes: Slots) -> Scores | None:
        """A score from 0 to 100 for each of these nodes, or None for no opinion."""


class Reserve(_Point, Protocol):
    def reserve(self, cycle: Cycle, node: str) -> Reason | None:
        """The node is chosen. A reason gives it up."""


class Unreserve(_Point, Protocol):
    def unreserve(self, cycle: Cycle, node: str) -> None:
        """The pod will not be bound there after all. Runs even if `reserve` did not."""


class Permit(_Point, Protocol):
    def permit(self, cycle: Cycle, node: str) -> Reason | Wait | None:
        """None allows the binding, and a reason rejects it. See `cycle.waiting` for the pods that wait."""


class PreBind(_Point, Protocol):
    def pre_bind(self, cycle: Cycle, node: str) -> Iterable[Effect]:
        """What must happen, in order, before the binding."""


class Bind(_Point, Protocol):
    def bind(self, cycle: Cycle, node: str) -> Effect | None:
        """The effect that binds the pod, or None to leave it to the next plugin."""


class PostBind(_Point, Protocol):
    def post_bind(self, cycle: Cycle, node: str) -> Iterable[Effect]:
        """The pod is bound. A failure here is logged, and changes nothing."""
