"""Plays Heddle's main job on a throwaway cluster, with real kubectl, and checks each step. Run it with `make demo`."""

import json
import sys
import time
from pathlib import Path

from rich.console import Console
from rich.table import Table

from heddle.sandbox import binaries, cluster
from heddle.sandbox.nodes import fleet
from heddle.sandbox.processes import free_port

EXAMPLES = Path(__file__).parent
PATIENCE = {"no-toleration": 0, "five-seconds": 5, "ten-seconds": 10, "for-ever": None}
console = Console(highlight=False, markup=False)


class Demo:
    def __init__(self, plane):
        self.plane = plane

    def kubectl(self, command):
        console.print(f"$ kubectl {command}", style="bold cyan")
        words = [EXAMPLES.parent / word if word.startswith("examples/") else word for word in command.split()]
        console.print(self.plane.kubectl(*words), soft_wrap=True)

    def get(self, *what):
        return json.loads(self.plane.kubectl("get", *what, "-o", "json"))["items"]

    def partitions(self):
        return {
            node["metadata"]["name"]: node["metadata"]["labels"].get("heddle.dev/partition", "default")
            for node in self.get("nodes")
        }

    def declare(self):
        console.rule("1. Declare a partition, an attribute and a policy")
        self.kubectl("apply -f examples/quickstart")
        self.plane.kubectl("wait", "--for=condition=Ready", "heddle", "--all", "--timeout=60s")
        self.kubectl("get heddle")
        table = Table("Node", "Partition", "disktype", "Taints", title="Heddle has labelled and tainted the nodes")
        for node in self.get("nodes"):
            labels = node["metadata"]["labels"]
            taints = ", ".join("{key}={value}:{effect}".format(**taint) for taint in node["spec"].get("taints", []))
            table.add_row(
                node["metadata"]["name"], labels.get("heddle.dev/partition", "default"), labels.get("disktype"), taints
            )
        console.print(table)

    def deploy(self):
        console.rule("2. Run two Deployments that know nothing of Heddle")
        self.kubectl("apply -f examples/workloads.yaml")
        self.plane.kubectl("wait", "--for=condition=Available", "deployment", "--all", "--timeout=60s")
        partitions = self.partitions()
        table = Table(
            "Pod", "GPUs", "Scheduler", "Node", "Partition", title="GPU pods are packed onto the GPU partition"
        )
        for pod in self.get("pods", "--field-selector=spec.nodeName!="):
            spec = pod["spec"]
            gpus, partition = (
                spec["containers"][0]["resources"]["requests"].get("nvidia.com/gpu"),
                partitions[spec["nodeName"]],
            )
            table.add_row(pod["metadata"]["name"], gpus, spec["schedulerName"], spec["nodeName"], partition)
            check(partition == ("gpu" if gpus else "default"), f"{pod['metadata']['name']} is in the wrong partition")
        console.print(table)

    def evict(self):
        console.rule("3. Taint cpu-1 NoExecute: each pod goes when its tolerationSeconds are up")
        self.kubectl("apply -f examples/maintenance/pods.yaml")
        self.plane.kubectl("wait", "--for=condition=Ready", "pod", "-l", "app=patience", "--timeout=60s")
        started, evicted = time.monotonic(), {}
        self.kubectl("apply -f examples/maintenance/taint.yaml")
        with console.status("Watching the pods"):
            while time.monotonic() < started + 14:
                staying = {
                    pod["metadata"]["name"] for pod in self.get("pods") if "deletionTimestamp" not in pod["metadata"]
                }
                evicted = dict.fromkeys(PATIENCE.keys() - staying, time.monotonic() - started) | evicted
        table = Table("Pod", "Tolerates for", "Evicted after", title="Evictions, all by Heddle")
        for name, seconds in PATIENCE.items():
            table.add_row(
                name,
                "ever" if seconds is None else f"{seconds} s",
                f"{evicted[name]:.1f} s" if name in evicted else "still running",
            )
            check(
                name not in evicted if seconds is None else evicted.get(name, -1) >= seconds,
                f"{name} was not evicted on time",
            )
        console.print(table)


def check(holds, complaint):
    if not holds:
        sys.exit(f"The demo failed: {complaint}.")


def main():
    console.print("Starting a real Kubernetes control plane with 4 CPU and 4 GPU nodes, and Heddle...")
    with cluster.sandbox(binaries.find(), fleet(4, 4), taint_eviction=False) as plane:
        plane.start_heddle(f"--webhook-url=https://127.0.0.1:{free_port()}")
        demo = Demo(plane)
        demo.declare()
        demo.deploy()
        demo.evict()
    console.print("Done. `heddle sandbox` gives you such a cluster to keep playing with.", style="green")


if __name__ == "__main__":
    main()
