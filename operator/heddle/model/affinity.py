"""Selectors, affinity terms and spread constraints, as pods and volumes carry them."""

from heddle.model.wire import NO_LABELS, Labels, Record


class Requirement(Record, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class LabelSelector(Record, frozen=True):
    match_labels: Labels = NO_LABELS
    match_expressions: tuple[Requirement, ...] = ()


class NodeSelectorTerm(Record, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(Record, frozen=True, cache_hash=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] | None = None


class PreferredNodes(Record, frozen=True):
    weight: int
    preference: NodeSelectorTerm


class PodAffinityTerm(Record, frozen=True):
    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None


class PreferredPods(Record, frozen=True):
    weight: int
    pod_affinity_term: PodAffinityTerm


_TERMS = {
    "required": "requiredDuringSchedulingIgnoredDuringExecution",
    "preferred": "preferredDuringSchedulingIgnoredDuringExecution",
}


class NodeAffinity(Record, frozen=True, rename=_TERMS):
    required: NodeSelector | None = None
    preferred: tuple[PreferredNodes, ...] = ()


class PodAffinity(Record, frozen=True, rename=_TERMS):
    required: tuple[PodAffinityTerm, ...] = ()
    preferred: tuple[PreferredPods, ...] = ()


class Affinity(Record, frozen=True, cache_hash=True):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(Record, frozen=True):
    max_skew: int
    topology_key: str
    when_unsatisfiable: str
    label_selector: LabelSelector | None = None
    min_domains: int = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"
    match_label_keys: tuple[str, ...] = ()
