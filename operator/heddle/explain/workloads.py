"""Turns workloads in files into the pods that their controllers and admission would make of them."""

import copy
from typing import Any

import msgspec

from heddle.api.manifests import Document
from heddle.engine.admission.routing import route
from heddle.engine.device_counts import with_device_requests
from heddle.engine.engine import Engine
from heddle.model.devices import ResourceClaim
from heddle.model.pod import Pod, decode_pod
from heddle.model.wire import Json, decoder, timestamp

WORKLOADS = {"Pod": "v1", "Job": "batch/v1", "Deployment": "apps/v1", "ReplicaSet": "apps/v1", "StatefulSet": "apps/v1"}
MAX_PODS = 150_000
_QUANTITY_MAPS = ("requests", "limits", "overhead", "allocatable", "capacity")


def normalised(value: Any, key: str = "") -> Any:
    """As the API server stores it: without nulls, and with quantities as strings."""
    if isinstance(value, list):
        return [normalised(each) for each in value]
    if isinstance(value, dict):
        return {
            name: str(each) if key in _QUANTITY_MAPS else normalised(each, name)
            for name, each in value.items()
            if each is not None
        }
    return value


def apply_patch(body: Json, operations: list[Json]) -> Json:
    """The part of JSON Patch that Heddle writes."""
    body = copy.deepcopy(body)
    for operation in operations:
        *above, last = (step.replace("~1", "/").replace("~0", "~") for step in operation["path"].split("/")[1:])
        parent: Any = body
        for step in above:
            parent = parent[int(step) if isinstance(parent, list) else step]
        if operation["op"] == "remove":
            del parent[last]
        else:
            parent[last] = operation["value"]
    return body


def admitted(engine: Engine, body: Json) -> Pod:
    pod = with_device_requests(engine.cluster, decode_pod(msgspec.json.encode(body)))
    patch = route(pod, "", engine.scheduler.resolver, engine.catalog)
    return (
        with_device_requests(engine.cluster, decode_pod(msgspec.json.encode(apply_patch(body, patch))))
        if patch
        else pod
    )


def owner_of(document: Document, namespace: str) -> Json:
    """What stands above the pods. A Deployment's ReplicaSet takes its name here."""
    body: Json = normalised(document.body)
    body["metadata"] = body["metadata"] | {
        "name": document.name,
        "namespace": body["metadata"].get("namespace", namespace),
    }
    if document.kind == "StatefulSet":
        body["spec"].setdefault("podManagementPolicy", "OrderedReady")
    return body | {"kind": "ReplicaSet" if document.kind == "Deployment" else document.kind}


def pods_of(engine: Engine, owner: Json, classes: list[Json], now: float) -> list[Pod]:
    """Raises ValueError, KeyError or TypeError for a malformed workload."""
    kind, spec = owner["kind"], owner["spec"]
    name, namespace = owner["metadata"]["name"], owner["metadata"]["namespace"]
    template = copy.deepcopy(owner if kind == "Pod" else spec["template"])
    metadata = template.get("metadata", {}) | {
        "name": name,
        "namespace": namespace,
        "creationTimestamp": timestamp(now),
    }
    if kind != "Pod":
        metadata["ownerReferences"] = [{"kind": kind, "name": name, "controller": True}]
    if kind == "Job":
        metadata["labels"] = metadata.get("labels", {}) | {"job-name": name, "batch.kubernetes.io/job-name": name}
    _default(template["spec"], classes)
    pod = admitted(engine, {"metadata": metadata, "spec": template["spec"]})
    at_once = spec.get("parallelism", 1)
    count = (
        min(at_once, spec.get("completions", at_once)) * (not spec.get("suspend"))
        if kind == "Job"
        else spec.get("replicas", 1)
    )
    if not 0 <= count <= MAX_PODS:
        raise ValueError(f"it has {count} pods, and the most is {MAX_PODS:,}")
    names = [name] if kind == "Pod" else [f"{name}-{number}" for number in range(count)]
    pods = (msgspec.structs.replace(pod, name=each, uid=f"planned {kind} {namespace}/{each}") for each in names)
    return [_with_claims(engine, each) for each in pods]


def _with_claims(engine: Engine, pod: Pod) -> Pod:
    """Makes its ResourceClaims from their templates, as the controller would."""
    keys = list(pod.claims)
    for number, entry in enumerate(pod.spec.resource_claims):
        if template := engine.cluster.stores.claim_templates.get(
            f"{pod.namespace}/{entry.resource_claim_template_name}"
        ):
            owner = {"kind": "Pod", "name": pod.name, "uid": pod.uid, "controller": True}
            metadata = {"name": f"{pod.name}-{entry.name}", "namespace": pod.namespace, "ownerReferences": [owner]}
            claim = decoder(ResourceClaim)(msgspec.json.encode({"metadata": metadata, "spec": template.spec.spec}))
            engine.set_claim(claim.key, claim)
            keys[number] = claim.key
    return msgspec.structs.replace(pod, claims=tuple(keys))


def _default(spec: Json, classes: list[Json]) -> None:
    for container in (*spec["containers"], *spec.get("initContainers", ())):
        resources = container.setdefault("resources", {})
        resources["requests"] = resources.get("limits", {}) | resources.get("requests", {})
        for port in container.get("ports", ()) if spec.get("hostNetwork") else ():
            port.setdefault("hostPort", port["containerPort"])
    wanted = spec.get("priorityClassName")
    chosen = next(
        (each for each in classes if (each["metadata"]["name"] == wanted if wanted else each.get("globalDefault"))),
        None,
    )
    if chosen:
        spec |= {"priority": chosen["value"], "preemptionPolicy": chosen.get("preemptionPolicy", "")}
    elif wanted:
        raise ValueError(f'there is no PriorityClass "{wanted}"')
