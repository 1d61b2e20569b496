"""What an outside plugin sees of a cycle and of the cluster. Nothing here lets it change the scheduler's accounts."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from heddle.cluster.allocation import Allocation, State
from heddle.cluster.arrays import Amounts, Mask
from heddle.cluster.nodes import Column, Nodes
from heddle.cluster.resources import Resources
from heddle.cluster.state import Cluster
from heddle.framework.cycle import CycleState
from heddle.framework.diagnosis import Rejection
from heddle.framework.permit import WaitingPod
from heddle.model.decision import Decision
from heddle.model.pod import Pod
from heddle.policy.settings import Settings

T = TypeVar("T")


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """A copy, since `ufunc.at` writes whatever the flag says."""
    copy = array.copy()
    copy.flags.writeable = False
    return copy


class BySlot(Sequence[T], Generic[T]):
    """A view of a list that has an item for each slot."""

    def __init__(self, items: Sequence[Any], shown: Callable[[Any], T]) -> None:
        self._items, self._shown = items, shown

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, slot: Any) -> Any:
        found = self._items[slot]
        return list(map(self._shown, found)) if isinstance(slot, slice) else self._shown(found)


class Label:
    def __init__(self, column: Column[str]) -> None:
        self._column = column

    def map(self, function: Callable[[str | None], Any], dtype: DTypeLike = np.bool_) -> NDArray[Any]:
        """A function of the label's value for every node. It is called once for each distinct value."""
        return self._column.map(function, dtype)


class NodesView:
    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self.names: Sequence[str] = BySlot(nodes.names, str)
        self.slots: Mapping[str, int] = MappingProxyType(nodes.slots)

    @property
    def present(self) -> Mask:
        return read_only(self._nodes.present)

    def label(self, key: str) -> Label:
        return Label(self._nodes.label(key))


class ResourcesView:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources

    def free(self, resource: str) -> Amounts:
        return read_only(self._resources.free(resource))

    def allocatable(self, resource: str) -> Amounts:
        return read_only(self._resources.allocatable(resource))


class Resident(NamedTuple):
    """An allocation, as it was when it was read."""

    pod: Pod
    decision: Decision
    slot: int
    state: State
    held: bool


def _residents(allocations: Mapping[str, Allocation]) -> Mapping[str, Resident]:
    return {
        uid: Resident(each.pod, each.decision, each.slot, each.state, each.held) for uid, each in allocations.items()
    }


class ClusterView:
    def __init__(self, cluster: Cluster) -> None:
        self.nodes = NodesView(cluster.nodes)
        self.resources = ResourcesView(cluster.resources)
        self.residents: Sequence[Mapping[str, Resident]] = BySlot(cluster.residents, _residents)


class Cycle:
    """One try to place one pod."""

    def __init__(self, cycle: CycleState) -> None:
        self._cycle = cycle
        self.pod: Pod = cycle.pod
        self.settings: Settings = cycle.settings
        self.now: float = cycle.now
        self.state: dict[str, Any] = cycle.state
        """Plugins' notes for their later points, each under the plugin's name."""
        self.waiting: Mapping[str, WaitingPod] = MappingProxyType(cycle.waiting)
        """The pods that wait for a Permit plugin, by uid."""

    @cached_property
    def cluster(self) -> ClusterView:
        return ClusterView(self._cycle.cluster)

    @property
    def rejections(self) -> list[Rejection]:
        """For PostFilter: each reason for which a filter ruled nodes out."""
        return [each._replace(nodes=read_only(each.nodes)) for each in self._cycle.rejections]
