"""make bench-packing: how many GPUs each scheduler leaves idle when demand equals the supply.

Pods are drawn at random from a list until they ask for all GPUs. They arrive 25 at a time, and those that do not fit
are dropped.
"""

import asyncio
import csv
import random
from pathlib import Path
from statistics import mean

import click
import uvloop
from rich.console import Console
from rich.progress import track
from rich.table import Table

from benchmarks.chart import bars
from benchmarks.race import create_all
from heddle.engine.sources import Source
from heddle.kube.client import Client
from heddle.kube.credentials import Credentials
from heddle.kube.watch import Watch
from heddle.model.pod import decode_pod
from heddle.model.resources import PODS
from heddle.sandbox import binaries
from heddle.sandbox.cluster import install_crds
from heddle.sandbox.control_plane import ControlPlane
from tests.builders import GPU, expression, node, path_of, pod, require_nodes

AT_A_TIME = 25
LISTS = ("default", "multigpu50", "cpu250", "gpuspec33")
_WEIGHTS = [{"name": "cpu", "weight": 1}, {"name": "memory", "weight": 1}, {"name": GPU, "weight": 5}]
PROFILES = {
    "Heddle": None,
    "kube-scheduler": {},
    "kube-scheduler, tuned": {
        "percentageOfNodesToScore": 100,
        "pluginConfig": [
            {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated", "resources": _WEIGHTS}}}
        ],
    },
}


def read(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def generated():
    """Nodes and pods in the trace's columns."""
    nodes = [
        {"cpu_milli": cpu * 1000, "memory_mib": cpu * 4096, "gpu": gpus, "model": "any"}
        for cpu, gpus in [(64, 2), (96, 8), (96, 8), (48, 4)] * 100
    ]
    shapes = [(4, 1)] * 8 + [(12, 1)] * 8 + [(18, 1)] * 3 + [(16, 0)] * 3 + [(16, 2), (32, 4), (64, 8)]
    return nodes, [{"cpu_milli": cpu * 1000, "memory_mib": cpu * 3072, "num_gpu": gpus} for cpu, gpus in shapes]


def size(row):
    return {"cpu": f"{row['cpu_milli']}m", "memory": f"{row['memory_mib']}Mi"}


def drawn(rows, gpus, seed):
    rng, pods = random.Random(seed), []
    while gpus:
        row = rng.choice(rows)
        if int(row["num_gpu"]) <= gpus:
            gpus -= int(row["num_gpu"])
            tied = (
                {"affinity": require_nodes(expression("model", "In", *row["gpu_spec"].split("|")))}
                if row.get("gpu_spec")
                else {}
            )
            pods.append(pod(f"p{len(pods)}", gpus=int(row["num_gpu"]), namespace="default", **size(row), **tied))
    return pods


async def feed(plane, pods):
    """Returns how many GPUs were taken."""
    seen, news = {}, asyncio.Event()
    async with Client(Credentials(str(plane.kubeconfig))) as client:
        source = Source(PODS, decode_pod, lambda each: seen.update({each.name: each}), lambda _: None, ())
        watching = asyncio.create_task(Watch(client, source, news.set).run())
        for start in range(0, len(pods), AT_A_TIME):
            batch = {body["metadata"]["name"]: body for body in pods[start : start + AT_A_TIME]}
            await asyncio.gather(*(client.request("POST", path_of(body), body) for body in batch.values()))
            while not all(name in seen and (seen[name].node or seen[name].unscheduled) for name in batch):
                await asyncio.wait_for(news.wait(), 120)
                news.clear()
            await asyncio.gather(
                *(client.request("DELETE", PODS.path(name, "default")) for name in batch if not seen[name].node)
            )
        watching.cancel()
    return sum(each.requests.gpus for each in seen.values() if each.node)


def idle_gpus(nodes, rows, seed, profile):
    gpus = sum(int(row["gpu"]) for row in nodes)
    with ControlPlane(binaries.find()) as plane:
        install_crds(plane)
        create_all(
            plane,
            (
                node(f"n{number}", {"model": row["model"]}, gpus=int(row["gpu"]), **size(row))
                for number, row in enumerate(nodes)
            ),
        )
        if profile is None:
            plane.start_heddle()
        else:
            plane.start_scheduler({"profiles": [{"schedulerName": "heddle"} | profile]})
        return gpus - uvloop.run(feed(plane, drawn(rows, gpus, seed)))


@click.command()
@click.argument("trace", required=False, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--list", "lists", multiple=True, default=LISTS, show_default=True, help="openb_pod_list_NAME.csv")
@click.option("--seed", "seeds", multiple=True, default=(1, 2, 3), show_default=True)
@click.option("--chart", type=click.Path(path_type=Path), help="Also draw the means into this SVG file.")
def main(trace, lists, seeds, chart):
    """TRACE is a folder with the openb_*.csv files of Alibaba's 2023 GPU trace. Without it, a generated mix is used."""
    cases = {"generated": generated()}
    if trace:
        cases = {
            name: (read(trace / "openb_node_list_gpu_node.csv"), read(trace / f"openb_pod_list_{name}.csv"))
            for name in lists
        }
    idle = {name: {scheduler: [] for scheduler in PROFILES} for name in cases}
    for name, seed, scheduler in track([(name, seed, each) for seed in seeds for name in cases for each in PROFILES]):
        idle[name][scheduler].append(idle_gpus(*cases[name], seed, PROFILES[scheduler]))
        print(name, seed, scheduler, idle[name][scheduler][-1], flush=True)
    table = Table("Pod list", *PROFILES, title="Idle GPUs, by seed")
    for name, results in idle.items():
        table.add_row(name, *(", ".join(map(str, each)) for each in results.values()))
    Console().print(table)
    if chart:
        chart.write_text(
            bars(
                "GPUs left idle (fewer is better)",
                {name: {key: mean(each) for key, each in results.items()} for name, results in idle.items()},
            )
        )


if __name__ == "__main__":
    main()
