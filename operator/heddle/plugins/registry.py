"""The default plugins, in the order in which they run."""

from typing import NamedTuple

from heddle.framework import Plugin
from heddle.model.wire import Json
from heddle.plugins.balanced import NodeResourcesBalancedAllocation
from heddle.plugins.binder import DefaultBinder
from heddle.plugins.devices.resource_claims import DynamicResources
from heddle.plugins.extenders import Extenders
from heddle.plugins.fit import NodeResourcesFit
from heddle.plugins.gates import SchedulingGates
from heddle.plugins.images import ImageLocality
from heddle.plugins.node_affinity import NodeAffinity
from heddle.plugins.packing import GpuPacking
from heddle.plugins.partition import Partition, SettledNodes
from heddle.plugins.placement import Placement, PlacementPreference
from heddle.plugins.pod_affinity import InterPodAffinity
from heddle.plugins.ports import NodePorts
from heddle.plugins.priority import PrioritySort
from heddle.plugins.queue import Queue
from heddle.plugins.spread import PodTopologySpread
from heddle.plugins.taints import GrantedTolerations, TaintToleration, TimedToleration
from heddle.plugins.unschedulable import NodeUnschedulable
from heddle.plugins.volumes.binding import VolumeBinding
from heddle.plugins.volumes.limits import NodeVolumeLimits
from heddle.plugins.volumes.restrictions import VolumeRestrictions
from heddle.plugins.volumes.zone import VolumeZone


class Default(NamedTuple):
    plugin: type[Plugin]
    weight: int = 1
    required: bool = False  # it enforces what Heddle's resources promise, so no profile can leave it out


class NodeName(Plugin):
    """Has nothing to check, since a pod that waits has no nodeName. kube-scheduler's files may name it."""


class DefaultPreemption(Plugin):
    """A profile that has it at postFilter preempts by priority, which `scheduler/preemption.py` carries out."""

    def __init__(self, args: Json) -> None:
        """kube-scheduler's arguments size its sample of nodes. Heddle ranks them all."""


DEFAULTS = (
    Default(SchedulingGates),
    Default(PrioritySort),
    Default(Partition, required=True),
    Default(Queue, required=True),
    Default(NodeUnschedulable),
    Default(NodeName),
    Default(TaintToleration, 3),
    Default(TimedToleration),
    Default(NodeAffinity, 2),
    Default(NodePorts),
    Default(NodeResourcesFit),
    Default(VolumeRestrictions),
    Default(NodeVolumeLimits),
    Default(VolumeBinding),
    Default(VolumeZone),
    Default(PodTopologySpread, 2),
    Default(InterPodAffinity, 2),
    Default(Placement, required=True),
    Default(PlacementPreference, 2),
    Default(DynamicResources),
    Default(DefaultPreemption),
    Default(NodeResourcesBalancedAllocation),
    Default(ImageLocality),
    Default(GpuPacking),
    Default(SettledNodes, required=True),
    Default(GrantedTolerations, required=True),
    Default(Extenders, required=True),
    Default(DefaultBinder),
)

# The predicates and priorities of the scheduler Policy, which Kubernetes removed in 1.23.
LEGACY_NAMES = {
    "PodFitsResources": "NodeResourcesFit",
    "HostName": "NodeName",
    "PodFitsHostPorts": "NodePorts",
    "PodFitsPorts": "NodePorts",
    "MatchNodeSelector": "NodeAffinity",
    "GeneralPredicates": "NodeResourcesFit, NodeName, NodePorts and NodeAffinity",
    "PodToleratesNodeTaints": "TaintToleration",
    "CheckNodeUnschedulable": "NodeUnschedulable",
    "MatchInterPodAffinity": "InterPodAffinity",
    "EvenPodsSpread": "PodTopologySpread",
    "CheckVolumeBinding": "VolumeBinding",
    "NoDiskConflict": "VolumeRestrictions",
    "NoVolumeZoneConflict": "VolumeZone",
    "MaxCSIVolumeCountPred": "NodeVolumeLimits",
    "MaxEBSVolumeCount": "NodeVolumeLimits",
    "MaxGCEPDVolumeCount": "NodeVolumeLimits",
    "MaxAzureDiskVolumeCount": "NodeVolumeLimits",
    "MaxCinderVolumeCount": "NodeVolumeLimits",
    "CheckNodeLabelPresence": "NodeAffinity",
    "CheckServiceAffinity": "InterPodAffinity",
    "LeastRequestedPriority": "NodeResourcesFit with scoringStrategy LeastAllocated",
    "MostRequestedPriority": "NodeResourcesFit with scoringStrategy MostAllocated",
    "RequestedToCapacityRatioPriority": "NodeResourcesFit with scoringStrategy RequestedToCapacityRatio",
    "BalancedResourceAllocation": "NodeResourcesBalancedAllocation",
    "NodeAffinityPriority": "NodeAffinity",
    "TaintTolerationPriority": "TaintToleration",
    "InterPodAffinityPriority": "InterPodAffinity",
    "ImageLocalityPriority": "ImageLocality",
    "EvenPodsSpreadPriority": "PodTopologySpread",
    "SelectorSpreadPriority": "PodTopologySpread",
    "ServiceSpreadingPriority": "PodTopologySpread",
    "NodePreferAvoidPodsPriority": "TaintToleration with a PreferNoSchedule taint",
    "EqualPriority": "a profile with every score plugin disabled",
}
