"""Whose pods are on the nodes of each named partition."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from heddle.api.partition import Partition
from heddle.cluster.allocation import Allocation
from heddle.cluster.nodes import Nodes
from heddle.match.facts import namespace_facts
from heddle.model import names
from heddle.model.wire import NO_LABELS, Labels


class Tenants:
    """A ledger of the pods that have a queue, on the nodes outside the default partition."""

    def __init__(self, nodes: Nodes, namespaces: Mapping[str, Labels]) -> None:
        self._nodes, self._namespaces = nodes, namespaces
        # By partition, then by namespace and whether they are borrowers there.
        self._pods: dict[str, dict[tuple[str, bool], set[Allocation]]] = defaultdict(lambda: defaultdict(set))

    def trespassers(self, partition: Partition) -> Iterator[Allocation]:
        """Pods of namespaces that it does not admit, and borrowers where it does not lend."""
        for (namespace, borrowers), pods in self._pods[partition.name].items():
            admitted = partition.admits.matches(namespace_facts(namespace, self._namespaces.get(namespace, NO_LABELS)))
            if not admitted or (borrowers and not partition.shared):
                yield from pods

    def charge(self, allocation: Allocation, sign: int) -> None:
        node = self._nodes.records[allocation.slot]
        if node and node.partition != names.DEFAULT and allocation.decision.queue:
            groups, key = self._pods[node.partition], (allocation.pod.namespace, allocation.borrows(node.partition))
            if sign > 0:
                groups[key].add(allocation)
            elif len(groups[key]) > 1:
                groups[key].remove(allocation)
            else:
                del groups[key]
