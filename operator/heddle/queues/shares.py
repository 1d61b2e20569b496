"""Divides one partition's live capacity among the queues."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from heddle.api.queue import Allowance, Part
from heddle.model import names
from heddle.queues.tree import QueueNode, Tree

Figures = Mapping[str, float]  # by resource
# Shares are fractions of integers, and must not lose a GPU to rounding.
TOLERANCE = 1e-9


class Overdraft(NamedTuple):
    """Siblings are promised more of a resource than there is."""

    resource: str
    promised: float
    offered: float


@dataclass(frozen=True)
class Share:
    guarantee: Figures  # a resource that is left out is not what this queue is measured in
    maximum: Figures
    limits: Figures  # the maxima that bind before the partition is full
    cut: float = 0.0  # the largest fraction by which its guarantee has been scaled down
    overdraft: Overdraft | None = None  # in that resource


def exceeds(amount: float, figure: float) -> bool:
    return amount > figure * (1 + TOLERANCE)


def divide(tree: Tree, partition: str, capacity: Figures) -> dict[str, Share]:
    """By queue. One that is left out has no access to the partition."""
    shares: dict[str, Share] = {}

    def among(siblings: list[QueueNode], whole: Share) -> None:
        allowances = {
            queue_node: queue_node.queue.allowances.get(partition, Allowance())
            for queue_node in siblings
            if partition == names.DEFAULT or partition in queue_node.queue.allowances
        }
        asked = {queue_node: _of(each.capacity, whole.guarantee) for queue_node, each in allowances.items()}
        fraction = sum(each.capacity for each in allowances.values() if isinstance(each.capacity, float))
        totals: dict[str, float] = {}
        for figures in asked.values():
            for resource, figure in figures.items():
                totals[resource] = totals.get(resource, 0) + figure
        offered = {resource: whole.guarantee.get(resource, whole.maximum.get(resource, 0)) for resource in totals}
        kept = _kept(asked, allowances, offered)

        default = tree.nodes[names.DEFAULT]
        if siblings is tree.top and partition not in default.queue.allowances:
            left = {resource: figure - totals.get(resource, 0) for resource, figure in capacity.items()}
            nothing_left = not exceeds(1, fraction) or any(
                not exceeds(offered[each], totals[each]) for each in totals if totals[each]
            )
            if partition == names.DEFAULT or not (tree.default_declared or nothing_left):
                allowances[default] = Allowance()
                asked[default] = {
                    resource: max(figure, 0) if exceeds(1, fraction) else 0 for resource, figure in left.items()
                }

        for queue_node, allowance in allowances.items():
            parts = kept.get(queue_node, {})
            guarantee = {resource: figure * parts.get(resource, 1) for resource, figure in asked[queue_node].items()}
            own = {} if allowance.maximum == 1 else _of(allowance.maximum, whole.maximum)
            limits = {
                **whole.limits,
                **{resource: min(figure, whole.limits.get(resource, figure)) for resource, figure in own.items()},
            }
            maximum = {
                resource: min(figure, limits.get(resource, figure)) for resource, figure in whole.maximum.items()
            }
            cut, overdraft = 0.0, None
            if parts:
                worst = min(parts, key=lambda resource: (parts[resource], resource not in names.GPUS))
                cut, overdraft = 1 - parts[worst], Overdraft(worst, totals[worst], offered[worst])
            elif isinstance(allowance.capacity, float) and allowance.capacity and exceeds(fraction, 1):
                cut = 1 - 1 / fraction  # of a partition without nodes
            shares[queue_node.name] = Share(guarantee, maximum, limits, cut, overdraft)
            if queue_node.children:
                among(queue_node.children, shares[queue_node.name])

    among(tree.top, Share(capacity, capacity, {}))
    return shares


def _kept(
    asked: Mapping[QueueNode, Figures], allowances: Mapping[QueueNode, Allowance], offered: Figures
) -> dict[QueueNode, dict[str, float]]:
    """The fraction that siblings keep, where they are promised too much. Percentages give way before amounts."""
    by_percentage = [each for each in asked if isinstance(allowances[each].capacity, float)]
    by_amount = [each for each in asked if not isinstance(allowances[each].capacity, float)]
    kept: dict[QueueNode, dict[str, float]] = {}
    for resource in offered:
        left = offered[resource]
        for siblings in (by_amount, by_percentage):
            total = sum(asked[each].get(resource, 0) for each in siblings)
            if exceeds(total, left):
                for each in siblings:
                    if asked[each].get(resource):
                        kept.setdefault(each, {})[resource] = left / total
            left = max(left - total, 0)
    return kept


def _of(part: Part, whole: Figures) -> Figures:
    return {resource: figure * part for resource, figure in whole.items()} if isinstance(part, float) else part
