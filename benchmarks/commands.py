"""python -m benchmarks.commands: each command that looks, beside `kubectl get pods -A -o json`."""

import json
import subprocess
import sys
import time

import click

from benchmarks.race import create_all
from benchmarks.workloads import gpu_node, gpu_pod
from heddle.sandbox import binaries
from heddle.sandbox.cluster import install_crds
from heddle.sandbox.control_plane import ControlPlane
from tests.builders import RACK, attribute, select, taint


def seconds(*command, stdin=None):
    started = time.perf_counter()
    done = subprocess.run(
        command, input=stdin, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=False
    )
    assert not done.stderr, done.stderr
    return time.perf_counter() - started


def fill(plane, nodes):
    """Ten pods to a node, up to eight of them with a GPU, and one that waits."""
    install_crds(plane)
    create_all(plane, map(gpu_node, range(nodes)))
    running = (
        gpu_pod(number, on=f"node-{number // 10}", gpus=int(number % 10 < 8 - number // 10 % 5))
        for number in range(nodes * 10)
    )
    create_all(plane, running)
    create_all(plane, [gpu_pod("big", gpus=8)])


def report(plane):
    change = json.dumps(
        attribute("repair", nodeSelector=select({RACK: "rack-0"}), taints=[taint("repair", "NoExecute")])
    )
    heddle = (sys.executable, "-m", "heddle", "--kubeconfig", plane.kubeconfig)
    kubectl = (plane.binaries / "kubectl", "--kubeconfig", plane.kubeconfig)
    click.echo(f"  {seconds(*kubectl, 'get', 'pods', '-A', '-o', 'json'):6.2f} s  kubectl get pods -A -o json")
    for command in ("plan -f -", "why job-big", "status", "snapshot", "validate -f -", "--help"):
        click.echo(f"  {seconds(*heddle, *command.split(), stdin=change):6.2f} s  heddle {command}")


if __name__ == "__main__":
    for size in (50, 5000):
        with ControlPlane(binaries.find()) as control_plane:
            click.echo(f"{size} nodes, {size * 10} pods")
            fill(control_plane, size)
            report(control_plane)
