"""The objects that rules read, but that are no accounts."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from heddle.model import devices, groups, storage, workloads

R = TypeVar("R")
T = TypeVar("T")


class Store(dict[str, R], Generic[R]):
    """Records by NAME or NAMESPACE/NAME."""

    def __init__(self) -> None:
        self.version = 0
        self._views: dict[object, Any] = {}

    def changed(self) -> None:
        self.version += 1
        self._views.clear()

    def grouped(self, key: Callable[[R], str]) -> dict[str, list[R]]:
        """Kept until the store changes. `key` names the grouping, so pass the same function each time."""
        if key not in self._views:
            groups: dict[str, list[R]] = {}
            for record in self.values():
                groups.setdefault(key(record), []).append(record)
            self._views[key] = groups
        view: dict[str, list[R]] = self._views[key]
        return view


class Stores:
    def __init__(self) -> None:
        self.claims = Store[storage.Claim]()
        self.volumes = Store[storage.PersistentVolume]()
        self.storage_classes = Store[storage.StorageClass]()
        self.csi_drivers = Store[storage.CsiDriver]()
        self.csi_nodes = Store[storage.CsiNode]()
        self.capacities = Store[storage.Capacity]()
        self.attachments = Store[storage.Attachment]()
        self.slices = Store[devices.Slice]()
        self.device_classes = Store[devices.DeviceClass]()
        self.claim_templates = Store[devices.ClaimTemplate]()
        self.services = Store[workloads.SelectsByMap]()
        self.replication_controllers = Store[workloads.SelectsByMap]()
        self.replica_sets = Store[workloads.Selects]()
        self.stateful_sets = Store[workloads.Selects]()
        self.daemon_sets = Store[workloads.DaemonSet]()
        self.disruption_budgets = Store[workloads.DisruptionBudget]()
        self.jobs = Store[groups.Job]()
        self.pod_groups = {convention: Store[groups.PodGroup]() for convention in groups.CONVENTIONS}

    def selecting(self, kind: str) -> Store[workloads.Selects] | None:
        """The owners of that kind, if it is one with a selector and replicas."""
        return {"ReplicaSet": self.replica_sets, "StatefulSet": self.stateful_sets}.get(kind)
