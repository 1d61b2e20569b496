"""For a claim that waits for its first pod: on each node, which volume it would get, or whether one can be made."""

from collections.abc import Hashable
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from heddle.cluster.state import Cluster
from heddle.framework import Mask, Slots
from heddle.match.expr import ALWAYS, all_of, any_of, one_of
from heddle.match.selectors import label_selector, node_selector
from heddle.model.affinity import NodeSelector
from heddle.model.storage import Capacity, Claim, PersistentVolume

NONE = -1


def taken(volume: str, claim: str = "") -> Hashable:
    """Marks a volume as chosen for a pod on its way: once for anyone, and once with the claim's key."""
    return "taken", volume, claim


def provisioning(claim: str) -> Hashable:
    return "provisioning", claim


class Match(NamedTuple):
    claim: Claim
    volumes: list[PersistentVolume]
    choice: Slots  # for each node, an index into `volumes`, or NONE
    provisionable: Mask


def _offer(volume: PersistentVolume) -> Hashable:
    """What it is, and to which claim it is promised, if to any."""
    spec, ref = volume.spec, volume.spec.claim_ref
    if volume.metadata.deletion_timestamp or not (ref or volume.status.phase == "Available"):
        return None
    return volume.class_name, spec.volume_mode, spec.volume_attributes_class_name, ref and f"{ref.namespace}/{ref.name}"


def _class_name(capacity: Capacity) -> str:
    return capacity.storage_class_name


def reach(cluster: Cluster, volume: PersistentVolume) -> Mask:
    return cluster.nodes.mask(node_selector(volume.spec.node_affinity.required))


def _reached_slots(cluster: Cluster, volumes: list[PersistentVolume]) -> list[Slots]:
    """Local volumes come by the thousand, each with a node of its own: too many to keep as masks."""
    nodes = cluster.nodes
    known = nodes.side_cache(_reached_slots, limit=100_000)

    def reached(selector: NodeSelector | None) -> Slots:
        slots: Slots = known.fetch(selector, lambda: np.flatnonzero(nodes.evaluate(node_selector(selector))))
        return slots

    return [reached(volume.spec.node_affinity.required) for volume in volumes]


def _candidates(cluster: Cluster, claim: Claim, enough: int) -> list[PersistentVolume]:
    """The smallest first, and just `enough` of those with the same reach. One promised to it leaves it no other."""
    asked, slots_with, size, key = claim.spec, cluster.counts.slots_with, claim.size, claim.key
    kind = claim.class_name, asked.volume_mode, asked.volume_attributes_class_name
    for volume in cluster.stores.volumes.group(_offer, (*kind, key)):
        if volume.promised_to(claim) and volume.size >= size:
            return [volume]
    selects, modes = label_selector(asked.selector) if asked.selector else None, set(asked.access_modes)
    free = []
    for volume in cluster.stores.volumes.group(_offer, (*kind, None)):
        if slots_with(taken(name := volume.metadata.name)):
            if slots_with(taken(name, key)):
                return [volume]
        elif modes.issubset(volume.spec.access_modes) and (not selects or selects.matches(volume.metadata.labels)):
            free.append((volume.size, volume))
    found, seen = [], dict[object, int]()
    for offered, volume in sorted(free, key=itemgetter(0)):
        if offered >= size and (alike := seen.get(selector := volume.spec.node_affinity.required, 0)) < enough:
            seen[selector] = alike + 1
            found.append(volume)
    return found


def _choice(cluster: Cluster, volumes: list[PersistentVolume], earlier: list[Match]) -> Slots:
    """For each node, the first of the volumes that reaches it and that no earlier claim gets there."""
    choice = np.full(cluster.nodes.size, len(volumes), np.intp)
    if volumes:
        reached = _reached_slots(cluster, volumes)
        slots, numbers = np.concatenate(reached), np.repeat(np.arange(len(volumes)), list(map(len, reached)))
        for match in earlier:
            number_of = {volume.key: number for number, volume in enumerate(volumes)}
            given = np.array([*(number_of.get(volume.key, NONE) for volume in match.volumes), NONE])[match.choice]
            left = given[slots] != numbers
            slots, numbers = slots[left], numbers[left]
        np.minimum.at(choice, slots, numbers)
    return np.where(choice < len(volumes), choice, NONE)


def _provisionable(cluster: Cluster, claim: Claim) -> Mask:
    nodes, stores = cluster.nodes, cluster.stores
    storage_class = stores.storage_classes[claim.class_name]
    if storage_class.provisioner == "kubernetes.io/no-provisioner":
        return np.zeros(nodes.size, np.bool_)
    terms = [
        all_of(*(one_of(each.key, each.values) for each in term.match_label_expressions))
        for term in storage_class.allowed_topologies
    ]
    allowed = nodes.mask(any_of(*terms or [ALWAYS]))
    driver = stores.csi_drivers.get(storage_class.provisioner)
    if not (driver and driver.spec.storage_capacity):
        return allowed

    def roomy() -> Mask:
        capacities = stores.capacities.group(_class_name, claim.class_name)
        return nodes.evaluate(
            any_of(*(label_selector(each.node_topology) for each in capacities if each.has_room_for(claim.size)))
        )

    return allowed & nodes.cached((_provisionable, claim.class_name, claim.size), roomy, reads=[stores.capacities])


def _pinned(cluster: Cluster, claim: Claim) -> Mask | None:
    """Where the claim can be used, if its provisioning has begun."""
    nodes = cluster.nodes
    if claim.selected_node is not None:
        slots = [nodes.slots[claim.selected_node]] if claim.selected_node in nodes.slots else []
    elif not (slots := list(cluster.counts.slots_with(provisioning(claim.key)))):
        return None
    elif {"ReadWriteMany", "ReadOnlyMany"}.intersection(claim.spec.access_modes):
        return nodes.present  # a job's pods share it; each checks that it can reach the volume once that exists
    mask = np.zeros(nodes.size, np.bool_)
    mask[slots] = True
    return mask


def match_claims(cluster: Cluster, claims: list[Claim]) -> list[Match]:
    """The smaller claims choose first, and no volume goes to two of them."""
    matches: list[Match] = []
    for claim in sorted(claims, key=lambda claim: claim.size):
        pinned = _pinned(cluster, claim)
        volumes = _candidates(cluster, claim, len(claims)) if pinned is None else []
        choice = _choice(cluster, volumes, matches)
        provisionable = _provisionable(cluster, claim)
        matches.append(Match(claim, volumes, choice, provisionable if pinned is None else provisionable & pinned))
    return matches
