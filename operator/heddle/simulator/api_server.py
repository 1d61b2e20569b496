"""The API server, as far as Heddle's requests reach: versions, preconditions, bindings, evictions and watches."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import msgspec

from heddle.match.selectors import label_selector
from heddle.model.effects import Delete, Get, Patch, Post
from heddle.model.errors import ApiError
from heddle.model.pod import Health, decode_pod
from heddle.model.resources import DISRUPTION_BUDGETS, PODS, Resource, parse_path, resource_of
from heddle.model.wire import Json, decoder, timestamp
from heddle.model.workloads import DisruptionBudget
from heddle.simulator.clock import Clock
from heddle.simulator.patches import json_patched, merged

Raw = bytes | msgspec.Raw
_DEFAULT_GRACE = 30


class Key(NamedTuple):
    resource: Resource
    name: str
    namespace: str = ""

    @classmethod
    def of(cls, body: Json, resource: Resource | None = None) -> "Key":
        metadata = body["metadata"]
        return cls(resource or resource_of(body), metadata["name"], metadata.get("namespace", ""))


class WatchEvent(NamedTuple):
    key: Key
    body: Json  # never modify it
    raw: Raw
    deleted: bool


class _Name(msgspec.Struct):
    name: str
    namespace: str = ""


class _Named(msgspec.Struct):
    metadata: _Name


_decode_name = msgspec.json.Decoder(_Named).decode
_decode_budget = decoder(DisruptionBudget)


def has_ended(pod: Json) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


class ApiServer:
    """Objects are kept as JSON text, so nobody can change one but by a write, and each write is shown to the watchers.

    It neither validates nor fills in defaults.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._objects: dict[Resource, dict[Key, Raw]] = defaultdict(dict)
        self._unindexed: dict[Resource, list[Raw]] = {}
        self._ended: set[Key] = set()  # pods
        self._watchers: dict[Resource | None, list[Callable[[WatchEvent], None]]] = defaultdict(list)
        self._serial = itertools.count(1)

    def __len__(self) -> int:
        return sum(map(len, (*self._objects.values(), *self._unindexed.values())))

    def load(self, resource: Resource, items: Iterable[Raw]) -> None:
        """Objects that were there from the start. They are not even read until one is asked for by name."""
        self._unindexed[resource] = list(items)

    def watch(self, resource: Resource | None, watcher: Callable[[WatchEvent], None]) -> None:
        """Of one kind, or of all. A watcher is called during the write, and so must put off any of its own."""
        self._watchers[resource].append(watcher)

    def live(self, resource: Resource) -> list[Raw]:
        """All objects of a kind, but for pods that have ended."""
        if resource in self._unindexed:
            return self._unindexed[resource]
        return [raw for key, raw in self._objects[resource].items() if key not in self._ended]

    def bodies(self, resource: Resource) -> list[Json]:
        return [msgspec.json.decode(raw) for raw in self._indexed(resource).values()]

    def get(self, key: Key) -> Json | None:
        raw = self._indexed(key.resource).get(key)
        return None if raw is None else msgspec.json.decode(raw)

    def apply(self, body: Json, resource: Resource | None = None) -> Json:
        """Creates an object, or replaces it whole. Returns it as it was stored."""
        key = Key.of(body, resource)
        if stored := self.get(key):
            identity = {field: stored["metadata"].get(field) for field in ("uid", "creationTimestamp")}
        else:
            identity = {"uid": f"uid-{key.name}-{next(self._serial)}", "creationTimestamp": timestamp(self._clock.now)}
        return self._store(key, body | {"metadata": merged(body["metadata"], identity)})

    def patch(self, key: Key, patch: Json, *, strategic: bool = False) -> Json:
        return self._store(key, merged(self._existing(key, patch.get("metadata", {})), patch, strategic=strategic))

    def delete(self, key: Key) -> None:
        """At once, with no grace period."""
        raw = self._indexed(key.resource).pop(key)
        self._ended.discard(key)
        self._notify(WatchEvent(key, msgspec.json.decode(raw), raw, deleted=True))

    def terminate(self, key: Key) -> None:
        """Deletes a pod gracefully: it is then the kubelet's to remove."""
        pod = self._existing(key, {})
        grace = pod["spec"].get("terminationGracePeriodSeconds", _DEFAULT_GRACE)
        if not (grace and pod["spec"].get("nodeName")) or has_ended(pod):
            self.delete(key)
        elif "deletionTimestamp" not in pod["metadata"]:
            deletion = {"deletionTimestamp": timestamp(self._clock.now + grace), "deletionGracePeriodSeconds": grace}
            self.patch(key, {"metadata": deletion})

    def bind(self, key: Key, node: str, metadata: Json) -> None:
        pod = self._existing(key, metadata)
        if pod["spec"].get("nodeName") or "deletionTimestamp" in pod["metadata"]:
            raise ApiError(409, f"pod {key.name} is already bound, or is being deleted")
        scheduled = {"type": "PodScheduled", "status": "True", "reason": None, "message": None}
        patch = {
            "metadata": {"annotations": metadata.get("annotations", {})},
            "spec": {"nodeName": node},
            "status": {"conditions": [scheduled | {"lastTransitionTime": timestamp(self._clock.now)}]},
        }
        self._store(key, merged(pod, patch, strategic=True))

    def handle(self, effect: Get | Delete | Patch | Post) -> Raw:
        """Raises ApiError, as the real one answers."""
        resource, name, namespace, subresource = parse_path(effect.path)
        key = Key(resource, name, namespace)
        if isinstance(effect, Get):
            return msgspec.json.encode(self._existing(key, {}))
        body = msgspec.json.decode(msgspec.json.encode(effect.body))
        if isinstance(effect, Delete):
            self._existing(key, body.get("preconditions", {}))
            self.terminate(key)
        elif isinstance(effect, Patch) and effect.kind == "json":
            self._store(key, json_patched(self._existing(key, {}), body))
        elif isinstance(effect, Patch):
            self.patch(key, body, strategic=effect.kind == "strategic-merge")
        elif effect.path.endswith("?dryRun=All"):
            self._existing(key, {})
        elif (resource, subresource) == (PODS, "binding"):
            self.bind(key, body["target"]["name"], body["metadata"])
        elif (resource, subresource) == (PODS, "eviction"):
            self._evict(key, body.get("deleteOptions", {}).get("preconditions", {}))
        else:
            self.apply(merged(body, {"metadata": {"namespace": namespace or None}}), resource)
        return b"{}"

    def _evict(self, key: Key, preconditions: Json) -> None:
        pod = self._existing(key, preconditions)
        if "deletionTimestamp" in pod["metadata"]:
            return
        record = decode_pod(msgspec.json.encode(pod))
        budgets = {name: _decode_budget(raw) for name, raw in self._indexed(DISRUPTION_BUDGETS).items()}
        covering = [
            name
            for name, budget in budgets.items()
            if name.namespace == key.namespace and label_selector(budget.spec.selector).matches(record.labels)
            if record.health is not Health.PENDING
        ]
        if len(covering) > 1:
            raise ApiError(500, "This pod has more than one PodDisruptionBudget.")
        for name in (each for each in covering if budgets[each].counts(record)):
            if budgets[name].allowed < 1:
                raise ApiError(429, "Cannot evict pod as it would violate the pod's disruption budget.")
            self.patch(name, {"status": {"disruptionsAllowed": budgets[name].allowed - 1}})
        target = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}
        self.patch(key, {"status": {"conditions": [target]}}, strategic=True)
        self.terminate(key)

    def _existing(self, key: Key, preconditions: Json) -> Json:
        stored = self.get(key)
        if stored is None:
            raise ApiError(404, f'{key.resource.plural} "{key.name}" not found')
        for field in ("uid", "resourceVersion"):
            if preconditions.get(field) and preconditions[field] != stored["metadata"].get(field):
                raise ApiError(409, f'{key.resource.plural} "{key.name}" has another {field}')
        return stored

    def _indexed(self, resource: Resource) -> dict[Key, Raw]:
        for raw in self._unindexed.pop(resource, ()):
            metadata = _decode_name(raw).metadata
            self._objects[resource][Key(resource, metadata.name, metadata.namespace)] = raw
        return self._objects[resource]

    def _store(self, key: Key, body: Json) -> Json:
        # The prefix keeps a version apart from any that a loaded object has.
        body = body | {"metadata": body["metadata"] | {"resourceVersion": f"s{next(self._serial)}"}}
        raw = self._indexed(key.resource)[key] = msgspec.json.encode(body)
        if key.resource == PODS and has_ended(body):
            self._ended.add(key)
        self._notify(WatchEvent(key, body, raw, deleted=False))
        return body

    def _notify(self, event: WatchEvent) -> None:
        for watcher in (*self._watchers[None], *self._watchers[event.key.resource]):
            watcher(event)
