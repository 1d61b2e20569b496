"""NodeAttribute's `drain`: empties tainted nodes, a few at a time."""

import math
from dataclasses import dataclass, field
from datetime import datetime

from heddle.api.attribute import NodeAttribute
from heddle.cluster.allocation import Allocation, State
from heddle.cluster.state import Cluster
from heddle.model import names
from heddle.model.taints import Taint, tolerated
from heddle.nodes.desired import DesiredNodes
from heddle.scheduler.budgets import Disruptions
from heddle.scheduler.eviction import Evictions
from heddle.workloads.owners import is_pinned

REVIEW_EVERY = 1.0


@dataclass
class Progress:
    drained: int = 0
    draining: list[str] = field(default_factory=list)
    blockers: list[str] = field(default_factory=list)


class Drainer:
    """`progress` is only for the status: each step starts from the cluster as it is."""

    def __init__(self, cluster: Cluster, evictions: Evictions, desired: DesiredNodes) -> None:
        self._cluster, self._evictions, self._desired = cluster, evictions, desired
        self.progress: dict[NodeAttribute, Progress] = {}
        self.due = 0.0

    def hasten(self) -> None:
        self.due = 0.0

    def step(self, now: float) -> bool:
        """Returns whether there is news."""
        before, attributes = self.progress, self._cluster.catalog.attributes.valid.values()
        self.progress = {each: self._drain(each, now) for each in attributes if each.drain}
        self.due = now + REVIEW_EVERY if self.progress else math.inf
        return self.progress != before

    def _drain(self, attribute: NodeAttribute, now: float) -> Progress:
        """Nodes go in the order of their names, so that a restart carries on with the same ones."""
        cluster, progress = self._cluster, Progress()
        for name in sorted(self._desired.chosen.get(attribute.node_settings, ())):
            node = cluster.nodes.get(name)
            taint = next((taint for taint in node.taints if taint.key == names.DRAIN), None) if node else None
            if taint is None:
                continue
            residents = cluster.residents[cluster.nodes.slots[name]].values()
            if all(each.non_evictable or each.held for each in residents):
                progress.drained += 1
            elif len(progress.draining) < attribute.drain:
                progress.draining.append(name)
                running = [each for each in residents if each.state is State.BOUND and not each.non_evictable]
                running.sort(key=lambda each: each.eviction_cost)
                progress.blockers += self._empty(running, taint, attribute, now)
        return progress

    def _empty(self, running: list[Allocation], taint: Taint, attribute: NodeAttribute, now: float) -> list[str]:
        """Returns what keeps pods on the node."""
        blockers: list[str] = []
        began = datetime.fromisoformat(taint.time_added).timestamp() if taint.time_added else 0
        for allocation in running:
            pod = allocation.pod
            if self._evictions.is_going(pod):  # with an earlier pod of its gang
                continue
            group = self._evictions.group(allocation)
            placed_itself = pod.created > began and not allocation.decision.partition
            if pod.bound_at > began and tolerated(taint, pod.spec.tolerations):
                blockers.append(f"{pod}: it tolerates the drain's taint, so it would only come back")
            elif placed_itself or is_pinned(self._cluster.stores, pod):
                blockers.append(f"{pod}: its owner gives it a nodeName, so it would only come back")
            elif obstacle := self._evictions.obstacle(group, now, Disruptions()):
                blockers.append(f"{pod}: {obstacle}")
            elif not (pod.driver and blockers):  # a driver stays for as long as any other pod must
                message = f"Evicted because {attribute.node_settings.owner} drains node {pod.node}."
                self._evictions.evict(group, "Drained", message)
        return blockers
