"""Which nodes have which container images."""

import numpy as np

from heddle.cluster.arrays import Scores
from heddle.model.caches import Cache
from heddle.model.node import Image


class Images:
    """It always agrees with the nodes' last image lists."""

    def __init__(self) -> None:
        self._sizes: dict[str, dict[int, int]] = {}  # by name, then slot
        self._arrays = Cache[str, Scores](128)

    def __bool__(self) -> bool:
        return bool(self._sizes)

    def replace(self, slot: int, before: tuple[Image, ...], after: tuple[Image, ...]) -> None:
        old, new = (
            {name: image.size_bytes for image in images for name in image.names or ()} for images in (before, after)
        )
        for name in {name for name, _ in old.items() ^ new.items()}:
            self._arrays.pop(name, None)
            if name in new:
                self._sizes.setdefault(name, {})[slot] = new[name]
            elif len(self._sizes[name]) > 1:
                del self._sizes[name][slot]
            else:
                del self._sizes[name]

    def nodes_with(self, name: str) -> int:
        return len(self._sizes.get(name, ()))

    def sizes(self, name: str, slots: int) -> Scores:
        """The image's size on each node, or zero."""

        def build() -> Scores:
            sizes = np.zeros(slots)
            sizes[list(self._sizes[name])] = list(self._sizes[name].values())
            return sizes

        if name in self._arrays and len(self._arrays[name]) != slots:
            self._arrays.clear()
        return self._arrays.fetch(name, build)
