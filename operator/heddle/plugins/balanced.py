"""Prefers nodes on which the pod leaves the resources about equally used."""

import numpy as np

from heddle.api.schema import Model
from heddle.cluster.arrays import Rows
from heddle.framework import MAX_SCORE, Plugin, Scores, Slots
from heddle.framework.cycle import CycleState
from heddle.model.wire import Json
from heddle.plugins.fit import CPU_AND_MEMORY, Weighted, considered


class BalancedArgs(Model):
    resources: list[Weighted] = []


class NodeResourcesBalancedAllocation(Plugin):
    def __init__(self, args: Json) -> None:
        self._resources = BalancedArgs.model_validate(args).resources or CPU_AND_MEMORY

    def score(self, cycle: CycleState, nodes: Slots) -> Scores | None:
        resources, requests = cycle.cluster.resources, cycle.pod.requests
        if not cycle.spreading or not any(requests.get(each.name) for each in self._resources):
            return None

        def compute(rows: Rows) -> Scores:
            names = [each.name for each in considered(self._resources, requests)]
            offered = np.array([resources.allocatable(name)[rows] for name in names])
            used = np.array([resources.used(name, rows) + requests.get(name) for name in names])
            shares, present = np.minimum(used, offered) / np.maximum(offered, 1), offered > 0
            count = np.maximum(present.sum(axis=0), 1)
            if len(names) == 2:  # kube-scheduler's formula for two, which rounds differently
                deviation = np.abs(shares[0] - shares[1]) / 2 * (count == 2)
            else:
                deviation = np.sqrt((((shares - shares.sum(axis=0) / count) * present) ** 2).sum(axis=0) / count)
            scores: Scores = np.floor((1 - deviation) * MAX_SCORE)
            return scores

        return resources.derive((self, requests), compute)[nodes] * cycle.spreading
