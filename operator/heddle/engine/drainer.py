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

REVIEW_EVERY = 1.0


@dataclass
class Progress:
    drained: int = 0
    draining: list[str] = field(default_factory=list)
    blockers: list[str] = field(default_factory=list)


class Drainer:
    def __init__(self, cluster: Cluster, desired: DesiredNodes) -> None:
        self._cluster, self._desired = cluster, desired
        self.progress: dict[NodeAttribute, Progress] = {}
        self.due = 0.0

    def review(self, now: float) -> bool:
        """Returns whether there is news."""
        before = self.progress
        self.progress = {
            each: self._drain(each, now) for each in self._cluster.catalog.attributes.valid.values() if each.drain
        }
        self.due = now + REVIEW_EVERY if self.progress else math.inf
        return self.progress != before

    def _drain(self, attribute: NodeAttribute, now: float) -> Progress:
        """Going by name needs no memory of where it was."""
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
                progress.blockers += self._empty(
                    sorted(running, key=lambda each: each.eviction_cost), taint, attribute, now
                )
        return progress

    def _empty(self, pods: list[Allocation], taint: Taint, attribute: NodeAttribute, now: float) -> list[str]:
        blockers: list[str] = []
        began = datetime.fromisoformat(taint.time_added).timestamp() if taint.time_added else 0
        for each in pods:
            pod, together = each.pod, self._cluster.companions(self._cluster.allocations[each.pod.uid])
            if pod.bound_at > began and tolerated(taint, pod.spec.tolerations):
                blockers.append(f"{pod}: it tolerates the drain's taint, so it would only come back")
            elif obstacle := self._cluster.disruptions.obstacle([member.pod for member in together], now):
                blockers.append(f"{pod}: {obstacle}")
            elif not (pod.driver and blockers):
                self._cluster.evict(
                    together, "Drained", f"Evicted because {attribute.node_settings.owner} drains node {pod.node}."
                )
        return blockers
