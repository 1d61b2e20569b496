"""What a pod brings to its node besides requests. The counting index counts each mark by node."""

from collections.abc import Hashable
from typing import NamedTuple

from heddle.match.terms import terms_of
from heddle.model.pod import Pod

# One for each volume of each pod: an upper bound on what a node has attached.
ANY_VOLUME = "volume"
# A pod that Heddle could not take in, so that nobody knows what its node has left.
UNACCOUNTED = "unaccounted"


class PortUse(NamedTuple):
    port: int
    protocol: str
    address: str | None  # None counts the port on every address


def claim_use(key: str) -> Hashable:
    return "claim", key


def disk_use(identity: tuple[str, ...], *, shared: bool) -> Hashable:
    return "disk", identity, shared


def marks_of(pod: Pod) -> tuple[Hashable, ...]:
    if pod.fault:
        return (UNACCOUNTED,)
    marks: tuple[Hashable, ...] = terms_of(pod.spec.affinity, pod.namespace)
    for port in pod.footprint.host_ports:
        marks += (PortUse(port.port, port.protocol, port.address), PortUse(port.port, port.protocol, None))
    for volume in pod.volumes:
        marks += (ANY_VOLUME, *(disk_use(identity, shared=volume.shareable) for identity in volume.disks()))
        if key := pod.claim_key(volume):
            marks += (claim_use(key),)
    return marks
