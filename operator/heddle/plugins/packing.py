"""Puts each pod where it strands the fewest GPUs (after Weng et al., "Beware of Fragmentation", USENIX ATC 2023).

A node's free GPUs are stranded for a shape of pod that cannot run there, for lack of CPU, memory or enough GPUs, or
because it must run on other nodes. The score is by how little a placement adds to that, over the typical shapes.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from heddle.cluster.arrays import Amounts, Mask, Rows
from heddle.cluster.shapes import TYPICAL, WorkloadProfile
from heddle.cluster.state import Cluster
from heddle.framework import Plugin, Scores, Slots
from heddle.framework.cycle import CycleState
from heddle.framework.scores import TIE_BREAK
from heddle.model import names
from heddle.model.requests import Requests

# Every other score is in whole points, so all of this stays below one: any preference of the user's outweighs it.
_RANGE, _OFF_GPU_NODES = 0.4, 0.9
_FULLER_FIRST = 1e-4
_NOTHING = Requests((), (), ())

Shapes = NDArray[np.uint64]  # a set of typical shapes, one bit for each
_BITS = 1 << np.arange(TYPICAL, dtype=np.uint64)
_OCTETS = np.arange(256)[:, None] >> np.arange(8) & 1  # the bits of each byte


@dataclass(eq=False)
class _FragmentationTable:
    """The typical shapes for one kind of GPU."""

    resources: tuple[str, ...]  # that GPU, CPU and memory
    thresholds: list[tuple[Amounts, Shapes]]  # by resource: the sizes in order, and who fits below each and above all
    allowed: Shapes  # on each node
    weights: Scores  # for each byte of a set, by its value

    def state(self, cluster: Cluster, slot: int) -> tuple[int, ...]:
        """All that a node's score depends on."""
        return self.allowed.item(slot), *[cluster.resources.free(resource).item(slot) for resource in self.resources]


def _gpu_nodes(cluster: Cluster) -> Mask:
    def build() -> Mask:
        mask: Mask = sum(map(cluster.resources.allocatable, names.GPUS)) > np.zeros(cluster.nodes.size)
        return mask

    return cluster.nodes.cached(_gpu_nodes, build)


def _tables(cluster: Cluster, profile: WorkloadProfile, home: Mask) -> list[_FragmentationTable]:
    tables = []
    for gpu in dict.fromkeys(shape.gpu for shape, _ in profile.counts):
        shapes = [(shape, count) for shape, count in profile.counts if shape.gpu == gpu]
        kinds = list(dict.fromkeys(shape.nodes for shape, _ in shapes))
        masks = np.array([cluster.nodes.mask(kind) for kind in kinds])
        kind_of = [kinds.index(shape.nodes) for shape, _ in shapes]
        # A shape that may use few of the GPUs misses each of them the more.
        supply = masks @ (cluster.resources.allocatable(gpu) * home).astype(np.float64)
        weights = (
            np.array([shape.gpus * count for shape, count in shapes], np.float64)
            / np.maximum(supply[kind_of], 1)
            * (supply[kind_of] > 0)
        )
        bits, thresholds = _BITS[: len(shapes)], []
        for sizes in np.array([(shape.gpus, shape.cpu, shape.memory) for shape, _ in shapes]).T:
            steps = np.unique(sizes)
            thresholds.append((steps, (sizes <= np.append(-1, steps)[:, None]) @ bits))
        allowed = (np.arange(len(kinds))[:, None] == kind_of) @ bits @ masks
        by_byte = np.pad(weights / (weights.sum() or 1), (0, -len(shapes) % 8)).reshape(-1, 8) @ _OCTETS.T
        tables.append(_FragmentationTable((gpu, "cpu", "memory"), thresholds, allowed, by_byte))
    return tables


def _stranded(cluster: Cluster, table: _FragmentationTable, requests: Requests, rows: Rows) -> Scores:
    """With these requests added to each node."""
    free = [cluster.resources.free(resource)[rows] - requests.get(resource) for resource in table.resources]
    runs = table.allowed[rows]
    for (steps, fitting), amounts in zip(table.thresholds, free, strict=True):
        runs = runs & fitting.take(steps.searchsorted(amounts, "right"))
    octets = runs.astype("<u8", copy=False).view(np.uint8)
    usable = reduce(np.add, (weights.take(octets[number::8]) for number, weights in enumerate(table.weights)))
    stranded: Scores = np.maximum(free[0], 0) * (1 - usable)
    return stranded


def _fragmentation_delta(cluster: Cluster, table: _FragmentationTable, requests: Requests, rows: Rows) -> Scores:
    def as_it_is(rows: Rows) -> Scores:
        idle = cluster.resources.free(table.resources[0])[rows]
        return _stranded(cluster, table, _NOTHING, rows) - _FULLER_FIRST * np.maximum(idle, 0)

    return _stranded(cluster, table, requests, rows) - cluster.resources.derive(table, as_it_is)[rows]


class GpuPacking(Plugin):
    def pre_score(self, cycle: CycleState, nodes: Slots) -> None:
        if cycle.pod.requests.gpus:
            cycle.spreading = 0
        elif _gpu_nodes(cycle.cluster)[nodes].any():
            cycle.spreading = TIE_BREAK

    def score(self, cycle: CycleState, nodes: Slots) -> Scores | None:
        cluster, requests = cycle.cluster, cycle.pod.requests
        if not requests.gpus and not (with_gpus := _gpu_nodes(cluster)[nodes]).all():
            return np.where(with_gpus, 0, _OFF_GPU_NODES) if with_gpus.any() else None
        # A borrower must spare the shapes of the partition that it is in.
        partition = node.partition if (node := cluster.nodes.records[int(nodes[0])]) else names.DEFAULT
        profile = cluster.shapes.profile(partition)
        tables = cluster.nodes.cached(
            (profile, partition), lambda: _tables(cluster, profile, cluster.nodes.members(partition))
        )
        if not tables:
            return None
        known = cluster.nodes.side_cache((_fragmentation_delta, profile), limit=1024)

        def compute(rows: Rows) -> Scores:
            delta = reduce(np.add, (_fragmentation_delta(cluster, table, requests, rows) for table in tables)).round(9)
            # Any falling curve between 0 and 1 keeps the order, and this one needs no look at the other nodes.
            scores: Scores = _RANGE / 2 * (1 - delta / (8 + np.abs(delta)))
            return scores

        def recall(rows: Rows) -> Scores:
            """Mostly one node has changed, and to a state that others have been in."""
            if isinstance(rows, slice) or len(rows) > 1:
                return compute(rows)
            state = (requests, *(each.state(cluster, rows[0]) for each in tables))
            scores: Scores = known.fetch(state, lambda: compute(rows))
            return scores

        return cluster.resources.derive((profile, requests), recall, reads=[cluster.nodes]).take(nodes)
