"""Simulated nodes, as objects for the API server."""

from collections.abc import Mapping

from heddle.model import names
from heddle.model.wire import Json

NODES_PER_RACK = 4
ZONES = ("a", "b")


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
