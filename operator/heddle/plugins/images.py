"""Prefers nodes that already have the pod's images."""

import numpy as np

from heddle.framework import MAX_SCORE, Plugin, Scores, Slots
from heddle.framework.cycle import CycleState
from heddle.framework.scores import TIE_BREAK

_NEGLIGIBLE, _PLENTY = 23 * 2**20, 1000 * 2**20  # bytes; the second for each container


def _tagged(image: str) -> str:
    return image if ":" in image.rpartition("/")[2] else f"{image}:latest"


class ImageLocality(Plugin):
    def score(self, cycle: CycleState, nodes: Slots) -> Scores | None:
        images, table, wanted = cycle.cluster.images, cycle.cluster.nodes, cycle.pod.footprint.images
        if not (images and (present := [name for name in map(_tagged, wanted) if images.nodes_with(name)])):
            return None
        # An image that few nodes have counts for less, or those nodes would draw every pod.
        total = np.count_nonzero(table.present)
        size = sum(
            np.floor(images.sizes(name, table.size)[nodes] * (images.nodes_with(name) / total)) for name in present
        )
        plenty = _PLENTY * len(wanted)
        scores: Scores = np.floor(
            MAX_SCORE * (np.clip(size, _NEGLIGIBLE, plenty) - _NEGLIGIBLE) / (plenty - _NEGLIGIBLE)
        )
        return scores * max(cycle.spreading, TIE_BREAK)
