"""Array types, each with one element per node slot."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Amounts = NDArray[np.int64]
Scores = NDArray[np.float64]
Slots = NDArray[np.intp]
Rows = Slots | slice


def grown(array: NDArray[Any], size: int) -> NDArray[Any]:
    return np.pad(array, (0, size - len(array)))


def exact_sum(amounts: Amounts) -> int:
    """A thousand amounts can add up to more than 64 bits hold."""
    return sum(amounts.tolist())
