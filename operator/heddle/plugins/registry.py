"""The default plugins, in the order in which they run."""

from typing import NamedTuple

from heddle.framework import Plugin
from heddle.plugins.balanced import NodeResourcesBalancedAllocation
from heddle.plugins.binder import DefaultBinder
from heddle.plugins.fit import NodeResourcesFit
from heddle.plugins.gates import SchedulingGates
from heddle.plugins.node_affinity import NodeAffinity
from heddle.plugins.packing import GpuPacking
from heddle.plugins.partition import Partition, SettledNodes
from heddle.plugins.priority import PrioritySort
from heddle.plugins.taints import GrantedTolerations, TaintToleration, TimedToleration
from heddle.plugins.unschedulable import NodeUnschedulable
from heddle.plugins.unsupported import Unsupported


class Default(NamedTuple):
    plugin: type[Plugin]
    weight: int = 1
    required: bool = False  # it enforces what Heddle's resources promise, so no profile can leave it out


DEFAULTS = (
    Default(SchedulingGates),
    Default(PrioritySort),
    Default(Unsupported, required=True),
    Default(Partition, required=True),
    Default(NodeUnschedulable),
    Default(TaintToleration, 3),
    Default(TimedToleration),
    Default(NodeAffinity, 2),
    Default(NodeResourcesFit),
    Default(NodeResourcesBalancedAllocation),
    Default(GpuPacking),
    Default(SettledNodes, required=True),
    Default(GrantedTolerations, required=True),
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
