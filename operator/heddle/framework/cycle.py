"""One scheduling cycle, as the scheduler and the built-in plugins see it. Outside plugins get `view.Cycle`."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

from heddle.cluster.arrays import Mask
from heddle.cluster.state import Cluster
from heddle.framework.diagnosis import Rejection
from heddle.framework.permit import WaitingPod
from heddle.framework.reasons import shortage
from heddle.match.facts import PodFacts
from heddle.model import names
from heddle.model.decision import Decision
from heddle.model.effects import ExtenderResult
from heddle.model.pod import Pod
from heddle.model.taints import Toleration
from heddle.policy.settings import ANYWHERE, Settings

_BORROWING = (Toleration(names.PARTITION, "Exists"),)


@dataclass(slots=True, eq=False)
class CycleState:
    """One try to place one pod. It serves once: Reserve plugins use up the notes that their filters left."""

    cluster: Cluster
    pod: Pod
    settings: Settings
    decision: Decision
    now: float
    waiting: Mapping[str, WaitingPod]
    """The pods that Permit plugins hold, by uid."""
    extender_result: ExtenderResult | None = None
    dry_run: bool = False
    """Whether it only asks what would fit once the pods taken out have really gone."""
    ignores_maxima: bool = False
    """For a search for victims on nodes. Those for a queue's maximum are found afterwards."""
    state: dict[str, Any] = field(default_factory=dict)
    """Plugins' notes, each under the plugin's name."""
    rejections: list[Rejection] = field(default_factory=list)
    marks: tuple[Hashable, ...] = ()
    """What Reserve plugins want counted on the node for as long as the pod is on its way there."""
    spreading: float = 1
    """How much the scores count that spread pods unasked. A plugin that packs this pod lowers it at PreScore."""

    @property
    def tolerations(self) -> tuple[Toleration, ...]:
        """The pod's own, and those that its policies and partition give it."""
        return self.pod.spec.tolerations + self.settings.granted + (_BORROWING if self.settings.lenders else ())

    @property
    def demand(self) -> dict[str, int]:
        """After filtering: the requests that had to fit. A profile can ignore some."""
        checked = {rejection.reason for rejection in self.rejections}
        return {resource: amount for resource, amount in self.pod.requests.amounts if shortage(resource) in checked}

    @property
    def reach(self) -> Mask:
        """The nodes of the pod's partition, and of those that it may borrow from."""
        lenders = self.settings.lenders
        return self.cluster.nodes.members(self.settings.partition, *lenders) if lenders else self.home

    @property
    def home(self) -> Mask:
        """The nodes of the pod's partition."""
        nodes, partition = self.cluster.nodes, self.settings.partition
        return nodes.present if partition == ANYWHERE else nodes.members(partition)

    @property
    def facts(self) -> PodFacts:
        return PodFacts(self.pod, self.cluster.namespaces, self.decision)
