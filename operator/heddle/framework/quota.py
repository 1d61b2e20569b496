"""Puts a queue's broken limit into words."""

from heddle.cluster.usage import PROTECTED, Excess
from heddle.framework import reasons
from heddle.framework.reasons import Reason
from heddle.model import quantity
from heddle.queues.shares import TOLERANCE


def over_quota(excess: Excess) -> Reason:
    limit = f"{quantity.rounded(excess.resource, excess.limit * (1 + TOLERANCE))} {excess.resource}"
    if excess.kind == PROTECTED:
        reason = reasons.UNGUARANTEED.of(excess.queue, limit)
        return reason._replace(condition=reasons.LARGER_THAN_QUEUE.condition) if excess.alone else reason
    whose = f'{"one namespace of " if excess.kind else ""}queue "{excess.queue}"'
    return (reasons.LARGER_THAN_QUEUE if excess.alone else reasons.QUEUE_FULL).of(whose, limit)
