"""What a Queue's status shows."""

from collections import Counter
from collections.abc import Mapping

from heddle.cluster.usage import BORROWED
from heddle.engine.engine import Engine
from heddle.model import names, quantity
from heddle.model.problem import Problem
from heddle.model.wire import Json
from heddle.queues.shares import TOLERANCE, Share


def waiting_by_queue(engine: Engine) -> Counter[str]:
    """Those below a queue included."""
    waiting = Counter[str]()
    for queue, count in Counter(
        queued.settings.decision.queue for queued in engine.scheduler.queue.pods.values()
    ).items():
        waiting.update({queue_node.name: count for queue_node in engine.cluster.usage.tree.path(queue)})
    return waiting


def starting_by_queue(engine: Engine) -> Counter[str]:
    """The applications that count against `maxRunningApps` already, but as yet have only nominations."""
    usage = engine.cluster.usage
    parts = Counter(
        (each.decision.queue, each.app, each.decision.app) for each in engine.scheduler.holds.nominated_parts()
    )
    starting = Counter[str]()
    for (queue, app, named), count in parts.items():
        if queue in usage.tree.nodes and (not named or usage.apps[queue, app].pods == count):
            starting.update(queue_node.name for queue_node in usage.tree.path(queue))
    return starting


def figures(engine: Engine, name: str) -> dict[str, dict[str, Mapping[str, float]]]:
    """By partition, then by kind of figure, then by resource. Empty figures are left out."""
    usage, found = engine.cluster.usage, {}
    for partition in sorted(usage.partitions_of(name)):
        share = usage.shares(partition).get(name)
        has = {
            "used": usage.used(name, partition),
            "held": usage.held_for(name, partition),
            "borrowed": usage.peek(BORROWED, name, partition),
        }
        kinds = {"guaranteed": share.guarantee, "maximum": share.maximum} if share else {}
        if filled := {kind: each for kind, each in (kinds | has).items() if each}:
            found[partition] = filled
    return found


def queue_report(engine: Engine, name: str, waiting: int, starting: int) -> tuple[Json, Problem | None]:
    by_partition = figures(engine, name)
    fields: Json = {"waiting": waiting, "runningApps": engine.cluster.usage.running_apps[name] - starting}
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
        if share.cut:
            return Problem("SharesScaledDown", _scaled_down(share, partition))
    return None


def _scaled_down(share: Share, partition: str) -> str:
    detail = ""
    if share.overdraft:
        resource, promised, offered = share.overdraft
        detail = f": {quantity.brief(resource, promised)} of {quantity.brief(resource, offered)} {resource}"
    return (
        f'It and its siblings are promised more of partition "{partition}" than there is{detail}. '
        f"Its guarantee is scaled down by {round(100 * share.cut, 1):g}%; percentages give way before amounts."
    )
