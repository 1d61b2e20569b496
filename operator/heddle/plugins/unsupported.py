"""A pod that depends on a rule which Heddle lacks waits, and is never placed as if the rule were absent."""

from heddle.framework import Cycle, Plugin, Reason, reasons


class Unsupported(Plugin):
    def pre_filter(self, cycle: Cycle) -> Reason | None:
        pod, spec = cycle.pod, cycle.pod.spec
        uses = {
            "pod affinity": spec.affinity.pod_affinity or spec.affinity.pod_anti_affinity,
            "topology spread": spec.topology_spread_constraints,
            "host ports": pod.footprint.host_ports,
            "persistent volumes": pod.volumes,
            "resource claims": spec.resource_claims,
        }
        return next((reasons.UNSUPPORTED.of(feature) for feature, used in uses.items() if used), None)
