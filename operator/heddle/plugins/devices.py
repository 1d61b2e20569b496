"""A pod with resource claims waits, and is never placed as if it had none."""

from heddle.framework import Cycle, Plugin, Reason, reasons
from heddle.model.wire import Json


class DynamicResources(Plugin):
    def __init__(self, args: Json) -> None:
        """kube-scheduler's `filterTimeout` has nothing to apply to."""

    def pre_filter(self, cycle: Cycle) -> Reason | None:
        return reasons.UNSUPPORTED.of("resource claims") if cycle.pod.spec.resource_claims else None
