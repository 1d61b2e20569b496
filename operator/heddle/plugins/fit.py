"""A pod's requests must fit, and how full they leave a node is its score."""

from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from heddle.api.schema import Model, Rule
from heddle.cluster.arrays import Rows
from heddle.framework import MAX_SCORE, Plugin, Rejections, Scores, Slots, reasons
from heddle.framework.cycle import CycleState
from heddle.model import names
from heddle.model.requests import SCORED, Requests
from heddle.model.wire import Json


class Weighted(Model):
    name: str
    weight: Annotated[int, Field(ge=0, le=100)] = 1


CPU_AND_MEMORY = [Weighted(name="cpu"), Weighted(name="memory")]


def considered(resources: list[Weighted], requests: Requests) -> list[Weighted]:
    """An extended resource counts only for the pods that ask for it."""
    return [
        each for each in resources if each.name in ("cpu", "memory", "ephemeral-storage") or requests.get(each.name)
    ]


class Point(Model):
    utilization: Annotated[int, Field(ge=0, le=100)] = 0
    score: Annotated[int, Field(ge=0, le=10)] = 0


class Ratio(Model):
    shape: Annotated[list[Point], Field(min_length=1)]

    rules = (
        Rule(
            "the shape's utilization must rise from point to point",
            "",
            lambda self: all(left.utilization < right.utilization for left, right in pairwise(self.shape)),
        ),
    )

    def table(self) -> Scores:
        """The score at each whole percentage."""
        scores = np.full(101, self.shape[0].score * 10.0)
        for left, right in pairwise(self.shape):
            run = right.utilization - left.utilization
            steps = np.arange(101 - left.utilization).clip(max=run)
            scores[left.utilization :] = left.score * 10 + np.trunc((right.score - left.score) * 10 * steps / run)
        return scores


class Strategy(Model):
    type: Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"] = "LeastAllocated"
    resources: list[Weighted] = []
    requested_to_capacity_ratio: Ratio | None = None

    rules = (
        Rule(
            "RequestedToCapacityRatio needs requestedToCapacityRatio.shape",
            "",
            lambda self: self.type != "RequestedToCapacityRatio" or self.requested_to_capacity_ratio,
        ),
    )


class FitArgs(Model):
    ignored_resources: list[str] = []
    ignored_resource_groups: list[str] = []
    scoring_strategy: Strategy = Strategy()


class NodeResourcesFit(Plugin):
    def __init__(self, args: Json) -> None:
        self._args = FitArgs.model_validate(args)
        self._strategy = self._args.scoring_strategy
        ratio = self._strategy.requested_to_capacity_ratio
        self._table = ratio.table() if ratio and self._strategy.type == "RequestedToCapacityRatio" else None
        self._ignores = bool(self._args.ignored_resources or self._args.ignored_resource_groups)

    def filter(self, cycle: CycleState) -> Rejections:
        free = cycle.cluster.resources.free
        for resource, amount in cycle.pod.requests.amounts:
            if not (
                (cycle.pod.claims and resource.startswith(names.DEVICES)) or (self._ignores and self._ignored(resource))
            ):
                yield reasons.shortage(resource), free(resource) < amount

    def score(self, cycle: CycleState, nodes: Slots) -> Scores | None:
        if not cycle.spreading:
            return None
        resources, requests = cycle.cluster.resources, cycle.pod.requests

        def compute(rows: Rows) -> Scores:
            total = weights = np.zeros(len(resources.free("pods")[rows]))
            for each in considered(self._strategy.resources or CPU_AND_MEMORY, requests):
                counted = SCORED.get(each.name, each.name)
                offered = resources.allocatable(each.name)[rows]
                used = np.minimum(resources.used(counted, rows) + requests.get(counted), offered)
                amount = offered - used if self._strategy.type == "LeastAllocated" else used
                score = np.floor(amount * float(MAX_SCORE) / np.maximum(offered, 1))
                counts = offered > 0
                if self._table is not None:
                    score = self._table[score.astype(np.intp)] * counts
                    counts = score > 0
                total, weights = total + score * (each.weight or 1), weights + counts * (each.weight or 1)
            mean = total / np.maximum(weights, 1)
            return np.floor(mean if self._table is None else mean + 0.5)

        return resources.derive((self, requests), compute)[nodes] * cycle.spreading

    def _ignored(self, resource: str) -> bool:
        group, extended, _ = resource.partition("/")
        return bool(extended) and (
            resource in self._args.ignored_resources or group in self._args.ignored_resource_groups
        )
