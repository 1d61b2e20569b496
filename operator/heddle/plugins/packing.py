"""Puts each pod where it strands the fewest GPUs (after Weng et al., "Beware of Fragmentation", USENIX ATC 2023).

A node's free GPUs are stranded for a shape of pod that cannot run there, for lack of CPU, memory or enough GPUs, or
because it must run on other nodes. The score is by how little a placement adds to that, over the typical shapes.
"""

from typing import NamedTuple

import numpy as np

from heddle.cluster.arrays import Mask, Rows
from heddle.cluster.state import Cluster
from heddle.cluster.workload import Typical
from heddle.framework import Cycle, Plugin, Scores, Slots
from heddle.framework.scores import TIE_BREAK
from heddle.model import names
from heddle.model.requests import Requests

# Every other score is in whole points, so all of this stays below one: any preference of the user's outweighs it.
_RANGE, _OFF_GPU_NODES = 0.4, 0.9
_FULLER_FIRST = 1e-4
_FEW = 32  # nodes; for more, it pays to find those that are alike


class _Picture(NamedTuple):
    """The typical shapes for one kind of GPU."""

    gpu: str
    sizes: Scores  # by GPUs, CPU and memory, then by shape
    weights: Scores  # by class of node, then by shape; zero where the shape may not run
    classes: Slots  # for each node


def _gpu_nodes(cluster: Cluster) -> Mask:
    def build() -> Mask:
        mask: Mask = sum(map(cluster.resources.allocatable, names.GPUS)) > np.zeros(cluster.nodes.size)
        return mask

    return cluster.nodes.cached(_gpu_nodes, build)


def _pictures(cluster: Cluster, typical: Typical, home: Mask) -> list[_Picture]:
    pictures = []
    for gpu in dict.fromkeys(shape.gpu for shape, _ in typical.counts):
        shapes = [(shape, count) for shape, count in typical.counts if shape.gpu == gpu]
        kinds = list(dict.fromkeys(shape.nodes for shape, _ in shapes))
        masks = np.array([cluster.nodes.mask(kind) for kind in kinds])
        kind_of = [kinds.index(shape.nodes) for shape, _ in shapes]
        # A shape that may use few of the GPUs misses each of them the more.
        supply = masks @ (cluster.resources.allocatable(gpu) * home)
        weights = (
            np.array([shape.gpus * count for shape, count in shapes])
            / np.maximum(supply[kind_of], 1)
            * (supply[kind_of] > 0)
        )
        _, firsts, classes = np.unique(
            (1 << np.arange(len(kinds), dtype=np.uint64)) @ masks, return_index=True, return_inverse=True
        )
        sizes = np.array([(shape.gpus, shape.cpu, shape.memory) for shape, _ in shapes], np.float64).T
        pictures.append(_Picture(gpu, sizes, masks[kind_of][:, firsts].T * (weights / (weights.sum() or 1)), classes))
    return pictures


def _stranded(picture: _Picture, free: Scores, classes: Slots) -> Scores:
    """`free` is by GPUs, CPU and memory, then by node."""
    runs = (free[:, :, None] >= picture.sizes[:, None, :]).all(axis=0)
    stranded: Scores = free[0] * (1 - (runs * picture.weights[classes]).sum(axis=1))
    return stranded


def _harm(cluster: Cluster, picture: _Picture, requests: Requests, rows: Rows) -> Scores:
    resources = (picture.gpu, "cpu", "memory")
    free = np.array([cluster.resources.free(resource)[rows] for resource in resources], np.float64)
    classes, alike = picture.classes[rows], slice(None)
    if len(classes) > _FEW:
        # Most nodes are empty or full. Any mix of the four numbers that seldom collides will do to find the rest.
        state = (free[0] > 0) * (free[0] * np.pi + free[1] * np.e**4 + free[2] * 2.0**-19.5 + classes * np.euler_gamma)
        _, firsts, alike = np.unique(state, return_index=True, return_inverse=True)  # type: ignore[assignment]
        free, classes = free[:, firsts], classes[firsts]
    free[0] = free[0].clip(min=0)
    after = free - np.array([requests.get(resource) for resource in resources])[:, None]
    both = _stranded(picture, np.concatenate((after, free), axis=1), np.concatenate((classes, classes)))
    harm: Scores = both[: len(classes)] - both[len(classes) :] + _FULLER_FIRST * free[0]
    return harm[alike]


class GpuPacking(Plugin):
    def pre_score(self, cycle: Cycle, nodes: Slots) -> None:
        if cycle.pod.requests.gpus:
            cycle.spreading = 0
        elif _gpu_nodes(cycle.cluster)[nodes].any():
            cycle.spreading = TIE_BREAK

    def score(self, cycle: Cycle, nodes: Slots) -> Scores | None:
        cluster, requests = cycle.cluster, cycle.pod.requests
        if not requests.gpus and not (with_gpus := _gpu_nodes(cluster)[nodes]).all():
            return np.where(with_gpus, 0, _OFF_GPU_NODES) if with_gpus.any() else None
        # A borrower must spare the shapes of the partition that it is in.
        partition = node.partition if (node := cluster.nodes.records[int(nodes[0])]) else names.DEFAULT
        typical = cluster.workload.typical(partition)
        pictures = cluster.nodes.cached(typical, lambda: _pictures(cluster, typical, cluster.nodes.members(partition)))
        if not pictures:
            return None

        def compute(rows: Rows) -> Scores:
            harm = np.sum([_harm(cluster, picture, requests, rows) for picture in pictures], axis=0)
            # Any falling curve between 0 and 1 keeps the order, and this one needs no look at the other nodes.
            scores: Scores = _RANGE * (0.5 - np.arctan(harm.round(9) / 8) / np.pi)
            return scores

        return cluster.resources.derive((typical, cluster.nodes.version, requests), compute)[nodes]
