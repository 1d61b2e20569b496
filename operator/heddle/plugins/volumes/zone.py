"""A volume labelled with zones or regions is reachable only from there."""

from heddle.framework import Plugin, Rejections, reasons
from heddle.framework.cycle import CycleState
from heddle.match.expr import Expr, Has, Not, all_of, any_of, one_of
from heddle.plugins.volumes.pvcs import claims_of

# Each label, with the one that answers for it on a node that lacks it.
_LABELS = {
    f"{prefix}/{scope}": f"topology.kubernetes.io/{scope}"
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for scope in ("zone", "region")
}
_HAS_TOPOLOGY = any_of(*map(Has, _LABELS))


def _within(key: str, text: str) -> Expr:
    values = text.split("__")
    return any_of(one_of(key, values), all_of(Not(Has(key)), one_of(_LABELS[key], values)))


class VolumeZone(Plugin):
    def filter(self, cycle: CycleState) -> Rejections:
        for claim in claims_of(cycle) if cycle.pod.volumes else ():
            volume = cycle.cluster.stores.volumes.get(claim.spec.volume_name)
            labels = volume.metadata.labels if volume else {}
            if tests := [_within(key, labels[key]) for key in _LABELS if labels.get(key)]:
                yield reasons.WRONG_ZONE, cycle.cluster.nodes.mask(all_of(_HAS_TOPOLOGY, Not(all_of(*tests))))
