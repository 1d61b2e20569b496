"""Stands between a profile and a plugin from another package."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from heddle.framework.cycle import CycleState
from heddle.framework.plugin import Plugin
from heddle.framework.view import Cycle, read_only
from heddle.model.pod import Pod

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
                setattr(self, point, _with_views(getattr(plugin, point)))
        if hasattr(plugin, "pre_enqueue"):
            self.pre_enqueue = plugin.pre_enqueue
        if hasattr(plugin, "queue_sort"):
            self.queue_sort = _with_comparable_keys(plugin.queue_sort)


def _with_views(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(cycle: CycleState, *arguments: Any) -> Any:
        return method(Cycle(cycle), *(read_only(each) if isinstance(each, np.ndarray) else each for each in arguments))

    return call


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
    if item is not None:
        sorted([item, item])  # raises for a type that has no order
    return "number" if isinstance(item, Real) else type(item).__name__, item
