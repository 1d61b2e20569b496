"""Simulated nodes, as objects for the API server."""

from collections.abc import Mapping

from heddle.model import names
from heddle.model.wire import Json

NODES_PER_RACK = 4
ZONES = ("a", "b")
DRIVER = "gpu.nvidia.com"


def node(name: str, labels: Mapping[str, str], resources: Mapping[str, str]) -> Json:
    offered = {"pods": "110", **resources}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {names.HOSTNAME: name, **labels}},
        "status": {"capacity": offered, "allocatable": offered, "conditions": [{"type": "Ready", "status": "True"}]},
    }


def fleet(cpu_nodes: int, gpu_nodes: int, gpus: int = 8) -> list[Json]:
    """cpu-1, cpu-2, ... and gpu-1, gpu-2, ..., in racks of four; neighbouring racks are in different zones."""

    def place(kind: str, number: int) -> dict[str, str]:
        rack = number // NODES_PER_RACK
        return {names.RACK: f"{kind}-rack-{rack + 1}", names.ZONE: ZONES[rack % len(ZONES)]}

    cpu = {"cpu": "32", "memory": "128Gi"}
    gpu = {"cpu": "96", "memory": "768Gi", "nvidia.com/gpu": str(gpus)}
    return [node(f"cpu-{number + 1}", place("cpu", number), cpu) for number in range(cpu_nodes)] + [
        node(f"gpu-{number + 1}", place("gpu", number) | {"nvidia.com/gpu.present": "true"}, gpu)
        for number in range(gpu_nodes)
    ]


def gpu_class() -> Json:
    spec = {"selectors": [{"cel": {"expression": f'device.driver == "{DRIVER}"'}}]}
    return {"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass", "metadata": {"name": DRIVER}, "spec": spec}


def gpu_slice(node_name: str, gpus: int, memory: str = "80Gi") -> Json:
    """A node's GPUs as a DRA driver would publish them. Each four share an interconnect."""
    devices = [
        {
            "name": f"gpu-{number}",
            "attributes": {"uuid": {"string": f"{node_name}-{number}"}, "interconnect": {"int": number // 4}},
            "capacity": {"memory": {"value": memory}},
        }
        for number in range(gpus)
    ]
    pool = {"name": node_name, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "nodeName": node_name, "pool": pool, "devices": devices}
    return {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": {"name": node_name}, "spec": spec}


def with_dra(nodes: list[Json]) -> list[Json]:
    """The same nodes, with their GPUs in ResourceSlices instead. Every other node's are of 40 GiB."""
    objects = [gpu_class()]
    for number, each in enumerate(nodes):
        name, resources = each["metadata"]["name"], dict(each["status"]["capacity"])
        gpus = int(resources.pop("nvidia.com/gpu", 0))
        objects.append(node(name, each["metadata"]["labels"], resources))
        objects += [gpu_slice(name, gpus, "40Gi" if number % 2 else "80Gi")] if gpus else []
    return objects
