"""A pod's claims."""

from heddle.framework.cycle import CycleState
from heddle.model.storage import Claim


def claims_of(cycle: CycleState) -> list[Claim]:
    """Those that exist. VolumeBinding reports the others."""
    pod, claims = cycle.pod, cycle.cluster.stores.claims
    return [claims[key] for key in dict.fromkeys(map(pod.claim_key, pod.volumes)) if key in claims]
