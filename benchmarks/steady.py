"""python -m benchmarks.steady: latency at 100 pods/s, idle CPU, and a Partition over 5,000 nodes."""

import asyncio
import time
from statistics import quantiles

import click

from benchmarks.race import AUDIT, audited, cpu_seconds, create_all, moment, start, wait_until_quiet, with_client
from benchmarks.workloads import gpu_node, gpu_pod
from heddle.model.effects import Patch
from heddle.model.resources import NODES, PODS
from heddle.sandbox import binaries
from heddle.sandbox.cluster import install_crds
from heddle.sandbox.control_plane import ControlPlane
from tests.builders import expression, partition, path_of

SIZE, RATE, COUNT, IDLE = 5000, 100, 1000, 20
NODE_PATCHES = {"level": "Metadata", "verbs": ["patch"], "resources": [{"group": "", "resources": ["nodes"]}]}


async def trickle(client):
    """When each pod's creation was sent."""
    sent = {}
    async with asyncio.TaskGroup() as requests:
        begun = time.time()
        for number in range(COUNT):
            await asyncio.sleep(begun + number / RATE - time.time())
            sent[f"job-{number}"] = time.time()
            requests.create_task(client.request("POST", path_of(body := gpu_pod(number)), body))
    return sent


async def patch_every_node(client):
    async def work():
        for number in left:
            taint = {"key": "plain", "effect": "NoSchedule"}
            body = {"metadata": {"labels": {"plain": "yes"}}, "spec": {"taints": [taint]}}
            await client.send(Patch(NODES.path(f"node-{number}"), body))

    left = iter(range(SIZE))
    await asyncio.gather(*(work() for _ in range(32)))


def rate(entries):
    return len(entries) / (moment(entries[-1]) - moment(entries[0]))


def measure(plane, scheduler):
    install_crds(plane)
    create_all(plane, map(gpu_node, range(SIZE)))
    child = start(plane, scheduler)
    create_all(plane, [gpu_pod("first")])
    audited(plane, 1)
    time.sleep(3)
    wait_until_quiet(plane)
    sent = with_client(plane, trickle)
    cuts = quantiles((moment(each) - sent[each["objectRef"]["name"]] for each in audited(plane, COUNT + 1)[1:]), n=100)
    click.echo(f"{scheduler}: creation to binding: p50 {cuts[49] * 1000:.0f} ms, p99 {cuts[98] * 1000:.0f} ms")
    if scheduler == "heddle":
        time.sleep(2)
        before = cpu_seconds(child)
        time.sleep(IDLE)
        click.echo(f"heddle: idle: {(cpu_seconds(child) - before) / IDLE:.1%} of a core")
        with_client(
            plane, lambda client: client.request("DELETE", PODS.path(namespace="default"), {"gracePeriodSeconds": 0})
        )
        create_all(plane, [partition("all", nodeSelector={"matchExpressions": [expression("none", "DoesNotExist")]})])
        ours = rate(audited(plane, COUNT + 1 + SIZE)[-SIZE:])
        plane.stop("heddle")
        with_client(plane, patch_every_node)
        plain = rate(audited(plane, COUNT + 1 + 2 * SIZE)[-SIZE:])
        click.echo(f"heddle: a Partition: {ours:.0f} nodes/s, {ours / plain:.0%} of a client that only patches")


if __name__ == "__main__":
    for name in ("heddle", "kube-scheduler"):
        with ControlPlane(binaries.find(), audit=[*AUDIT, NODE_PATCHES]) as control_plane:
            measure(control_plane, name)
