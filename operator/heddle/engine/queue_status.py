"""What a Queue's status shows."""

from collections import Counter
from collections.abc import Mapping

from heddle.cluster.usage import BORROWED, USED
from heddle.engine.engine import Engine
from heddle.model import names, quantity
from heddle.model.problem import Problem
from heddle.model.wire import Json
from heddle.queues.shares import TOLERANCE


def waiting_by_queue(engine: Engine) -> Counter[str]:
    """Those below a queue included."""
    waiting = Counter[str]()
    for queue, count in Counter(
        queued.settings.decision.queue for queued in engine.scheduler.queue.pods.values()
    ).items():
        waiting.update({queue_node.name: count for queue_node in engine.cluster.usage.tree.path(queue)})
    return waiting


def figures(engine: Engine, name: str) -> dict[str, dict[str, Mapping[str, float]]]:
    """By partition, then by kind of figure, then by resource. Empty figures are left out."""
    usage, found = engine.cluster.usage, {}
    for partition in sorted(usage.partitions_of(name)):
        share = usage.shares(partition).get(name)
        used, borrowed = usage.peek(USED, name, partition), usage.peek(BORROWED, name, partition)
        if share or used or borrowed:
            kinds = {"guaranteed": share.guarantee, "maximum": share.maximum} if share else {}
            if filled := {kind: each for kind, each in (kinds | {"used": used, "borrowed": borrowed}).items() if each}:
                found[partition] = filled
    return found


def queue_report(engine: Engine, name: str, waiting: int) -> tuple[Json, Problem | None]:
    by_partition = figures(engine, name)
    fields: Json = {"waiting": waiting, "runningApps": engine.cluster.usage.running_apps[name]}
    if by_partition:
        fields["partitions"] = {
            partition: {
                kind: {key: quantity.rounded(key, value * (1 + TOLERANCE)) for key, value in each.items()}
                for kind, each in kinds.items()
            }
            for partition, kinds in by_partition.items()
        }

    def total(kind: str, resources: tuple[str, ...]) -> float:
        return sum(kinds.get(kind, {}).get(resource, 0) for kinds in by_partition.values() for resource in resources)

    resources, unit, scale = (names.GPUS, "GPU", 1) if total("maximum", names.GPUS) else (("cpu",), "CPU", 1000)
    fields |= {
        kind: f"{round(total(kind, resources) / scale, 1):g} {unit}" for kind in ("guaranteed", "maximum", "used")
    }
    return fields, _problem(engine, name)


def _problem(engine: Engine, name: str) -> Problem | None:
    usage = engine.cluster.usage
    queue_node = usage.tree.nodes[name]
    if queue_node.problem:
        return queue_node.problem
    for partition in queue_node.queue.allowances:
        if partition != names.DEFAULT and partition not in engine.catalog.partitions.declared:
            return Problem("PartitionNotFound", f'Partition "{partition}" does not exist.')
        share = usage.shares(partition).get(name)
        if share is None:
            return Problem("PartitionNotInParent", f'The queues above it have no access to partition "{partition}".')
        if share.scaled:
            return Problem(
                "SharesScaledDown",
                f'It and its siblings are promised more of partition "{partition}" than there is. Their guarantees '
                "are scaled down in proportion, and nothing is reclaimed on them.",
            )
    return None
