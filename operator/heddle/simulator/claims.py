"""The controllers that PreBind relies on: those of volumes and of ResourceClaims."""

from functools import partial

from heddle.model import storage
from heddle.model.resources import CLAIM_TEMPLATES, CLAIMS, PODS, RESOURCE_CLAIMS, STORAGE_CLASSES, VOLUMES
from heddle.model.wire import Json
from heddle.simulator.api_server import ApiServer, Key, WatchEvent, has_ended
from heddle.simulator.clock import Clock


class VolumeController:
    """Binds a claim to the volume that names it, and provisions one for a claim that has been given a node."""

    def __init__(self, api: ApiServer, clock: Clock) -> None:
        self._api = api
        api.watch(VOLUMES, lambda event: clock.after(0, partial(self._bind, event.key)))
        api.watch(CLAIMS, lambda event: clock.after(0, partial(self._provision, event.key)))

    def _bind(self, key: Key) -> None:
        volume = self._api.get(key)
        if not (volume and (reference := volume["spec"].get("claimRef"))):
            return
        claim_key = Key(CLAIMS, reference["name"], reference["namespace"])
        if (claim := self._api.get(claim_key)) and not claim["spec"].get("volumeName"):
            bound: Json = {"status": {"phase": "Bound"}}
            completed = {"metadata": {"annotations": {storage.BIND_COMPLETED: "yes"}}, "spec": {"volumeName": key.name}}
            self._api.patch(claim_key, bound | completed)
            self._api.patch(key, bound)

    def _provision(self, key: Key) -> None:
        claim = self._api.get(key)
        if not claim or claim["spec"].get("volumeName"):
            return
        if storage.SELECTED_NODE not in claim["metadata"].get("annotations", {}):
            return
        name, asked = f"pvc-{claim['metadata']['uid']}", claim["spec"]
        storage_class = self._api.get(Key(STORAGE_CLASSES, asked.get("storageClassName", ""))) or {}
        spec = {
            "capacity": asked.get("resources", {}).get("requests", {}),
            "claimRef": {"name": key.name, "namespace": key.namespace},
            "csi": {"driver": storage_class.get("provisioner", ""), "volumeHandle": name},
        }
        self._api.apply({"metadata": {"name": name}, "spec": spec}, VOLUMES)


class ResourceClaimController:
    """Makes a pod's claims from their templates, and gives their devices back once the pod has ended."""

    def __init__(self, api: ApiServer, clock: Clock) -> None:
        self._api, self._clock = api, clock
        api.watch(PODS, self._heard)

    def _heard(self, event: WatchEvent) -> None:
        if not event.body["spec"].get("resourceClaims"):
            return
        if event.deleted or has_ended(event.body):
            self._clock.after(0, partial(self._release, event.body))
        else:
            self._clock.after(0, partial(self._generate, event.key))

    def _generate(self, key: Key) -> None:
        pod = self._api.get(key)
        if pod is None:
            return
        statuses = pod.get("status", {}).get("resourceClaimStatuses", [])
        made = []
        for entry in pod["spec"]["resourceClaims"]:
            template = self._api.get(Key(CLAIM_TEMPLATES, entry.get("resourceClaimTemplateName", ""), key.namespace))
            if template and all(each["name"] != entry["name"] for each in statuses):
                owner = {"kind": "Pod", "name": key.name, "uid": pod["metadata"]["uid"], "controller": True}
                metadata = {
                    "name": f"{key.name}-{entry['name']}",
                    "namespace": key.namespace,
                    "ownerReferences": [owner],
                }
                self._api.apply({"metadata": metadata, "spec": template["spec"]["spec"]}, RESOURCE_CLAIMS)
                made.append({"name": entry["name"], "resourceClaimName": metadata["name"]})
        if made:
            self._api.patch(key, {"status": {"resourceClaimStatuses": statuses + made}})

    def _release(self, pod: Json) -> None:
        uid, namespace = pod["metadata"]["uid"], pod["metadata"]["namespace"]
        for entry in pod["spec"]["resourceClaims"] + pod.get("status", {}).get("resourceClaimStatuses", []):
            key = Key(RESOURCE_CLAIMS, entry.get("resourceClaimName", ""), namespace)
            if not (claim := self._api.get(key)):
                continue
            consumers = claim.get("status", {}).get("reservedFor", [])
            others = [each for each in consumers if each["uid"] != uid]
            if any(owner.get("uid") == uid for owner in claim["metadata"].get("ownerReferences", ())):
                self._api.delete(key)
            elif others != consumers:
                self._api.patch(key, {"status": {"reservedFor": others} if others else None})
