"""Where each kind of object lives on the API server."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Resource(NamedTuple):
    api_version: str
    plural: str

    def path(self, name: str = "", namespace: str = "", subresource: str = "") -> str:
        root = "/api" if self.api_version == "v1" else "/apis"
        scope = f"namespaces/{namespace}" if namespace else ""
        return "/".join(filter(None, (root, self.api_version, scope, self.plural, name, subresource)))


def parse_path(path: str) -> tuple[Resource, str, str, str]:
    """The resource, name, namespace and subresource that `Resource.path` was given."""
    root, *steps = path.partition("?")[0].strip("/").split("/")
    length = 1 if root == "api" else 2
    api_version, steps = "/".join(steps[:length]), steps[length:]
    namespace = ""
    if len(steps) > 2 and steps[0] == "namespaces":
        namespace, steps = steps[1], steps[2:]
    kind, name, subresource, *_ = [*steps, "", "", ""]
    return Resource(api_version, kind), name, namespace, subresource


def plural(kind: str) -> str:
    word = kind.lower()
    return word + "es" if word.endswith("s") else word[:-1] + "ies" if word.endswith("y") else word + "s"


def resource_of(body: Mapping[str, Any]) -> Resource:
    return Resource(body["apiVersion"], plural(body["kind"]))


PODS = Resource("v1", "pods")
NODES = Resource("v1", "nodes")
NAMESPACES = Resource("v1", "namespaces")
SECRETS = Resource("v1", "secrets")
DAEMON_SETS = Resource("apps/v1", "daemonsets")
SERVICES = Resource("v1", "services")
REPLICATION_CONTROLLERS = Resource("v1", "replicationcontrollers")
REPLICA_SETS = Resource("apps/v1", "replicasets")
JOBS = Resource("batch/v1", "jobs")
STATEFUL_SETS = Resource("apps/v1", "statefulsets")
CLAIMS = Resource("v1", "persistentvolumeclaims")
VOLUMES = Resource("v1", "persistentvolumes")
STORAGE_CLASSES = Resource("storage.k8s.io/v1", "storageclasses")
CSI_DRIVERS = Resource("storage.k8s.io/v1", "csidrivers")
CSI_NODES = Resource("storage.k8s.io/v1", "csinodes")
CAPACITIES = Resource("storage.k8s.io/v1", "csistoragecapacities")
ATTACHMENTS = Resource("storage.k8s.io/v1", "volumeattachments")
RESOURCE_CLAIMS = Resource("resource.k8s.io/v1", "resourceclaims")
CLAIM_TEMPLATES = Resource("resource.k8s.io/v1", "resourceclaimtemplates")
RESOURCE_SLICES = Resource("resource.k8s.io/v1", "resourceslices")
DEVICE_CLASSES = Resource("resource.k8s.io/v1", "deviceclasses")
DISRUPTION_BUDGETS = Resource("policy/v1", "poddisruptionbudgets")
EVENTS = Resource("events.k8s.io/v1", "events")
LEASES = Resource("coordination.k8s.io/v1", "leases")
PRIORITY_CLASSES = Resource("scheduling.k8s.io/v1", "priorityclasses")
CONFIG_MAPS = Resource("v1", "configmaps")
CLUSTER_ROLES = Resource("rbac.authorization.k8s.io/v1", "clusterroles")
SELF_REVIEWS = Resource("authentication.k8s.io/v1", "selfsubjectreviews")
ADMISSION_POLICIES = Resource("admissionregistration.k8s.io/v1", "validatingadmissionpolicies")
ADMISSION_BINDINGS = Resource("admissionregistration.k8s.io/v1", "validatingadmissionpolicybindings")
VALIDATING_WEBHOOKS = Resource("admissionregistration.k8s.io/v1", "validatingwebhookconfigurations")
MUTATING_WEBHOOKS = Resource("admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations")

# Pods that have ended hold nothing.
LIVE_PODS = "status.phase!=Succeeded,status.phase!=Failed"
