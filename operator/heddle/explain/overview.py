"""The cluster at a glance, for `heddle status` and the dashboard."""

from collections import Counter
from collections.abc import Iterator, Mapping

from heddle.api.catalog import Declared
from heddle.engine.engine import Engine
from heddle.engine.queue_status import figures
from heddle.engine.status import amounts, not_ready
from heddle.model import names, quantity
from heddle.model.wire import Json
from heddle.queues.tree import QueueNode
from heddle.scheduler.queue.pods import QueuedPod

LISTED = 200  # groups of waiting pods, and evictions


def overview(engine: Engine, now: float, namespace: str | None = None) -> Json:
    partitions = dict(_partitions(engine))
    tree = engine.cluster.usage.tree
    roots = [*tree.top, *(queue_node for queue_node in tree.nodes.values() if queue_node.problem)]
    pods = [queued for queued in engine.scheduler.queue.pods.values() if namespace in (None, queued.pod.namespace)]
    upcoming = [pair for pair in engine.labeller.deadlines.upcoming() if namespace in (None, pair[0].pod.namespace)]
    deadlines = sorted(upcoming, key=lambda pair: (pair[1], str(pair[0].pod)))
    return {
        "partitions": list(partitions.values()),
        "queues": [
            row
            for queue_node in sorted(roots, key=lambda each: each.name)
            for row in _queues(engine, queue_node, partitions)
        ],
        "waiting": _waiting(pods),
        "waitingByReason": dict(Counter(_shown(queued)[0] for queued in pods).most_common()),
        "waitingPods": len(pods),
        "evictions": [
            {"pod": str(each.pod), "afterSeconds": round(max(moment - now, 0)), "why": each.message}
            for each, moment in deadlines[:LISTED]
        ],
        "notReady": not_ready(engine, as_stored=True),
    }


def _measure(values: Mapping[str, float], resources: list[str]) -> float:
    return round(sum(quantity.in_units(resource, values.get(resource, 0)) for resource in resources), 1)


def _stored(declared: Declared | None, *path: str) -> dict[str, int]:
    """Amounts from a resource's status. Holds live in the operator's memory, so nothing else shows them."""
    found = declared.status if declared else {}
    for key in path:
        found = found.get(key, {})
    return {resource: quantity.amount(resource, text) for resource, text in found.items()}


def _partitions(engine: Engine) -> Iterator[tuple[str, Json]]:
    sizes = Counter(node.partition for node in engine.nodes.values())
    for name in sorted({names.DEFAULT, *sizes, *engine.catalog.partitions.declared}):
        capacity, used = amounts(engine.cluster, name)
        resources = [resource for resource in capacity if resource in names.GPUS] or ["cpu"]
        declared = engine.catalog.partitions.valid.get(name)
        yield (
            name,
            {
                "name": name,
                "nodes": sizes[name],
                "resources": resources,
                "unit": "CPU" if resources == ["cpu"] else "GPU",
                "capacity": _measure(capacity, resources),
                "used": _measure(used, resources),
                "held": _measure(_stored(engine.catalog.partitions.declared.get(name), "held"), resources),
                "shared": bool(declared and declared.shared),
                "reclaim": bool(declared and declared.reclaim),
            },
        )


def _queues(engine: Engine, queue_node: QueueNode, partitions: dict[str, Json]) -> Iterator[Json]:
    """A row for each partition in which a queue has a share or pods, each queue before those below it."""
    shares = []
    for name, by_kind in figures(engine, queue_node.name).items():
        row = {
            kind: _measure(by_kind.get(kind, {}), partitions[name]["resources"])
            for kind in ("used", "borrowed", "guaranteed", "maximum")
        }
        held = _stored(engine.catalog.queues.declared.get(queue_node.name), "partitions", name, "held")
        row["held"] = _measure(held, partitions[name]["resources"])
        if name in queue_node.queue.allowances or row["used"] or row["borrowed"] or row["guaranteed"]:
            shares.append(
                {"partition": name, "unit": partitions[name]["unit"], "capacity": partitions[name]["capacity"]} | row
            )
    if shares or queue_node.name != names.DEFAULT:
        yield {
            "name": queue_node.name,
            "depth": len(queue_node.path) - 1,
            "stopped": queue_node.queue.stopped,
            "shares": shares,
        }
    for child in queue_node.children:
        yield from _queues(engine, child, partitions)


def _shown(queued: QueuedPod) -> tuple[str, str]:
    shown = queued.pod.unscheduled
    return (shown.reason, shown.message) if shown else ("Untried", "Heddle has not tried it yet.")


def _waiting(pods: list[QueuedPod]) -> list[Json]:
    """By application and by what the pods' own conditions say, the largest groups first."""
    groups: dict[tuple[str, str, str, str], Json] = {}
    for queued in pods:
        pod, decision, (reason, message) = queued.pod, queued.decision, _shown(queued)
        key = (pod.namespace, decision.app, decision.queue, reason)
        group = groups.setdefault(
            key, {"reason": reason, "queue": decision.queue, "pod": str(pod), "message": message, "pods": 0, "gpus": 0}
        )
        group["pods"] += 1
        group["gpus"] += pod.requests.gpus
    return sorted(groups.values(), key=lambda group: (-group["pods"], group["pod"]))[:LISTED]


def floor_plan(engine: Engine) -> Json:
    """Each node as [name, partition, rack, healthy, GPUs, share of CPU in use, [[queue, GPUs, borrowed], ...]]."""
    cluster, rack, rows = engine.cluster, engine.cluster.config.scopes.rack, []
    for name, node in sorted(engine.nodes.items()):
        slot, taken = cluster.nodes.slots[name], Counter[tuple[str, bool]]()
        offered = dict(node.allocatable)
        gpus = sum(offered.get(gpu, 0) for gpu in names.GPUS)
        for each in cluster.residents[slot].values() if gpus else ():
            taken[each.decision.queue, each.borrows(node.partition) and not each.non_evictable] += (
                each.pod.requests.gpus
            )
        busy = round(1 - int(cluster.resources.free("cpu")[slot]) / (offered.get("cpu") or 1), 2)
        cells = [[queue, count, borrowed] for (queue, borrowed), count in sorted(taken.items()) if count]
        rows.append([name, node.partition, node.labels.get(rack, ""), node.healthy, gpus, busy, cells])
    return {"nodes": rows}
