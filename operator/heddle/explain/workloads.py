"""Turns workloads in files into the pods that their controllers and admission would make of them."""

import copy
from typing import Any

import msgspec

from heddle.api.manifests import Document
from heddle.engine.admission.routing import route
from heddle.engine.device_counts import with_device_requests
from heddle.engine.engine import Engine
from heddle.model.pod import Pod, decode_pod
from heddle.model.wire import Json
from heddle.simulator.jobs import pod_of, pods_wanted
from heddle.simulator.patches import json_patched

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


def _routed(engine: Engine, body: Json) -> Json:
    patch = route(_decoded(engine, body), "", engine.scheduler.resolver, engine.catalog)
    return json_patched(body, patch) if patch else body


def _decoded(engine: Engine, body: Json) -> Pod:
    return with_device_requests(engine.cluster, decode_pod(msgspec.json.encode(body)))


def admitted(engine: Engine, body: Json) -> Pod:
    return _decoded(engine, _routed(engine, body))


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


def pods_of(engine: Engine, owner: Json, classes: list[Json]) -> list[Json]:
    """Raises ValueError, KeyError or TypeError for a malformed workload."""
    kind, name, spec = owner["kind"], owner["metadata"]["name"], owner["spec"]
    pod = copy.deepcopy({"metadata": owner["metadata"], "spec": spec} if kind == "Pod" else pod_of(owner, kind, name))
    _default(pod["spec"], classes)
    pod = _routed(engine, pod)
    if kind == "Pod":
        return [pod]
    count = pods_wanted(spec) if kind == "Job" else spec.get("replicas", 1)
    if not 0 <= count <= MAX_PODS:
        raise ValueError(f"it has {count} pods, and the most is {MAX_PODS:,}")
    return [pod | {"metadata": pod["metadata"] | {"name": f"{name}-{number}"}} for number in range(count)]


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
