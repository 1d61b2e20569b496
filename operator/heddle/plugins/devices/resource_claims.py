"""A pod goes only where its ResourceClaims can be met, and they are allocated and reserved before it is bound."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np

from heddle.cluster.arrays import Rows, Scores
from heddle.cluster.devices import Grant
from heddle.cluster.inventory import Inventory, Site
from heddle.framework import Effect, Patch, Plugin, Reason, Rejections, reasons
from heddle.framework.cycle import CycleState
from heddle.match.selectors import node_selector
from heddle.model import devices, names
from heddle.model.affinity import NodeSelector, NodeSelectorTerm, Requirement
from heddle.model.caches import Versioned
from heddle.model.devices import AllocationResult, Consumer, ResourceClaim, Result, Results
from heddle.model.resources import RESOURCE_CLAIMS
from heddle.model.wire import Json
from heddle.plugins.devices.allocator import Demand, Pick, TooIntricateError, allocate

_FITS, _LACKS, _UNDECIDED = 0, 1, 2


def _claims(cycle: CycleState) -> list[ResourceClaim]:
    return [cycle.cluster.devices.claims[key] for key in dict.fromkeys(cycle.pod.claims) if key]


def _unallocated(cycle: CycleState) -> list[ResourceClaim]:
    return [claim for claim in _claims(cycle) if not cycle.cluster.devices.allocation_result(claim)]


def _demands(claims: list[ResourceClaim]) -> tuple[Demand, ...]:
    return tuple((claim.spec.devices.requests, claim.spec.devices.constraints) for claim in claims)


def _fault(cycle: CycleState, claim: ResourceClaim | None, generated: bool) -> str | None:
    if claim is None:
        return "does not exist yet"
    if claim.metadata.deletion_timestamp:
        return "is being deleted"
    if generated and not (claim.metadata.owner and claim.metadata.owner.uid == cycle.pod.uid):
        return "was not created for this pod"
    if cycle.pod.uid in claim.consumers and not cycle.dry_run:
        return "is being released after an attempt that failed"
    if len(claim.consumers) >= devices.MAX_CONSUMERS:
        return f"is in use by {devices.MAX_CONSUMERS} pods"
    return None if claim.status.allocation else _unmeetable(cycle.cluster.devices.inventory, claim.spec.devices)


def _unmeetable(inventory: Inventory, wanted: devices.Wanted) -> str | None:
    if not all(each.match_attribute for each in wanted.constraints):
        return "has a constraint other than matchAttribute, which Heddle cannot evaluate"
    for _, option in (pair for request in wanted.requests for pair in request.options):
        if option.device_class_name not in inventory.classes:
            return f'names DeviceClass "{option.device_class_name}", which does not exist'
        if option.capacity or not (option.takes_all or option.allocation_mode == "ExactCount"):
            return "asks for part of a device, or in a mode that Heddle cannot evaluate"
        if fault := inventory.select(option.device_class_name, option.selectors).fault:
            return f"cannot be evaluated: {fault}"
    return None


def _choose(cycle: CycleState, demands: tuple[Demand, ...], slot: int) -> list[Pick] | None:
    nodes, ledger = cycle.cluster.nodes, cycle.cluster.devices
    sites: list[Site] = [nodes.names[slot]]
    sites += [
        site
        for site in ledger.inventory.remote
        if not isinstance(site, NodeSelector) or nodes.mask(node_selector(site))[slot]
    ]
    return allocate(ledger.inventory, demands, sites, partial(ledger.is_free, eventually=cycle.dry_run))


def _outcomes(cycle: CycleState, demands: tuple[Demand, ...], rows: Rows) -> Scores:
    def outcome(slot: int) -> int:
        try:
            return _LACKS if _choose(cycle, demands, slot) is None else _FITS
        except TooIntricateError:
            return _UNDECIDED

    slots = np.arange(cycle.cluster.nodes.size)[rows].tolist()
    found = {slot: outcome(slot) for slot in set(slots)}
    return np.array([found[slot] for slot in slots], np.float64)


def _allocation_result(inventory: Inventory, claim: ResourceClaim, picks: list[Pick], node: str) -> AllocationResult:
    results = [Result(pick.request, *each.id, pick.option.admin_access) for pick in picks for each in pick.offers]
    config = [
        each | {"source": "FromClass", "requests": [pick.request]}
        for pick in picks
        for each in inventory.classes[pick.option.device_class_name].spec.config
    ] + [
        each | {"source": "FromClaim"}
        for each in claim.spec.devices.config
        if any(devices.covers(each.get("requests", ()), pick.request) for pick in picks)
    ]
    sites = dict.fromkeys(each.site for pick in picks for each in pick.offers)
    terms = [term for site in sites if isinstance(site, NodeSelector) for term in site.node_selector_terms or ()]
    if node in sites:
        terms = [NodeSelectorTerm(match_fields=(Requirement("metadata.name", "In", (node,)),))]
    merged = NodeSelectorTerm(
        sum((term.match_expressions for term in terms), ()), sum((term.match_fields for term in terms), ())
    )
    return AllocationResult(Results(tuple(results), tuple(config)), NodeSelector((merged,)) if terms else None)


class DynamicResources(Plugin):
    reserves_in_dry_run = True

    def __init__(self, args: Json) -> None:
        """kube-scheduler's `filterTimeout` has nothing to apply to: the search is bounded by its steps."""

    def pre_filter(self, cycle: CycleState) -> Reason | None:
        for entry, key in zip(cycle.pod.spec.resource_claims, cycle.pod.claims, strict=True):
            cycle.cluster.devices.expire(cycle.now)
            claim = cycle.cluster.devices.claims.get(key)
            if key and (fault := _fault(cycle, claim, generated=not entry.resource_claim_name)):
                return reasons.RESOURCE_CLAIM_NOT_READY.of(entry.resource_claim_name or entry.name, fault)
        return None

    def filter(self, cycle: CycleState) -> Rejections:
        if not cycle.pod.claims:
            return
        cluster, ledger = cycle.cluster, cycle.cluster.devices
        for claim in _claims(cycle):
            if (allocation_result := ledger.allocation_result(claim)) and allocation_result.node_selector:
                yield (
                    reasons.DEVICES_OUT_OF_REACH,
                    ~cluster.nodes.evaluate(node_selector(allocation_result.node_selector)),
                )
        if not (demands := _demands(_unallocated(cycle))):
            return
        # The plain count respects room that is held for others, and tells preemption how much to free.
        needed = Counter[str]()
        for option in (request.exactly for requests, _ in demands for request in requests):
            if option and option.device_class_name in ledger.inventory.local and not option.admin_access:
                needed[names.DEVICES + option.device_class_name] += option.count
        short = np.zeros(cluster.nodes.size, np.bool_)
        for resource, count in needed.items():
            yield reasons.shortage(resource), (lacking := cluster.resources.free(resource) < count)
            short |= lacking
        # Which nodes reach a device on the network depends on their labels.
        reads: list[Versioned] = [ledger, cluster.nodes] if ledger.inventory.remote else [ledger]
        outcomes = cluster.resources.derive((demands, cycle.dry_run), partial(_outcomes, cycle, demands), reads)
        yield reasons.NO_DEVICES, (outcomes == _LACKS) & ~short
        yield reasons.DEVICES_UNDECIDED, outcomes == _UNDECIDED

    def post_filter(self, cycle: CycleState) -> Iterator[Effect]:
        """A claim that nobody uses may be met elsewhere."""
        ledger = cycle.cluster.devices
        for claim in filter(None, map(ledger.claims.get, cycle.pod.claims)):
            idle = claim.status.allocation and not claim.consumers and claim.key not in ledger.grants
            if idle and cycle.rejections and devices.FINALIZER in claim.metadata.finalizers:
                yield ledger.release(claim, cycle.pod)

    def reserve(self, cycle: CycleState, node: str) -> Reason | None:
        if not cycle.pod.claims:
            return None
        ledger, claims, fresh = cycle.cluster.devices, _claims(cycle), _unallocated(cycle)
        picks = _choose(cycle, _demands(fresh), cycle.cluster.nodes.slots[node])
        if picks is None:
            return reasons.RESOURCE_CLAIM_NOT_READY.of(fresh[0].metadata.name, f"cannot be met on node {node}")
        grants = []
        for claim in claims:
            own = [pick for pick in picks if fresh[pick.claim] is claim]
            allocation_result = ledger.allocation_result(claim) or _allocation_result(
                ledger.inventory, claim, own, node
            )
            known = ledger.grants.get(claim.key)
            grants.append(
                known if known and known.allocation_result == allocation_result else Grant(claim.key, allocation_result)
            )
        cycle.marks += tuple(grants)
        cycle.state[self.name] = list(zip(claims, grants, strict=True))
        return None

    def unreserve(self, cycle: CycleState, node: str) -> None:
        for claim, _ in cycle.state.get(self.name, ()):
            cycle.cluster.devices.doubt(claim.key)

    def pre_bind(self, cycle: CycleState, node: str) -> Iterator[Effect]:
        ledger, pod = cycle.cluster.devices, cycle.pod
        for claim, grant in cycle.state.get(self.name, ()):
            meta, status = claim.metadata, dict[str, object](reservedFor=[Consumer("pods", pod.name, pod.uid)])
            path = RESOURCE_CLAIMS.path(meta.name, meta.namespace)
            if not claim.status.allocation and devices.FINALIZER not in meta.finalizers:
                yield Patch(path, {"metadata": {"uid": meta.uid, "finalizers": [devices.FINALIZER]}}, "strategic-merge")
            current = ledger.claims.get(claim.key)
            if not current or current.metadata.deletion_timestamp:
                raise LookupError(f'ResourceClaim "{meta.name}" was deleted')
            if not current.status.allocation:
                # Once set it cannot change, so the API server refuses this if another scheduler has come first.
                status["allocation"] = grant.allocation_result
                ledger.promise(grant)
            elif current.status.allocation != grant.allocation_result:
                raise LookupError(f'ResourceClaim "{meta.name}" was allocated by someone else')
            yield Patch(f"{path}/status", {"metadata": {"uid": meta.uid}, "status": status}, "strategic-merge")
