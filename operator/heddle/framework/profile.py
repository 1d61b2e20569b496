"""A profile: the plugins of one scheduler name, and how each extension point runs them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from types import NoneType
from typing import Any

import numpy as np

from heddle.cluster.arrays import Mask, Scores, Slots
from heddle.framework.cycle import CycleState
from heddle.framework.diagnosis import Rejection
from heddle.framework.permit import Wait
from heddle.framework.reasons import Reason
from heddle.model.effects import Effect
from heddle.model.faults import Stage
from heddle.model.pod import Pod


class PluginError(Exception):
    """A plugin raised. That fails the pod in hand, and nothing else."""

    def __init__(self, plugin: Any, point: str, error: Exception) -> None:
        super().__init__(f"Plugin {plugin.name} failed at {point}: {type(error).__name__}: {error}")


def stage_of(error: Exception, otherwise: Stage = Stage.ATTEMPT) -> Stage:
    return Stage.PLUGIN if isinstance(error, PluginError) else otherwise


_PREFERENCES = ("NodeAffinity", "InterPodAffinity", "TaintToleration", "PlacementPreference")
_ANSWERS: dict[str, Any] = {
    "queue_sort": tuple,
    "pre_enqueue": Reason,
    "pre_filter": Reason,
    "pre_score": NoneType,
    "reserve": Reason,
    "permit": Reason | Wait,
}


def _checked(point: str, answer: Any) -> Any:
    """A wrong type is caught here, where the plugin is known, and not wherever it would do harm."""
    if not isinstance(answer, _ANSWERS.get(point, Effect)):
        raise TypeError(f"it cannot return {answer!r}")
    return answer


@dataclass(eq=False)
class Profile:
    """For each extension point, the plugins that have its method, in the order in which they run."""

    name: str
    sample: int  # percentageOfNodesToScore
    queue_sort: list[Any] = field(default_factory=list)
    pre_enqueue: list[Any] = field(default_factory=list)
    pre_filter: list[Any] = field(default_factory=list)
    filter: list[Any] = field(default_factory=list)
    post_filter: list[Any] = field(default_factory=list)
    demote: list[Any] = field(default_factory=list)
    pre_score: list[Any] = field(default_factory=list)
    score: list[Any] = field(default_factory=list)
    reserve: list[Any] = field(default_factory=list)
    unreserve: list[Any] = field(default_factory=list)
    permit: list[Any] = field(default_factory=list)
    pre_bind: list[Any] = field(default_factory=list)
    bind: list[Any] = field(default_factory=list)
    post_bind: list[Any] = field(default_factory=list)
    weights: dict[str, int] = field(default_factory=dict)
    preempts: bool = False  # by priority; reclaim is the Partitions' to switch on
    opaque: bool = False  # it has a plugin from outside, which may tell any two pods apart

    def run_queue_sort(self, pod: Pod) -> tuple[Any, ...]:
        key: tuple[Any, ...] = self._first("queue_sort", self.queue_sort, pod)
        return key

    def run_pre_filter(self, cycle: CycleState) -> Reason | None:
        """What rules the pod out, whatever the node."""
        reason: Reason | None = self._first("pre_enqueue", self.pre_enqueue, cycle.pod)
        return reason or self._first("pre_filter", self.pre_filter, cycle)

    def run_filter(self, cycle: CycleState) -> Mask:
        """The nodes that pass every filter. The cycle keeps the rejections, to explain a failure with."""
        blocked, cycle.rejections = ~cycle.cluster.nodes.present, []
        try:
            for plugin in self.filter:
                for reason, nodes in plugin.filter(cycle):
                    if not isinstance(reason, Reason):
                        raise TypeError(f"{reason!r} is not a Reason")
                    blocked |= nodes
                    cycle.rejections.append(Rejection(plugin.name, reason, nodes))
        except Exception as error:
            raise PluginError(plugin, "filter", error) from error
        return ~blocked

    def run_demote(self, cycle: CycleState, feasible: Mask) -> Mask:
        try:
            for plugin in self.demote:
                for _, nodes in plugin.demote(cycle):
                    if (others := feasible & ~nodes).any():
                        feasible = others
        except Exception as error:
            raise PluginError(plugin, "demote", error) from error
        return feasible

    def run_score(self, cycle: CycleState, nodes: Slots) -> Scores:
        self._first("pre_score", self.pre_score, cycle, nodes)
        return self._total(self.score, cycle, nodes)

    def run_preferences(self, cycle: CycleState, nodes: Slots) -> Scores:
        """The part of the score that the pod and its policies have asked for."""
        return self._total([each for each in self.score if each.name in _PREFERENCES], cycle, nodes)

    def _total(self, plugins: list[Any], cycle: CycleState, nodes: Slots) -> Scores:
        total = np.zeros(len(nodes))
        try:
            for plugin in plugins:
                if (scores := plugin.score(cycle, nodes)) is not None:
                    weight = self.weights[plugin.name]
                    total += scores if weight == 1 else scores * weight
        except Exception as error:
            raise PluginError(plugin, "score", error) from error
        return total

    def run_reserve(self, cycle: CycleState, node: str) -> Reason | None:
        reason: Reason | None = self._first("reserve", self.reserve, cycle, node)
        return reason

    def dry_run_reserve(self, cycle: CycleState, node: str) -> Reason | None:
        harmless = [each for each in self.reserve if each.reserves_in_dry_run]
        reason: Reason | None = self._first("reserve", harmless, cycle, node)
        return reason

    def dry_run_pre_bind(self, cycle: CycleState, node: str) -> Iterator[Effect]:
        """The writes that would store what `dry_run_reserve` has chosen."""
        return self._effects("pre_bind", [each for each in self.pre_bind if each.reserves_in_dry_run], cycle, node)

    def run_unreserve(self, cycle: CycleState, node: str) -> list[PluginError]:
        """Every plugin gets to undo its reservation, even if one before it raises."""
        errors = []
        for plugin in reversed(self.unreserve):
            try:
                plugin.unreserve(cycle, node)
            except Exception as error:
                errors.append(PluginError(plugin, "unreserve", error))
        return errors

    def run_permit(self, cycle: CycleState, node: str) -> Reason | dict[str, float]:
        """A reason to give the node up, or else the time-outs of the plugins that want to wait."""
        timeouts = {}
        for plugin in self.permit:
            answer = self._first("permit", [plugin], cycle, node)
            if isinstance(answer, Reason):
                return answer
            if answer is not None:
                timeouts[plugin.name] = answer.timeout
        return timeouts

    def run_post_filter(self, cycle: CycleState) -> list[Effect]:
        return list(self._effects("post_filter", self.post_filter, cycle))

    def run_pre_bind(self, cycle: CycleState, node: str) -> Iterator[Effect]:
        return self._effects("pre_bind", self.pre_bind, cycle, node)

    def run_bind(self, cycle: CycleState, node: str) -> Effect | None:
        effect: Effect | None = self._first("bind", self.bind, cycle, node)
        return effect

    def run_post_bind(self, cycle: CycleState, node: str) -> Iterator[Effect]:
        return self._effects("post_bind", self.post_bind, cycle, node)

    @staticmethod
    def _first(point: str, plugins: list[Any], *arguments: object) -> Any:
        try:
            for plugin in plugins:
                if (answer := getattr(plugin, point)(*arguments)) is not None:
                    return _checked(point, answer)
        except Exception as error:
            raise PluginError(plugin, point, error) from error
        return None

    @staticmethod
    def _effects(point: str, plugins: list[Any], *arguments: object) -> Iterator[Effect]:
        try:
            for plugin in plugins:
                for effect in getattr(plugin, point)(*arguments) or ():
                    yield _checked(point, effect)
        except Exception as error:
            raise PluginError(plugin, point, error) from error
