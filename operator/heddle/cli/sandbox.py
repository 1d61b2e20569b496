"""heddle sandbox"""

import contextlib
import shlex
import signal
import time
from pathlib import Path

import click

from heddle.cli.common import plain_errors


@click.command()
@click.option("--cpu-nodes", type=click.IntRange(0, 5000), default=8, show_default=True, help="Nodes without GPUs.")
@click.option("--gpu-nodes", type=click.IntRange(0, 5000), default=8, show_default=True, help="Nodes with GPUs.")
@click.option("--gpus", type=click.IntRange(1, 64), default=8, show_default=True, help="GPUs on each GPU node.")
@click.option("--dra", is_flag=True, help="Offer the GPUs through Dynamic Resource Allocation.")
@click.option("--no-taint-eviction", is_flag=True, help="Turn Kubernetes' own taint eviction controller off.")
@click.option(
    "--binaries",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder with your own etcd, kube-apiserver, kube-controller-manager, kube-scheduler and kubectl.",
)
def sandbox(
    cpu_nodes: int, gpu_nodes: int, gpus: int, dra: bool, no_taint_eviction: bool, binaries: Path | None
) -> None:
    """Start a throwaway cluster: a real control plane on loopback, with simulated nodes and Heddle's CRDs.

    Prints the path of its kubeconfig, and runs until Ctrl-C. Your own kubeconfig is never touched.

    \b
    Example:
      heddle sandbox --gpu-nodes 16
    """
    from heddle.cli import logs
    from heddle.sandbox import cluster
    from heddle.sandbox.binaries import find
    from heddle.sandbox.nodes import fleet, with_dra

    logs.configure("warning")
    nodes = fleet(cpu_nodes, gpu_nodes, gpus)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with (
        plain_errors(),
        contextlib.suppress(KeyboardInterrupt),
        cluster.sandbox(
            find(binaries), with_dra(nodes) if dra else nodes, taint_eviction=not no_taint_eviction
        ) as plane,
    ):
        click.echo(plane.kubeconfig)
        click.echo(
            f"\nThe sandbox is up, until Ctrl-C. In another terminal:\n\n"
            f"  export KUBECONFIG={shlex.quote(str(plane.kubeconfig))} PATH={shlex.quote(str(plane.binaries))}:$PATH\n"
            f"  heddle run --webhook-url https://127.0.0.1:9443\n",
            err=True,
        )
        while True:
            plane.check()
            time.sleep(1)
