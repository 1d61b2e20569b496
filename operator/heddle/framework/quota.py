"""Puts a queue's broken limit into words."""

from heddle.cluster.usage import Excess
from heddle.framework import reasons
from heddle.framework.reasons import Reason
from heddle.model import quantity
from heddle.queues.shares import TOLERANCE, Share


def over_quota(excess: Excess) -> Reason:
    limit = f"{quantity.rounded(excess.resource, excess.limit * (1 + TOLERANCE))} {excess.resource}"
    whose = f'{"one namespace of " if excess.of_namespace else ""}queue "{excess.queue}"'
    return (reasons.LARGER_THAN_QUEUE if excess.alone else reasons.QUEUE_FULL).of(whose, limit)


def over_guarantee(queue: str, resource: str, share: Share) -> Reason:
    figure = share.guarantee.get(resource, 0) * (1 + TOLERANCE)
    return reasons.UNGUARANTEED.of(queue, f"{quantity.rounded(resource, figure)} {resource}")
