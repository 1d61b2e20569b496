"""What admission does to a new pod, so that unmodified workloads reach Heddle."""

import msgspec

from heddle.model import names
from heddle.model.pod import Pod
from heddle.model.wire import Json
from heddle.policy.settings import Resolver

# Any pod can claim a DaemonSet for its owner, so its pods are known by who creates them.
DAEMON_SET_CONTROLLER = "system:serviceaccount:kube-system:daemon-set-controller"
CONTROLLER_MANAGER = "system:kube-controller-manager"


def from_daemon_set(pod: Pod, user: str) -> bool:
    # A controller manager without per-controller credentials creates every workload's pods as itself.
    return user == DAEMON_SET_CONTROLLER or (user == CONTROLLER_MANAGER and pod.daemon_set is not None)


def route(pod: Pod, user: str, resolver: Resolver) -> list[Json]:
    """The JSON Patch for a pod that is being created."""
    if pod.spec.scheduler_name != names.DEFAULT_SCHEDULER or pod.node:
        return []
    if resolver.exempt_namespace(pod.namespace) or from_daemon_set(pod, user):
        return []
    settings = resolver.resolve(pod)
    asks = pod.labels.keys() & names.ROUTING_LABELS or pod.annotations.keys() & names.ROUTING_ANNOTATIONS
    if not (settings.policies or asks):
        return []
    # Under a name that Heddle does not answer to, nobody would tell the pod that its profile is missing.
    name = settings.profile if settings.profile in resolver.config.profile_names else resolver.config.default_profile
    patch: list[Json] = [{"op": "add", "path": "/spec/schedulerName", "value": name}]
    if settings.granted:
        tolerations = msgspec.to_builtins(pod.spec.tolerations + settings.granted)
        patch.append({"op": "add", "path": "/spec/tolerations", "value": tolerations})
    return patch
