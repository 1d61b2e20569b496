"""The regions of the cluster to try a gang in, the best first."""

from collections.abc import Iterator

import numpy as np

from heddle.cluster.arrays import Amounts, Mask, Scores
from heddle.cluster.nodes import Column

# For each pod set: how many there are, and how many each node could take.
Rooms = list[tuple[int, Amounts]]


class Domains:
    """How many of a gang's pods each domain, such as a rack, could take. A domain is known by its code."""

    def __init__(self, column: Column[str], rooms: Rooms) -> None:
        self._column, self._counts = column, np.array([count for count, _ in rooms])[:, None]
        self.room: Scores = np.array([column.totals(room) for _, room in rooms])  # by pod set, then domain
        self.fit: Scores = np.minimum(self.room, self._counts).sum(axis=0)
        self.slack: Scores = self.room.sum(axis=0)

    def mask(self, *codes: int) -> Mask:
        return np.isin(self._column.codes, codes)

    def roomiest(self) -> Mask:
        return self.mask(int(self.fit.argmax())) if self.fit.any() else self.mask()

    def tightest(self, minimum: int) -> list[int]:
        """Those that may hold the minimum: first those that hold the most, and among them the fullest."""
        order = np.lexsort((self.slack, -self.fit))
        return [int(code) for code in order[self.fit[order] >= minimum]]

    def fewest(self, wanted: int) -> Iterator[Mask]:
        """Unions of domains: the fewest that may hold so many pods, and then ever more."""
        order = np.lexsort((-self.slack, -self.fit))
        order = order[self.fit[order] > 0]
        enough = np.flatnonzero(np.minimum(self.room[:, order].cumsum(axis=1), self._counts).sum(axis=0) >= wanted)
        if not len(enough):
            return
        count = int(enough[0])
        # The largest domains are used up, so the last may as well be the smallest that will do.
        taken, rest = order[:count], order[count:]
        completing = (
            np.minimum(self.room[:, taken].sum(axis=1)[:, None] + self.room[:, rest], self._counts).sum(axis=0)
            >= wanted
        )
        yield self.mask(*taken, rest[completing][-1])
        while (count := 2 * count + 1) < len(order):
            yield self.mask(*order[: count + 1])
