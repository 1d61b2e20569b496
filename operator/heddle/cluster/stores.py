"""The objects that rules read, but that are no accounts."""

from collections.abc import Callable, Collection, Hashable
from typing import Generic, TypeVar

from heddle.model import devices, groups, storage, workloads
from heddle.model.pod import Pod

R = TypeVar("R")
S = TypeVar("S", workloads.SelectsByMap, workloads.DisruptionBudget)


class Store(dict[str, R], Generic[R]):
    """Records by NAME or NAMESPACE/NAME."""

    def __init__(self) -> None:
        self.version = 0
        self._indexes: dict[Callable[[R], Hashable], dict[Hashable, dict[str, R]]] = {}

    def put(self, key: str, record: R) -> None:
        if key in self:
            self._unfile(key)
        self[key] = record
        self.version += 1
        for by, index in self._indexes.items():
            index.setdefault(by(record), {})[key] = record

    def drop(self, key: str) -> None:
        self._unfile(key)
        del self[key]
        self.version += 1

    def group(self, by: Callable[[R], Hashable], name: Hashable) -> Collection[R]:
        """The records for which `by` gives this name. `by` stands for the index, so pass the same one each time."""
        if by not in self._indexes:
            index = self._indexes[by] = {}
            for key, record in self.items():
                index.setdefault(by(record), {})[key] = record
        return self._indexes[by].get(name, {}).values()

    def _unfile(self, key: str) -> None:
        for by, index in self._indexes.items():
            del index[name := by(self[key])][key]
            if not index[name]:
                del index[name]


def _first_label(record: workloads.SelectsByMap | workloads.DisruptionBudget) -> Hashable:
    return record.metadata.namespace, next(iter(record.required_labels.items()), None)


def may_select(store: Store[S], pod: Pod) -> list[S]:
    """Narrows a namespace's thousands of Services or budgets down to a few, by one label of each selector."""
    pairs = (None, *pod.labels.items()) if store else ()
    return [record for pair in pairs for record in store.group(_first_label, (pod.namespace, pair))]


class Stores:
    """One store for each kind, equal to what the watches have delivered."""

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
