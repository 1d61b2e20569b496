"""Adds devices to nodes' capacity and pods' requests, under their class, so that every account counts them."""

from collections import Counter
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from heddle.cluster.state import Cluster
from heddle.model import names
from heddle.model.devices import AllocationResult, Wanted
from heddle.model.node import Node
from heddle.model.pod import Pod
from heddle.model.quantity import MAX_AMOUNT
from heddle.model.wire import shared

Amounts = tuple[tuple[str, int], ...]


def _with(amounts: Amounts, devices: Mapping[str, int]) -> Amounts:
    counts = tuple((name, min(count, MAX_AMOUNT)) for name, count in sorted(devices.items()))
    return counts + tuple(pair for pair in amounts if not pair[0].startswith(names.DEVICES))


def with_device_capacity(cluster: Cluster, node: Node) -> Node:
    allocatable = _with(node.allocatable, cluster.devices.inventory.capacity.get(node.name, {}))
    return node if allocatable == node.allocatable else replace(node, allocatable=shared(allocatable))


def with_device_requests(cluster: Cluster, pod: Pod) -> Pod:
    if not pod.spec.resource_claims:
        return pod
    devices, classes = Counter[str](), set[str]()
    for wanted, allocation_result, pays in _asked_for(cluster, pod):
        classes.update(option.device_class_name for request in wanted.requests for _, option in request.options)
        if pays:
            devices += _count(cluster, wanted, allocation_result)
    requests = replace(pod.requests, amounts=_with(pod.requests.amounts, devices))
    return replace(pod, requests=shared(requests), device_classes=shared(frozenset(classes)))


def _asked_for(cluster: Cluster, pod: Pod) -> Iterator[tuple[Wanted, AllocationResult | None, bool]]:
    """A shared claim is paid for by the first pod that it is reserved for. One not made yet counts as its template."""
    claims = cluster.devices.claims
    for claim in filter(None, map(claims.get, dict.fromkeys(pod.claims))):
        yield claim.spec.devices, claim.status.allocation, claim.consumers[:1] in ([], [pod.uid])
    for entry, key in zip(pod.spec.resource_claims, pod.claims, strict=True):
        template = cluster.stores.claim_templates.get(f"{pod.namespace}/{entry.resource_claim_template_name}")
        if template and key not in claims:
            yield template.spec.spec.devices, None, True


def _count(cluster: Cluster, wanted: Wanted, allocation_result: AllocationResult | None) -> Counter[str]:
    """Until a claim is allocated it counts as the most that it could get, so that no maximum is passed."""
    # A device that its driver has withdrawn is in no node's capacity, and so must be in no node's use.
    offers, results = cluster.devices.inventory.offers, allocation_result.devices.results if allocation_result else ()
    given = Counter(each.request for each in results if each.id in offers) if allocation_result else None
    total = Counter[str]()
    for request in wanted.requests:
        most = Counter[str]()
        for name, option in request.options:
            asked = option.count
            if option.takes_all:
                asked = max(cluster.devices.inventory.largest[option.device_class_name], 1)
            if not option.admin_access:
                most |= Counter({names.DEVICES + option.device_class_name: asked if given is None else given[name]})
        total += most
    return total
