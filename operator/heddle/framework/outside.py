"""Stands between a profile and a plugin from another package."""

import math
from collections.abc import Callable
from datetime import datetime
from numbers import Real
from typing import Any

import numpy as np

from heddle.framework.cycle import CycleState
from heddle.framework.plugin import Plugin
from heddle.framework.reasons import Change, Reason
from heddle.framework.view import Cycle, read_only
from heddle.model.pod import Pod

_SOONEST_RETRY = 0.1
_POINTS_WITH_A_CYCLE = (
    *("pre_filter", "filter", "post_filter", "demote", "pre_score", "score"),
    *("reserve", "unreserve", "permit", "pre_bind", "bind", "post_bind"),
)


class OutsidePlugin:
    """It has a method for each point that the plugin takes part in, which hands the plugin read-only views."""

    reserves_in_dry_run = False

    def __init__(self, plugin: Plugin) -> None:
        self.name = plugin.name
        for point in _POINTS_WITH_A_CYCLE:
            if hasattr(plugin, point):
                setattr(self, point, _guarded(point, _with_views(getattr(plugin, point))))
        if hasattr(plugin, "pre_enqueue"):
            self.pre_enqueue = _guarded("pre_enqueue", plugin.pre_enqueue)
        if hasattr(plugin, "queue_sort"):
            self.queue_sort = _with_comparable_keys(_guarded("queue_sort", plugin.queue_sort))


def _with_views(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(cycle: CycleState, *arguments: Any) -> Any:
        return method(Cycle(cycle), *(read_only(each) if isinstance(each, np.ndarray) else each for each in arguments))

    return call


def _guarded(point: str, method: Callable[..., Any]) -> Callable[..., Any]:
    """A fault must show while the plugin is known, and as an exception that fails just the pod."""

    def call(*arguments: Any) -> Any:
        try:
            answer = method(*arguments)
            if point in ("filter", "demote"):
                return [(_usable(reason), nodes) for reason, nodes in answer]
        except SystemExit as error:
            raise RuntimeError("it tried to end the process") from error
        return _usable(answer)

    return call


def _usable(answer: Any) -> Any:
    if not isinstance(answer, Reason):
        return answer
    if not isinstance(answer.retry_after, Real) or math.isnan(answer.retry_after):
        raise TypeError(f"retry_after must be a number of seconds, not {answer.retry_after!r}")
    wakes, retry_after = tuple(map(Change, answer.wakes)), max(answer.retry_after, _SOONEST_RETRY)
    return Reason(str(answer.text), wakes, bool(answer.preemptible), str(answer.condition), retry_after)


def _with_comparable_keys(queue_sort: Callable[[Pod], Any]) -> Callable[[Pod], tuple[Any, ...]]:
    """Keys meet only later, in a heap, where one that cannot be compared would stop every pod."""

    def call(pod: Pod) -> tuple[Any, ...]:
        key = queue_sort(pod)
        if not isinstance(key, tuple):
            raise TypeError(f"it cannot return {key!r}")
        return tuple(map(_comparable, key))

    return call


def _comparable(item: Any) -> tuple[str, Any]:
    """Items of different types are ordered by the name of their type, and never compared themselves."""
    if isinstance(item, tuple | list):
        return "sequence", tuple(map(_comparable, item))
    if isinstance(item, datetime):  # one with a zone cannot be compared with one without
        return "datetime", item.timestamp()
    if item is not None:
        sorted([item, item])  # raises for a type that has no order
    return "number" if isinstance(item, Real) else type(item).__name__, item
