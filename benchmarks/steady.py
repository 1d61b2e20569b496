"""A cluster of 5,000 nodes with no backlog: latency at 100 pods/s, the webhook, idle CPU, and a Partition."""

import asyncio
import time
from statistics import quantiles

from benchmarks.race import (
    BINDINGS,
    audited,
    cpu_seconds,
    create_all,
    moment,
    recording,
    start,
    wait_until_quiet,
    with_client,
)
from benchmarks.workloads import gpu_node, gpu_pod
from heddle.model.effects import Patch
from heddle.model.resources import NODES, PODS
from heddle.sandbox.cluster import install_crds
from heddle.sandbox.control_plane import ControlPlane
from heddle.sandbox.processes import free_port
from tests.builders import expression, partition, path_of, plain_pod, policy

SIZE, RATE, COUNT, IDLE = 5000, 100, 1000, 20
ROUTED = 300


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


async def creation_times(client):
    """Of pods that the webhook routes and pods that it never sees, in turn. No scheduler acts on either."""
    times = {"routed": [], "other": []}
    for number, job in enumerate(list(times) * ROUTED):
        body = plain_pod(f"dry-{number}", {"job": job}, namespace="default")
        began = time.perf_counter()
        reply = await client.request("POST", path_of(body), body, params={"dryRun": "All"})
        times[job].append(time.perf_counter() - began)
        assert (b'"schedulerName":"heddle"' in reply) == (job == "routed")
    return times.values()


def latency(plane, scheduler):
    install_crds(plane)
    create_all(plane, [policy("routed")])
    create_all(plane, map(gpu_node, range(SIZE)))
    start(plane, scheduler, "--webhook-url", f"https://127.0.0.1:{free_port()}")
    create_all(plane, [gpu_pod("first")])
    audited(plane, 1)
    time.sleep(3)
    wait_until_quiet(plane)
    sent = with_client(plane, trickle)
    waits = (moment(each) - sent[each["objectRef"]["name"]] for each in audited(plane, COUNT + 1)[1:])
    return {f"{scheduler}: creation to binding, p{cut}, ms": ms for cut, ms in percentiles(waits).items()}


def percentiles(seconds):
    cuts = quantiles(seconds, n=100)
    return {50: 1000 * cuts[49], 99: 1000 * cuts[98]}


def webhook(plane):
    routed, other = map(percentiles, with_client(plane, creation_times))
    return {f"the webhook adds, p{cut}, ms": routed[cut] - other[cut] for cut in routed}


def idle(plane):
    before = cpu_seconds(plane.children["heddle"])
    time.sleep(IDLE)
    return {"idle, % of a core": 100 * (cpu_seconds(plane.children["heddle"]) - before) / IDLE}


def partition_change(plane):
    with_client(plane, lambda client: client.request("DELETE", PODS.path(namespace="default")))
    create_all(plane, [partition("all", nodeSelector={"matchExpressions": [expression("none", "DoesNotExist")]})])
    ours = rate(audited(plane, SIZE, "nodes"))
    plane.stop("heddle")
    with_client(plane, patch_every_node)
    plain = rate(audited(plane, 2 * SIZE, "nodes")[SIZE:])
    return {"a Partition, nodes/s": ours, "a Partition, % of a client that only patches": 100 * ours / plain}


def steady(binaries, scheduler):
    """Figures by their names."""
    with ControlPlane(binaries, audit=[BINDINGS, recording("patch", "", "nodes")]) as plane:
        figures = latency(plane, scheduler)
        return figures | webhook(plane) | idle(plane) | partition_change(plane) if scheduler == "heddle" else figures
