"""Fills GPU nodes one after another, so that whole nodes stay free for large jobs."""

import numpy as np

from heddle.cluster.arrays import Rows
from heddle.framework import MAX_SCORE, Cycle, Plugin, Scores, Slots
from heddle.model import names


class GpuPacking(Plugin):
    def pre_score(self, cycle: Cycle, nodes: Slots) -> None:
        cycle.packed = cycle.pod.requests.gpus > 0

    def score(self, cycle: Cycle, nodes: Slots) -> Scores | None:
        resources, requests = cycle.cluster.resources, cycle.pod.requests
        if not cycle.packed:
            return None
        gpu = next(name for name in names.GPUS if requests.get(name))

        def compute(rows: Rows) -> Scores:
            used = resources.used(gpu, rows) + requests.get(gpu)
            return used * MAX_SCORE / np.maximum(resources.allocatable(gpu)[rows], 1)

        return resources.derive((self, gpu, requests.get(gpu)), compute)[nodes]
