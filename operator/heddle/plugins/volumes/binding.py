"""A pod goes only where its volumes can follow, and claims that wait for it are bound before it is."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from heddle.api.schema import Model
from heddle.framework import Effect, Patch, Plugin, Reason, Rejections, Until, reasons
from heddle.framework.cycle import CycleState
from heddle.model import storage
from heddle.model.resources import CLAIMS, VOLUMES
from heddle.model.storage import Claim, PersistentVolume, Volume
from heddle.model.wire import Json
from heddle.plugins.volumes import matching
from heddle.plugins.volumes.pvcs import claims_of


class BindingArgs(Model):
    bind_timeout_seconds: Annotated[int, Field(ge=0)] = 600
    shape: Any = None  # for a score that Kubernetes 1.34 has switched off


class _Choice(NamedTuple):
    claim: Claim
    volume: PersistentVolume | None  # None: one is to be provisioned
    first: bool  # whether this pod is the one to ask for it


def _fault(cycle: CycleState, volume: Volume) -> str | None:
    stores, key = cycle.cluster.stores, cycle.pod.claim_key(volume)
    claim = stores.claims.get(key)
    if claim is None:
        return "does not exist" if key else None
    if claim.status.phase == "Lost":
        return "has lost its volume"
    if claim.metadata.deletion_timestamp:
        return "is being deleted"
    if volume.ephemeral and not (claim.metadata.owner and claim.metadata.owner.uid == cycle.pod.uid):
        return "was not created for this pod"
    if claim.bound:
        return None if claim.spec.volume_name in stores.volumes else "is bound to a volume that does not exist"
    storage_class = stores.storage_classes.get(claim.class_name)
    return None if storage_class and storage_class.waits_for_pod and not claim.spec.volume_name else "is not bound yet"


class VolumeBinding(Plugin):
    reserves_in_dry_run = True

    def __init__(self, args: Json) -> None:
        self._timeout = BindingArgs.model_validate(args).bind_timeout_seconds

    def pre_filter(self, cycle: CycleState) -> Reason | None:
        for volume in cycle.pod.volumes:
            if fault := _fault(cycle, volume):
                return reasons.CLAIM_NOT_READY.of(cycle.pod.claim_key(volume).partition("/")[2], fault)
        return None

    def filter(self, cycle: CycleState) -> Rejections:
        if not cycle.pod.volumes:
            return
        cluster, claims = cycle.cluster, claims_of(cycle)
        for claim in claims:
            if claim.bound:
                reach = matching.reach(cluster, cluster.stores.volumes[claim.spec.volume_name])
                yield reasons.VOLUME_OUT_OF_REACH.of(claim.metadata.name), ~reach
        matches = cycle.state[self.name] = matching.match_claims(
            cluster, [claim for claim in claims if not claim.bound]
        )
        for match in matches:
            yield (
                reasons.NO_VOLUME.of(match.claim.metadata.name),
                (match.choice == matching.NONE) & ~match.provisionable,
            )

    def reserve(self, cycle: CycleState, node: str) -> None:
        if not cycle.state.get(self.name):
            return
        slot, slots_with, choices = cycle.cluster.nodes.slots[node], cycle.cluster.counts.slots_with, []
        for claim, volumes, choice, _ in cycle.state[self.name]:
            volume = None if choice[slot] == matching.NONE else volumes[choice[slot]]
            mark = matching.taken(volume.key, claim.key) if volume else matching.provisioning(claim.key)
            choices.append(_Choice(claim, volume, first=not slots_with(mark)))
            cycle.marks += (mark, matching.taken(volume.key)) if volume else (mark,)
        cycle.state[self.name] = choices

    def pre_bind(self, cycle: CycleState, node: str) -> Iterator[Effect]:
        choices: list[_Choice] = cycle.state.get(self.name, [])
        for claim, volume, first in choices:
            meta = claim.metadata
            if first and volume and not volume.spec.claim_ref:
                reference = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": meta.namespace}
                body = _annotate(volume.metadata.resource_version, storage.BOUND_BY_CONTROLLER, "yes")
                body["spec"] = {"claimRef": reference | {"name": meta.name, "uid": meta.uid}}
                yield Patch(VOLUMES.path(volume.key), body)
            elif first and not volume and claim.selected_node is None:
                body = _annotate(meta.resource_version, storage.SELECTED_NODE, node)
                yield Patch(CLAIMS.path(meta.name, meta.namespace), body)
        for choice in choices:
            what = f'PersistentVolumeClaim "{choice.claim.metadata.name}" to be bound'
            yield Until(partial(_bound, cycle, choice, node), what, self._timeout)


def _annotate(version: str, key: str, value: str) -> Json:
    return {"metadata": {"resourceVersion": version, "annotations": {key: value}}}


def _bound(cycle: CycleState, choice: _Choice, node: str) -> bool:
    cluster, before = cycle.cluster, choice.claim.metadata
    claim = cluster.stores.claims.get(choice.claim.key)
    if claim is None or claim.metadata.uid != before.uid:
        raise LookupError(f'PersistentVolumeClaim "{before.name}" was deleted')
    if volume := claim.bound and cluster.stores.volumes.get(claim.spec.volume_name):
        if not matching.reach(cluster, volume)[cluster.nodes.slots[node]]:
            raise LookupError(f'the volume of PersistentVolumeClaim "{before.name}" is out of the node\'s reach')
        return True
    # A provisioner that gives up takes the annotation away, and the pod is then placed afresh.
    if not (choice.volume or claim.selected_node or claim.metadata.resource_version == before.resource_version):
        raise LookupError(f'provisioning for PersistentVolumeClaim "{before.name}" failed')
    return False
