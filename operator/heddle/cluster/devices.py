"""Which claim has which device.

A device is taken from the moment that it is chosen. First the pod's allocation carries that as a `Grant`. Once it is
being written the grant is also promised, which outlives the allocation, until the watch shows it in the claim.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from heddle.cluster.allocation import Allocation
from heddle.cluster.inventory import Inventory
from heddle.cluster.nodes import Nodes
from heddle.cluster.resources import Resources
from heddle.model.devices import FINALIZER, AllocationResult, DeviceId, ResourceClaim
from heddle.model.effects import Patch
from heddle.model.pod import Pod
from heddle.model.resources import RESOURCE_CLAIMS

WRITE_SECONDS = 70  # no request lives longer


@dataclass(slots=True, eq=False)
class Grant:
    claim: str
    allocation_result: AllocationResult
    references: int = 0


class Devices:
    """A ledger. A device is free only while no claim's status names it, and no grant has it."""

    def __init__(self, nodes: Nodes, resources: Resources, allocations: Mapping[str, Allocation]) -> None:
        self._nodes, self._resources, self._allocations = nodes, resources, allocations
        self.inventory = Inventory((), {})
        self.claims: dict[str, ResourceClaim] = {}
        self.grants: dict[str, Grant] = {}  # by claim
        self.version = 0  # grows with each change that concerns more than one node
        self._granted = Counter[DeviceId]()
        self._owners: dict[DeviceId, set[str]] = {}  # the claims whose status names the device
        self._promised: set[str] = set()
        self._doubtful: dict[str, float] = {}  # the promises of pods that gave up, and when their writes are over

    def stock(self, inventory: Inventory) -> set[str]:
        """Returns the claims that have a device which has come or gone."""
        changed = self.inventory.offers.keys() ^ inventory.offers.keys()
        self.inventory, self.version = inventory, self.version + 1
        return {key for device in changed for key in self._owners.get(device, ())}

    def allocation_result(self, claim: ResourceClaim) -> AllocationResult | None:
        grant = self.grants.get(claim.key)
        return claim.status.allocation or (grant.allocation_result if grant else None)

    def is_free(self, device: DeviceId, *, eventually: bool) -> bool:
        """A claim whose pods have all left their nodes `eventually` gives its devices back."""
        if device in self._granted:
            return False
        owners = self._owners.get(device)
        return not owners or (eventually and all(self._deserted(self.claims[key]) for key in owners))

    def set_claim(self, key: str, claim: ResourceClaim | None) -> None:
        old = self.claims.pop(key, None)
        for device in old.status.allocation.taken if old and old.status.allocation else ():
            self._owners.get(device, set()).discard(key)
            self._touch(device)
        if claim:
            self.claims[key] = claim
        for device in claim.status.allocation.taken if claim and claim.status.allocation else ():
            self._owners.setdefault(device, set()).add(key)
            self._touch(device)
        if not claim or claim.status.allocation:
            self._end_promise(key)

    def charge(self, allocation: Allocation, sign: int) -> None:
        for mark in allocation.marks:
            if isinstance(mark, Grant):
                self._refer(mark, sign)

    def promise(self, grant: Grant) -> None:
        self._doubtful.pop(grant.claim, None)
        if grant.claim not in self._promised:
            self._promised.add(grant.claim)
            self._refer(grant, 1)

    def doubt(self, key: str) -> None:
        if key in self._promised:
            self._doubtful[key] = math.inf  # the clock starts at the next `expire`

    def expire(self, now: float) -> None:
        for key, until in list(self._doubtful.items()):
            self._doubtful[key] = min(until, now + WRITE_SECONDS)
            if until <= now:
                self._end_promise(key)

    def releases(self, pod: Pod) -> list[Patch]:
        """For a waiting pod: what undoes the reservations of an attempt that failed, perhaps before a restart."""
        claims = (self.claims.get(key) for key in pod.claims)
        return [self.release(claim, pod) for claim in claims if claim and pod.uid in claim.consumers]

    def release(self, claim: ResourceClaim, pod: Pod) -> Patch:
        meta, others = claim.metadata, [each for each in claim.status.reserved_for if each.uid != pod.uid]
        kept = others or claim.key in self.grants or FINALIZER not in meta.finalizers
        status = {"reservedFor": others} | ({} if kept else {"allocation": None, "devices": None})
        body = {"metadata": {"resourceVersion": meta.resource_version}, "status": status}
        return Patch(RESOURCE_CLAIMS.path(meta.name, meta.namespace, "status"), body)

    def _deserted(self, claim: ResourceClaim) -> bool:
        consumers = claim.status.reserved_for
        return bool(consumers) and all(
            each.resource == "pods" and each.uid not in self._allocations for each in consumers
        )

    def _end_promise(self, key: str) -> None:
        self._doubtful.pop(key, None)
        if key in self._promised:
            self._promised.remove(key)
            self._refer(self.grants[key], -1)

    def _refer(self, grant: Grant, sign: int) -> None:
        grant.references += sign
        if grant.references != (sign > 0):
            return
        if sign > 0:
            self.grants[grant.claim] = grant
        elif self.grants.get(grant.claim) is grant:
            del self.grants[grant.claim]
        for device in grant.allocation_result.taken:
            self._granted[device] += sign
            if not self._granted[device]:
                del self._granted[device]
            self._touch(device)

    def _touch(self, device: DeviceId) -> None:
        offer = self.inventory.offers.get(device)
        if offer and not isinstance(offer.site, str):
            self.version += 1
        elif offer and offer.site in self._nodes.slots:
            self._resources.touch(self._nodes.slots[offer.site])
