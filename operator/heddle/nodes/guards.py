"""The two checks that hold a taint back: node agents that it would shut out, and the blast radius."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import msgspec

from heddle.api.node_settings import NodeSettings
from heddle.model.pod import Pod
from heddle.model.problem import Problem, listing
from heddle.model.taints import Taint, patience, tolerated
from heddle.model.workloads import DaemonSet

BLAST_WINDOW = 3600.0
BLAST_SHARE = 0.1
BLAST_FLOOR = 3

PodsOn = Callable[[str], Iterable[Pod]]


def shut_out(
    node_settings: NodeSettings,
    taint: Taint,
    nodes: Iterable[str],
    pods_on: PodsOn,
    daemon_sets: Mapping[str, DaemonSet],
) -> Problem | None:
    if "*" in node_settings.allow_shut_out:
        return None
    # The template counts too: it is what the user fixes, and its pods follow later.
    running = {(pod.daemon_set, pod.spec) for node in nodes for pod in pods_on(node) if not pod.deleting}
    agents = {
        name
        for name, spec in running
        if name is not None
        and name in daemon_sets
        and name not in node_settings.allow_shut_out
        and not tolerated(taint, spec.tolerations + daemon_sets[name].spec.template.spec.tolerations)
    }
    if not agents:
        return None
    toleration = msgspec.json.format(msgspec.json.encode(taint.toleration()), indent=0).decode()
    return Problem(
        "WouldShutOutDaemonSet",
        f"Taint {taint} is held back: it would shut out DaemonSet {listing(agents, 20)}. "
        f"Add the toleration {toleration} there, or name the DaemonSet in allowShutOut.",
    )


def would_evict(taint: Taint, pods: Iterable[Pod]) -> bool:
    specs = {pod.spec for pod in pods if not (pod.deleting or pod.static)}
    return any(patience(taint, spec.tolerations) < math.inf for spec in specs)


class Hit(NamedTuple):
    at: float
    owner: str


class BlastRadius:
    """The nodes that have lost pods to Heddle in the last hour, and whether more may."""

    def __init__(self) -> None:
        self.hits: dict[str, Hit] = {}

    def remember(self, node: str, hit: Hit) -> None:
        self.hits[node] = max(hit, self.hits.get(node, hit))

    def admit(
        self, owner: str, allowance: int, nodes: Iterable[str], partition_of: Mapping[str, str], now: float
    ) -> Problem | None:
        """Count all of these nodes as hit, or none. `partition_of` has every node of the cluster."""
        self.hits = {node: hit for node, hit in self.hits.items() if hit.at > now - BLAST_WINDOW}
        fresh = [node for node in nodes if node not in self.hits]
        needed = len(fresh) + sum(hit.owner == owner for hit in self.hits.values())
        if fresh and needed > allowance:
            sizes = Counter(partition_of.values())
            earlier = Counter(partition_of.get(node) for node in self.hits)
            for partition, count in sorted(Counter(partition_of[node] for node in fresh).items()):
                limit = max(BLAST_FLOOR, int(sizes[partition] * BLAST_SHARE))
                if earlier[partition] + count > limit:
                    return Problem(
                        "BlastRadiusExceeded",
                        f'NoExecute is held back: it would evict pods from {count} nodes of partition "{partition}", '
                        f"where the limit is {limit} an hour and {earlier[partition]} were hit already. "
                        f"Check the selector, or set maxEvictedNodes: {needed}.",
                    )
        self.hits |= dict.fromkeys(fresh, Hit(now, owner))
        return None
