"""The smallest changes that would let a waiting pod run. Each is offered only after a dry run has shown it."""

import bisect
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from heddle.engine.engine import Engine
from heddle.explain import workloads
from heddle.explain.trial import as_foreign, attempt
from heddle.model import names, quantity
from heddle.model.pod import decode_pod
from heddle.model.taints import tolerated
from heddle.model.wire import NO_LABELS, Json
from heddle.simulator.patches import json_patched

MOST = 5
_CANDIDATES = 8  # of each kind
_PAIRS = 60


class Suggestion(NamedTuple):
    text: str
    patch: list[Json]  # JSON Patch for the pod


def _escaped(key: str) -> str:
    return key.replace("~", "~0").replace("/", "~1")


class Adviser:
    def __init__(self, engine: Engine, body: Json, gang_peers: list[Json], now: float) -> None:
        self._engine, self._body, self._gang_peers, self._now = engine, body, gang_peers, now
        self._pod = decode_pod(msgspec.json.encode(body))
        self._asked = {resource: amount for resource, amount in self._pod.requests.amounts if resource != "pods"}

    def suggestions(self) -> list[Json]:
        changes = [*self._smaller(), *self._relaxed(), *self._elsewhere()]
        found = [(change, node) for change in changes if (node := self._lands(change.patch))]
        if not found:
            together = [*self._relaxed(), *self._elsewhere(), *self._to_fit_nearest()]
            pairs = (
                Suggestion(f"{one.text} and {other.text}", one.patch + other.patch)
                for one, other in itertools.combinations(together, 2)
            )
            singles = self._to_fit_nearest()
            found = [
                (change, node)
                for change in itertools.chain(singles, itertools.islice(pairs, _PAIRS))
                if (node := self._lands(change.patch))
            ]
        whom = "every pod of the gang" if self._gang_peers else "it"
        return [
            {"text": f"fits on {node} {change.text}", "node": node, "appliesTo": whom, "patch": change.patch}
            for change, node in found[:MOST]
        ]

    def _lands(self, patch: list[Json]) -> str | None:
        """Where the pod starts, without evicting anybody, if it and its gang are changed so."""
        scheduler = self._engine.scheduler
        pods = [workloads.admitted(self._engine, json_patched(self._body, patch))]
        for peer in self._gang_peers:
            try:
                pods.append(workloads.admitted(self._engine, json_patched(peer, patch)))
            except ValueError:  # it has no such field
                pods.append(workloads.admitted(self._engine, peer))
        with scheduler.dry_run(self._now) as dry_run:
            if pods[0].spec.scheduler_name in scheduler.profiles:
                attempt(
                    scheduler,
                    dry_run,
                    [replace(pod, spec=replace(pod.spec, preemption_policy="Never")) for pod in pods],
                )
            else:
                dry_run.runner.schedule(as_foreign(scheduler, pods[0]))
            assumed = dry_run.runner.assumed.get(self._pod.uid)
            return assumed.node if assumed else None

    def _resized(self, resource: str, amount: int) -> Suggestion:
        """Takes the difference from the container that asks for the most."""
        asked = self._pod.requests.get(resource)
        containers = [each.get("resources", {}) for each in self._body["spec"]["containers"]]
        sizes = [quantity.amount(resource, each.get("requests", {}).get(resource, "0")) for each in containers]
        number = sizes.index(max(sizes))
        value = quantity.show(resource, max(sizes[number] - (asked - amount), 0))
        # The limit of an extended resource must equal its request.
        fields = ["requests", "limits"] if "/" in resource else ["requests"]
        paths = (
            f"/spec/containers/{number}/resources/{field}/{_escaped(resource)}"
            for field in fields
            if resource in containers[number].get(field, {})
        )
        unit = ("GPU" if amount == 1 else "GPUs") if resource in names.GPUS else resource
        return Suggestion(
            f"with {quantity.show(resource, amount)} {unit} instead of {quantity.show(resource, asked)}",
            [{"op": "replace", "path": path, "value": value} for path in paths],
        )

    def _smaller(self) -> Iterator[Suggestion]:
        """For each resource, the most that would do."""
        for resource, asked in self._asked.items():
            step = _step(resource)
            low, high = 1, -(-asked // step)
            if high > 1 and self._lands(self._resized(resource, step).patch):
                while high - low > 1:
                    middle = (low + high) // 2
                    low, high = (
                        (middle, high) if self._lands(self._resized(resource, middle * step).patch) else (low, middle)
                    )
                yield self._resized(resource, low * step)
        labels, size = self._pod.labels, self._pod.labels.get(names.GANG_SIZE, "")
        if size.isdecimal() and names.GANG in labels:
            smaller = range(min(int(size) - 1, len(self._gang_peers) + 1), 0, -1)
            changes = [
                Suggestion(f"with a gang size of {each} instead of {size}", self._labelled(names.GANG_SIZE, str(each)))
                for each in smaller
            ]
            first = bisect.bisect_left(changes, True, key=lambda change: bool(self._lands(change.patch)))
            yield from changes[first : first + 1]

    def _to_fit_nearest(self) -> Iterator[Suggestion]:
        """Cuts every request to what the roomiest nodes have left."""
        resources, nodes = self._engine.cluster.resources, self._engine.cluster.nodes
        asked = self._asked
        if not (asked and nodes.size):
            return
        room = np.min([resources.free(resource) / amount for resource, amount in asked.items()], axis=0)
        for slot in np.argsort(-np.where(room < 1, room, 0))[:2]:
            left = {
                resource: int(resources.free(resource)[slot]) // _step(resource) * _step(resource) for resource in asked
            }
            if min(left.values()) > 0 and (
                cuts := [
                    self._resized(resource, left[resource]) for resource in asked if left[resource] < asked[resource]
                ]
            ):
                yield Suggestion(
                    " and ".join(cut.text for cut in cuts), [operation for cut in cuts for operation in cut.patch]
                )

    def _relaxed(self) -> Iterator[Suggestion]:
        spec, pod = self._body["spec"], self._pod
        for key, value in list(pod.spec.node_selector.items())[:_CANDIDATES]:
            yield Suggestion(
                f"without the nodeSelector {key}={value}",
                [{"op": "remove", "path": f"/spec/nodeSelector/{_escaped(key)}"}],
            )
        for key, what in (
            ("nodeAffinity", "node affinity"),
            ("podAffinity", "pod affinity"),
            ("podAntiAffinity", "anti-affinity"),
        ):
            if "requiredDuringSchedulingIgnoredDuringExecution" in spec.get("affinity", {}).get(key, {}):
                yield Suggestion(
                    f"without its required {what}",
                    [{"op": "remove", "path": f"/spec/affinity/{key}/requiredDuringSchedulingIgnoredDuringExecution"}],
                )
        for key, what in (
            ("topologySpreadConstraints", "its topology spread"),
            ("schedulingGates", "its scheduling gates"),
        ):
            if key in spec:
                yield Suggestion(f"without {what}", [{"op": "remove", "path": f"/spec/{key}"}])
        if names.PLACEMENT in pod.annotations:
            yield Suggestion(
                "without its placement annotation",
                [{"op": "remove", "path": f"/metadata/annotations/{_escaped(names.PLACEMENT)}"}],
            )
        barriers = {
            tuple(
                taint.untimed()
                for taint in taints
                if taint.hard and taint.key != names.PARTITION and not tolerated(taint, pod.spec.tolerations)
            )
            for taints in {node.taints for node in self._engine.nodes.values()}
        }
        # Kubernetes' own taints, and a drain's, mean that the node is not to be used.
        usable = (
            each
            for each in barriers
            if each and not any(taint.key.startswith(("node.kubernetes.io/", names.DRAIN)) for taint in each)
        )
        for taints in sorted(usable, key=lambda each: (len(each), str(each)))[:_CANDIDATES]:
            value = spec.get("tolerations", []) + [msgspec.to_builtins(taint.toleration()) for taint in taints]
            yield Suggestion(
                f"with a toleration for {', '.join(map(str, taints))}",
                [{"op": "add", "path": "/spec/tolerations", "value": value}],
            )

    def _elsewhere(self) -> Iterator[Suggestion]:
        cluster, pod = self._engine.cluster, self._pod
        settings = self._engine.scheduler.resolver.resolve(pod)
        queues = cluster.usage.tree.admitting(pod.namespace, cluster.namespaces.get(pod.namespace, NO_LABELS))
        partitions = dict.fromkeys([names.DEFAULT, *cluster.catalog.partitions.valid])
        for key, choices, current in (
            (names.PARTITION, partitions, settings.partition),
            (names.QUEUE, queues, settings.decision.queue),
        ):
            for name in [each for each in choices if each != current][: _CANDIDATES * 4]:
                yield Suggestion(f"with the label {key}={name}", self._labelled(key, name))

    def _labelled(self, key: str, value: str) -> list[Json]:
        if self._pod.labels:
            return [{"op": "add", "path": f"/metadata/labels/{_escaped(key)}", "value": value}]
        return [{"op": "add", "path": "/metadata/labels", "value": {key: value}}]


def _step(resource: str) -> int:
    """The grain in which a person would ask for it."""
    return 100 if resource == "cpu" else 64 * 2**20 if resource in ("memory", "ephemeral-storage") else 1
