"""What the schedulers are given. Every waiting pod names the scheduler `heddle`, which both answer to in turn."""

import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from heddle.model.resources import NODES, PODS
from heddle.sandbox.nodes import gpu_class, gpu_slice
from tests.builders import (
    HOST,
    QUEUE,
    RACK,
    ZONE,
    apart,
    at_least,
    claiming,
    devices,
    near,
    node,
    partition,
    pod,
    policy,
    queue,
    resource_claim,
    spread,
)

NODES_PER_RACK = 20
GROUP = 50


@dataclass(frozen=True)
class Workload:
    name: str
    nodes: int
    pods: int
    waiting: Callable[[int], dict]
    """Makes waiting pod number n."""
    others: Callable[[int], Iterable[dict]] = lambda nodes: ()
    """Makes whatever else is there at the start, given the number of nodes."""
    node: Callable[[int], dict] = lambda number: gpu_node(number)
    from_start: bool = False
    """Time it from the scheduler's start, since much of the work can come before the first binding."""
    awaits_events: bool = False
    settles: bool = False
    """Heddle has labelled the nodes and written every status before the waiting pods come."""
    churn: Callable[[int], tuple] | None = None
    """Makes request number n of those that go on throughout, as its method, its path and any patch."""
    against: str | None = None
    """Where kube-scheduler has no part, the workload that Heddle's rate is compared with."""


def gpu_node(number):
    rack = number // NODES_PER_RACK
    return node(f"node-{number}", {RACK: f"rack-{rack}", ZONE: f"zone-{rack % 3}"}, cpu=96, memory="768Gi", gpus=8)


def gpu_pod(number, labels=None, **fields):
    return pod(f"job-{number}", labels, **{"cpu": 4, "memory": "16Gi", "gpus": 1, "namespace": "default"} | fields)


def grouped(rule):
    """Pods in groups of 50, with the spec that `rule` gives for the group's label."""
    return lambda number: gpu_pod(number, {"group": f"g{number // GROUP}"}, **rule(f"g{number // GROUP}"))


anti_affinity = grouped(lambda group: {"affinity": apart(HOST, group=group)})
affinity = grouped(lambda group: {"affinity": near(ZONE, group=group)})
rack_spread = grouped(lambda group: {"topologySpreadConstraints": [spread(RACK, {"group": group})]})


def tagged(number):
    annotations = {
        "heddle.dev/tags": "worker",
        "heddle.dev/placement": "AND(CARDINALITY,NODE,worker,0,1:CARDINALITY,RACK,worker,0,7)",
    }
    return gpu_pod(number, {"heddle.dev/app": f"app-{number // GROUP}"}, annotations=annotations)


def thousand_queues(nodes):
    for group in range(40):
        yield queue(f"group-{group}", default=(2.5, 50))
        yield from (queue(f"team-{group * 25 + number}", parent=f"group-{group}", default=4) for number in range(25))


def full_of_low_priority(nodes):
    yield {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 10}
    for number in range(nodes * 4):
        yield pod(f"low-{number}", cpu=8, memory="32Gi", gpus=2, namespace="default", on=f"node-{number // 4}")


def gang_member(number):
    return gpu_pod(number, {"heddle.dev/gang": "big", "heddle.dev/gang-size": "1000"})


