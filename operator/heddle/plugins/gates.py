"""A pod with a scheduling gate is left alone."""

from heddle.framework import Plugin, Pod, Reason, reasons


class SchedulingGates(Plugin):
    def pre_enqueue(self, pod: Pod) -> Reason | None:
        return reasons.GATED if pod.spec.scheduling_gates else None
