"""For a claim that waits for its first pod: on each node, which volume it would get, or whether one can be made."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from heddle.cluster.state import Cluster
from heddle.framework import Mask, Slots
from heddle.match.expr import ALWAYS, all_of, any_of, one_of
from heddle.match.selectors import label_selector, node_selector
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


def _class_of(volume: PersistentVolume) -> str:
    return volume.class_name


def _class_name(capacity: Capacity) -> str:
    return capacity.storage_class_name


def reach(cluster: Cluster, volume: PersistentVolume) -> Mask:
    return cluster.nodes.mask(node_selector(volume.spec.node_affinity.required))


def _reached_slots(cluster: Cluster, volume: PersistentVolume) -> Slots:
    """Local volumes come by the thousand, each with a node of its own: too many to keep as masks."""
    known: dict[object, Slots] = cluster.nodes.cached(_reached_slots, dict)
    if (selector := volume.spec.node_affinity.required) not in known:
        known[selector] = np.flatnonzero(cluster.nodes.evaluate(node_selector(selector)))
    return known[selector]


def _candidates(cluster: Cluster, claim: Claim) -> list[PersistentVolume]:
    """The smallest first. One that is promised to the claim leaves it no other."""
    asked, holders, size, free = claim.spec, cluster.counts.holders, claim.size, []
    selects = label_selector(asked.selector) if asked.selector else ALWAYS
    for volume in cluster.stores.volumes.grouped(_class_of).get(claim.class_name, ()):
        spec = volume.spec
        if (
            (spec.claim_ref and not volume.promised_to(claim))
            or volume.size < size
            or volume.metadata.deletion_timestamp
            or (spec.volume_mode, spec.volume_attributes_class_name)
            != (asked.volume_mode, asked.volume_attributes_class_name)
        ):
            continue
        if spec.claim_ref or holders(taken(volume.key, claim.key)):
            return [volume]
        if (
            volume.status.phase == "Available"
            and not holders(taken(volume.key))
            and set(asked.access_modes) <= set(spec.access_modes)
            and selects.holds(volume.metadata.labels)
        ):
            free.append(volume)
    return sorted(free, key=lambda volume: volume.size)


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
        capacities = stores.capacities.grouped(_class_name).get(claim.class_name, ())
        return nodes.evaluate(
            any_of(*(label_selector(each.node_topology) for each in capacities if each.holds(claim.size)))
        )

    return allowed & nodes.cached((_provisionable, claim.class_name, claim.size, stores.capacities.version), roomy)


def _pinned(cluster: Cluster, claim: Claim) -> Mask | None:
    """Where the claim can be used, if its provisioning has begun."""
    nodes = cluster.nodes
    if claim.selected_node is not None:
        slots = [nodes.slots[claim.selected_node]] if claim.selected_node in nodes.slots else []
    elif not (slots := list(cluster.counts.holders(provisioning(claim.key)))):
        return None
    elif {"ReadWriteMany", "ReadOnlyMany"}.intersection(claim.spec.access_modes):
        return nodes.present  # a job's pods share it; each checks that it can reach the volume once that exists
    mask = np.zeros(nodes.size, np.bool_)
    mask[slots] = True
    return mask


def match_claims(cluster: Cluster, claims: list[Claim]) -> list[Match]:
    """The smaller claims choose first, and no volume goes to two of them."""
    matches = []
    given: dict[str, Slots] = {}  # by volume: the nodes on which an earlier claim gets it
    for claim in sorted(claims, key=lambda claim: claim.size):
        pinned, choice = _pinned(cluster, claim), np.full(cluster.nodes.size, NONE, np.intp)
        volumes = _candidates(cluster, claim) if pinned is None else []
        for number, volume in enumerate(volumes):
            slots = _reached_slots(cluster, volume)
            if volume.key in given:
                slots = np.setdiff1d(slots, given[volume.key], assume_unique=True)
            slots = slots[choice[slots] == NONE]
            choice[slots] = number
            given[volume.key] = np.concatenate((given[volume.key], slots)) if volume.key in given else slots
        provisionable = _provisionable(cluster, claim)
        matches.append(Match(claim, volumes, choice, provisionable if pinned is None else provisionable & pinned))
    return matches
