"""Virtual time."""

import heapq
import itertools
import math
from collections.abc import Callable


class Clock:
    """Actions run in the order of their times and, at one time, in the order in which they were asked for."""

    def __init__(self, now: float) -> None:
        self.now = now
        self._actions: list[tuple[float, int, Callable[[], object]]] = []
        self._serial = itertools.count()

    @property
    def due(self) -> float:
        return self._actions[0][0] if self._actions else math.inf

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        heapq.heappush(self._actions, (self.now + seconds, next(self._serial), action))

    def run_next(self) -> None:
        heapq.heappop(self._actions)[2]()
