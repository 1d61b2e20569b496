"""Refuses an in-place resize that would take a queue past its maximum.

The webhook's replicas follow no pods, so this goes by the Queues' status. `descheduler/resized.py` catches the rest.
"""

from heddle.api.catalog import Catalog
from heddle.api.config import Config
from heddle.engine.admission.matching import not_exempt
from heddle.engine.engine import Engine
from heddle.model import names, quantity
from heddle.model.decision import decode_decision
from heddle.model.pod import Pod
from heddle.model.wire import Json


def webhook_entry(catalog: Catalog, config: Config) -> Json | None:
    """None while no queue has a maximum. A resize must not come to depend on Heddle."""
    if all(each.maximum == 1 for queue in catalog.queues.valid.values() for each in queue.allowances.values()):
        return None
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods/resize"]}
    return {"rules": [rule], "failurePolicy": "Ignore", "namespaceSelector": {"matchExpressions": not_exempt(config)}}


def objection(engine: Engine, before: Pod, after: Pod, partition: str) -> str | None:
    resolver, stored = engine.scheduler.resolver, decode_decision(before.annotations.get(names.DECISION, ""))
    if stored and stored.borrowed:
        return None
    queue = resolver.current_queue(before, stored) if stored else resolver.observe(before).queue
    for queue_node in reversed(engine.cluster.usage.tree.path(queue)):
        declared, allowance = (
            engine.catalog.queues.declared.get(queue_node.name),
            queue_node.queue.allowances.get(partition),
        )
        if not (declared and allowance) or allowance.maximum == 1:
            continue
        shown = declared.status.get("partitions", {}).get(partition, {})
        for resource, maximum in shown.get("maximum", {}).items():
            growth = after.requests.get(resource) - before.requests.get(resource)
            used = shown.get("used", {}).get(resource, "0")
            if growth > 0 and quantity.amount(resource, used) + growth > quantity.amount(resource, maximum):
                return (
                    f'Queue "{queue_node.name}" uses {used} {resource} of its maximum of {maximum} in partition '
                    f'"{partition}", and has no room for {quantity.show(resource, growth)} more.'
                )
    return None
