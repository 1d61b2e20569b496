"""The shapes of GPU pod that each partition typically gets, learnt from the pods seen so far."""

from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from heddle.match.expr import Expr
from heddle.match.selectors import required_nodes
from heddle.model import names
from heddle.model.pod import Pod
from heddle.model.requests import Requests
from heddle.model.wire import SHARING

TYPICAL = 64  # shapes
MEMORY = 20_000  # pods; then all counts are halved, so that the histogram follows the workload
_PRECISION = 5  # bits of cpu and memory that tell shapes apart


class Shape(NamedTuple):
    gpu: str
    gpus: int
    cpu: int
    memory: int
    nodes: Expr


@dataclass(eq=False)
class WorkloadProfile:
    """A snapshot that stays as it is, so that what is computed from it can be kept."""

    counts: list[tuple[Shape, int]]


@dataclass
class _Seen:
    counts: Counter[Shape] = field(default_factory=Counter)
    total: int = 0
    since_profile: int = 0
    profile: WorkloadProfile = field(default_factory=lambda: WorkloadProfile([]))


def _coarse(amount: int) -> int:
    shift = max(amount.bit_length() - _PRECISION, 0)
    return -(-amount >> shift) << shift


@lru_cache(maxsize=SHARING)
def _size(requests: Requests) -> tuple[str, int, int, int] | None:
    gpu = next((name for name, _ in requests.amounts if name in names.GPUS), None)
    return (gpu, requests.get(gpu), _coarse(requests.get("cpu")), _coarse(requests.get("memory"))) if gpu else None


class ShapeHistogram:
    def __init__(self) -> None:
        self._seen: dict[str, _Seen] = {}

    def see(self, pod: Pod, partition: str) -> None:
        if size := _size(pod.requests):
            seen = self._seen.get(partition) or self._seen.setdefault(partition, _Seen())
            seen.counts[Shape(*size, required_nodes(pod.spec))] += 1
            seen.total, seen.since_profile = seen.total + 1, seen.since_profile + 1
            if seen.total > MEMORY:
                seen.counts = Counter(
                    {shape: (count + 1) // 2 for shape, count in seen.counts.most_common(MEMORY // 8)}
                )
                seen.total = seen.counts.total()

    def profile(self, partition: str) -> WorkloadProfile:
        """Those that ask for the most GPUs in all. It is drawn anew whenever a tenth of the pods are new."""
        seen = self._seen.get(partition, _NOTHING)
        if seen.since_profile * 10 > seen.total:
            ranked = sorted(seen.counts.items(), key=lambda pair: -pair[0].gpus * pair[1])
            seen.profile, seen.since_profile = WorkloadProfile(ranked[:TYPICAL]), 0
        return seen.profile


_NOTHING = _Seen()
