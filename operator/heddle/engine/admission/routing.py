"""What admission does to a new pod, so that unmodified workloads reach Heddle."""

import msgspec
from msgspec.structs import replace

from heddle.api.catalog import Catalog
from heddle.api.selectors import Selector
from heddle.engine.admission.cel import CONTROLLER_MANAGER, DAEMON_SET_CONTROLLER
from heddle.model import names
from heddle.model.affinity import Affinity, NodeAffinity, NodeSelector, NodeSelectorTerm, Requirement
from heddle.model.pod import Pod
from heddle.model.wire import Json
from heddle.policy.settings import Resolver, Settings


def from_daemon_set(pod: Pod, user: str) -> bool:
    return user == DAEMON_SET_CONTROLLER or (user == CONTROLLER_MANAGER and pod.daemon_set is not None)


def is_routed(pod: Pod, settings: Settings) -> bool:
    asks = pod.labels.keys() & names.ROUTING_LABELS or pod.annotations.keys() & names.ROUTING_ANNOTATIONS
    return pod.spec.scheduler_name == names.DEFAULT_SCHEDULER and bool(
        settings.decision.queue and (settings.policies or asks)
    )


def route(pod: Pod, user: str, resolver: Resolver, catalog: Catalog) -> list[Json]:
    """The JSON Patch for a pod that is being created."""
    config, named = resolver.config, pod.spec.scheduler_name
    if pod.node or resolver.exempt_namespace(pod.namespace) or from_daemon_set(pod, user):
        return []
    pod = replace(pod, owner=None) if pod.daemon_set else pod  # it only claims to be a DaemonSet's
    settings, patch = resolver.resolve(pod), dict[str, object]()
    if is_routed(pod, settings):
        # Under a name that Heddle does not answer to, nobody would tell the pod that its profile is missing.
        patch["schedulerName"] = (
            settings.profile if settings.profile in config.profile_names else config.default_profile
        )
    elif named not in config.profile_names:
        return []
    if settings.granted:
        patch["tolerations"] = pod.spec.tolerations + settings.granted
    if (partition := catalog.partitions.valid.get(settings.partition)) and partition.autoscaled_by:
        patch |= _node_terms(pod, partition.autoscaled_by)
    return [
        {"op": "add", "path": f"/spec/{field}", "value": msgspec.to_builtins(value)} for field, value in patch.items()
    ]


def _node_terms(pod: Pod, selector: Selector) -> dict[str, object]:
    """An autoscaler knows nothing of partitions, only of these."""
    own = pod.spec.node_selector
    tests = [Requirement(each.key, each.operator, tuple(each.values)) for each in selector.match_expressions]
    tests += [
        Requirement(key, "In", (value,)) for key, value in selector.match_labels.items() if own.get(key, value) != value
    ]
    patch: dict[str, object] = {"nodeSelector": selector.match_labels | own} if selector.match_labels else {}
    if tests:
        affinity = pod.spec.affinity.node_affinity or NodeAffinity()
        terms = (affinity.required and affinity.required.node_selector_terms) or (NodeSelectorTerm(),)
        narrowed = (
            replace(term, match_expressions=tuple(dict.fromkeys((*term.match_expressions, *tests)))) for term in terms
        )
        affinity = replace(affinity, required=NodeSelector(tuple(narrowed)))
        patch |= (
            {"affinity": Affinity(affinity)} if pod.spec.affinity == Affinity() else {"affinity/nodeAffinity": affinity}
        )
    return patch
