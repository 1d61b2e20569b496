"""Array types, each with one element per node slot, and the bounded cache that derived arrays live in."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Amounts = NDArray[np.int64]
Scores = NDArray[np.float64]
Slots = NDArray[np.intp]
Rows = Slots | slice

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


def grown(array: NDArray[Any], size: int) -> NDArray[Any]:
    return np.pad(array, (0, size - len(array)))


def exact_sum(amounts: Amounts) -> int:
    """A thousand amounts can add up to more than 64 bits hold."""
    return sum(amounts.tolist())


class Recent(OrderedDict[K, V], Generic[K, V]):
    """Keeps the values that were used last."""

    def __init__(self, limit: int, on_drop: Callable[[K], None] = lambda _: None) -> None:
        super().__init__()
        self.limit, self._on_drop = limit, on_drop

    def fetch(self, key: K, build: Callable[[], V]) -> V:
        if key in self:
            self.move_to_end(key)
            return self[key]
        value = self[key] = build()
        while len(self) > self.limit:
            self._on_drop(self.popitem(last=False)[0])
        return value
