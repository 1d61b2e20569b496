"""Keeps track of which nodes differ from what is desired, and of the pods under NoExecute taints."""

from collections.abc import Callable

from heddle.cluster.state import Cluster
from heddle.model.node import Node
from heddle.model.pod import Pod
from heddle.model.taints import Taint
from heddle.model.wire import Json
from heddle.nodes.deadlines import Deadlines
from heddle.nodes.desired import DesiredNodes
from heddle.nodes.ownership import Clash


class Labeller:
    """A node is `outdated` from the review that finds it so until a version of it arrives that needs no patch.

    At most one patch is on its way for each. While that would move pods, the node takes none.
    """

    def __init__(self, cluster: Cluster, on_updated: Callable[[], None]) -> None:
        self._cluster, self._on_updated = cluster, on_updated
        self.desired = DesiredNodes(cluster.catalog, cluster.pods_on, cluster.stores.daemon_sets)
        self.deadlines = Deadlines()
        self.outdated: set[str] = set()  # nodes that need a patch
        self.to_write: dict[str, None] = {}  # those of them with no patch on its way
        self.clashes: dict[str, list[Clash]] = {}  # by node
        self.refusals: dict[str, str] = {}  # by node: why the API server would not take its patch
        self._evicting: dict[str, list[Taint]] = {}
        self._unreviewed: dict[str, None] = {}

    @property
    def due(self) -> float:
        return 0.0 if self._unreviewed else self.desired.due

    def put(self, node: Node, changed: bool) -> None:
        self.desired.put(node)
        # Any new version ends the patch that was on its way: it either made this version or lost to it.
        if changed or node.name in self.outdated:
            self._unreviewed[node.name] = None

    def drop(self, name: str) -> None:
        self.desired.drop(name)
        self._unreviewed.pop(name, None)
        self._up_to_date(name)
        self.clashes.pop(name, None)
        self._set_evicting(name, [])

    def step(self, now: float) -> bool:
        if self.desired.due <= now:
            self._unreviewed.update(dict.fromkeys(self.desired.recompute(now)))
        nodes = self._cluster.nodes
        for name in self._unreviewed:
            edit = self.desired.edit(name, now)
            assert edit is not None
            if edit.patch:
                self.outdated.add(name)
                self.to_write[name] = None
            else:
                self._up_to_date(name)
            if edit.clashes:
                self.clashes[name] = edit.clashes
            else:
                self.clashes.pop(name, None)
            if nodes.updating[nodes.slots[name]] and not edit.moves_pods:
                self._on_updated()
            elif edit.moves_pods and not nodes.updating[nodes.slots[name]]:
                nodes.updating_since = now
            nodes.updating[nodes.slots[name]] = edit.moves_pods
            self._set_evicting(name, self.desired.evicting(name))
        self._unreviewed.clear()
        return True

    def next_patch(self, now: float) -> tuple[str, Json] | None:
        """Worked out at the last moment, from the newest version of the node."""
        while self.to_write:
            name, _ = self.to_write.popitem()
            if (edit := self.desired.edit(name, now)) and edit.patch:
                return name, edit.patch
        return None

    def refused(self, name: str, why: str) -> None:
        if name in self.outdated:
            self.refusals[name] = why

    def retry(self, name: str) -> None:
        if name in self.outdated:
            self.to_write[name] = None

    def watch_deadline(self, pod: Pod) -> None:
        if pod.node in self._evicting:
            self.deadlines.update(pod, self._evicting[pod.node])

    def _up_to_date(self, name: str) -> None:
        self.outdated.discard(name)
        self.to_write.pop(name, None)
        self.refusals.pop(name, None)

    def _set_evicting(self, name: str, taints: list[Taint]) -> None:
        if taints != self._evicting.pop(name, []):
            for pod in self._cluster.pods_on(name):
                if pod.node:
                    self.deadlines.update(pod, taints)
        if taints:
            self._evicting[name] = taints