def mixed(number):
    """No two have the same requests."""
    body = (gpu_pod, anti_affinity, rack_spread)[number // GROUP % 3](number)
    body["spec"]["containers"][0]["resources"]["requests"] |= {
        "cpu": f"{2000 + number}m",
        "memory": f"{8000 + number * 7 % 20011}Mi",
    }
    return body


def crowd(nodes, each=30):
    """Running pods, in applications of 50."""
    for number in range(nodes * each):
        labels = {"app": f"web-{number // GROUP}"}
        yield pod(f"web-{number}", labels, cpu=1, memory="4Gi", namespace="default", on=f"node-{number % nodes}")


def of_any_size(name, **fields):
    """As on a cluster that many teams use."""
    rng = random.Random(name)
    cpu, memory = f"{rng.randint(100, 8000)}m", f"{rng.randint(100, 30_000)}Mi"
    return gpu_pod(name, **{"cpu": cpu, "memory": memory, "gpus": rng.choice((0, 1, 1, 2, 4))} | fields)


def scattered(nodes):
    """Running pods that leave no two nodes alike."""
    for number in range(nodes * 6):
        yield of_any_size(f"old-{number}", gpus=number % 7 // 4, on=f"node-{number % nodes}")


def fat_node(number):
    body = gpu_node(number)
    body["metadata"]["labels"] |= {f"feature.example.com/flag-{each}": "true" for each in range(60)}
    body["status"]["images"] = [
        {"names": [f"example.com/image-{each}@sha256:{each:064}", f"example.com/image-{each}:1"], "sizeBytes": 2**30}
        for each in range(number % 20, number % 20 + 50)
    ]
    return body


def fattened(body):
    name = body["metadata"]["name"]
    body["spec"]["containers"][0]["env"] = [{"name": f"SETTING_{each}", "value": f"{name:>40}"} for each in range(30)]
    return body


def status_update(number):
    """As kubelets send them: for a running pod and for a node in turn."""
    condition = {"type": "Ready", "status": "True", "message": f"beat {number}"}
    resource, name, space = (PODS, "web", "default") if number % 2 else (NODES, "node", "")
    return "PATCH", resource.path(f"{name}-{number % 5000}", space, "status"), {"status": {"conditions": [condition]}}


def pod_ending(number):
    return "DELETE", PODS.path(f"web-{number}", "default"), None


def too_large(nodes):
    """Besides running pods: ten thousand that can never fit, each of a Job and with requests of its own."""
    yield from crowd(nodes, 1)
    for number in range(10_000):
        yield gpu_pod(f"huge-{number}", owner=f"Job/huge-{number}", gpus=9, cpu=f"{1000 + number}m")


def tenants(count):
    """`count` policies and queues, and a tenth as many partitions."""

    def others(nodes):
        yield from (partition(f"pool-{each}") for each in range(count // 10))
        yield from (queue(f"team-{each}", **{f"pool-{each // 10}": 10}) for each in range(count))
        yield from (policy(f"p{each}", partition=f"pool-{each // 10}", queue=f"team-{each}") for each in range(count))

    def pooled(number):
        body = gpu_node(number)
        body["metadata"]["labels"]["pool"] = f"pool-{number % (count // 10)}"
        return body

    return lambda number: gpu_pod(number, {"job": f"p{number % count}"}), others, pooled


def slices_and_claims(nodes):
    yield gpu_class()
    yield from (gpu_slice(f"node-{number}", 8) for number in range(nodes))
    for number in range(nodes * 2):
        yield resource_claim(f"c{number}", devices(2, at_least("60Gi")), alike="interconnect", namespace="default")


WORKLOADS = [
    Workload("small", 500, 3000, gpu_pod, awaits_events=True),
    Workload("plain", 5000, 5000, gpu_pod, awaits_events=True),
    Workload("anti-affinity", 5000, 5000, anti_affinity),
    Workload("affinity", 5000, 5000, affinity),
    Workload("rack-spread", 5000, 5000, rack_spread),
    Workload("mixed", 5000, 5000, mixed),
    Workload("lived-in", 5000, 5000, of_any_size, scattered),
    Workload("crowded", 5000, 3000, anti_affinity, crowd),
    Workload(
        "fat",
        5000,
        3000,
        lambda number: fattened(anti_affinity(number)),
        lambda nodes: map(fattened, crowd(nodes)),
        fat_node,
        churn=status_update,
    ),
    Workload(
        "devices",
        1000,
        2000,
        lambda number: gpu_pod(number, gpus=0, resourceClaims=claiming(f"c{number}")),
        slices_and_claims,
        lambda number: node(f"node-{number}", cpu=96, memory="768Gi"),
    ),
    Workload("churn", 5000, 5000, gpu_pod, lambda nodes: crowd(nodes, 1), churn=pod_ending, against="plain"),
    Workload("unfit", 5000, 5000, gpu_pod, too_large, settles=True, churn=pod_ending, against="churn"),
    Workload("100-tenants", 5000, 5000, *tenants(100), settles=True, against="plain"),
    Workload("1000-tenants", 5000, 5000, *tenants(1000), settles=True, against="100-tenants"),
    Workload("gang", 5000, 1000, gang_member, against="plain"),
    Workload("cardinality", 5000, 5000, tagged, against="plain"),
    Workload(
        "queues",
        5000,
        5000,
        lambda number: gpu_pod(number, {QUEUE: f"team-{number % 1000}"}),
        thousand_queues,
        against="plain",
    ),
    Workload(
        "preemption",
        5000,
        1000,
        lambda number: gpu_pod(number, gpus=2, priorityClassName="urgent"),
        full_of_low_priority,
        from_start=True,
    ),
]
