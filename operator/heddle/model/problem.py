"""Why a resource is not Ready."""

from collections.abc import Iterable
from typing import NamedTuple


class Problem(NamedTuple):
    reason: str
    message: str


def listing(items: Iterable[str], most: int = 5) -> str:
    ordered = sorted(items)
    return ", ".join(ordered[:most]) + (f" and {len(ordered) - most} more" if len(ordered) > most else "")
