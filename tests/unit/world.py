"""Drives the pure core: feeds it objects, plays its effects back to it, and owns the clock."""

import copy
import itertools
import json

import msgspec
import pytest

from heddle.api.config import Config
from heddle.api.kinds import KINDS
from heddle.engine import sources
from heddle.engine.engine import Engine
from heddle.engine.status import Statuses
from heddle.model.decision import encode_decision
from heddle.model.faults import Faults
from heddle.model.resources import resource_of
from heddle.model.wire import timestamp
from tests.builders import namespace, taints_of

START = 1_800_000_000.0
GRACE = 30
NAMESPACED = {
    "Pod",
    "DaemonSet",
    "PersistentVolumeClaim",
    "PodDisruptionBudget",
    "PodGroup",
    "Workload",
    "Job",
    "ResourceClaim",
    "StatefulSet",
}


def merge(target, patch):
    for key, value in patch.items():
        if value is None:
            target.pop(key, None)
        elif isinstance(value, dict):
            merge(target.setdefault(key, {}), value)
        else:
            target[key] = value


class World:
    def __init__(self, *objects, config=None, seed=0):
        self.now, self.objects, self._serial = START, {}, itertools.count(1)
        self._config, self._seed = config or {}, seed
        self.patches, self.evicted = [], []
        self.restart()
        self.add(namespace("default"), *objects)

    def restart(self):
        self.engine = Engine(Config.model_validate(self._config), self._seed, Faults(self.fault))
        feeds = sources.all_sources(self.engine)
        self._sources = {resource: source for source in feeds for resource in source.optional or [source.resource]}
        for kind in KINDS:
            self._declare(kind)
        for body in sorted(self.objects.values(), key=lambda body: body["kind"] == "Pod"):
            if resource_of(body) in self._sources:
                self._feed(body)
        return self.settle()

    def put(self, *objects):
        """Store objects, without letting the core act yet."""
        for given in objects:
            body = copy.deepcopy(given)
            meta, key = body["metadata"], (body["kind"], body["metadata"]["name"])
            first = {"uid": f"uid-{next(self._serial)}", "creationTimestamp": timestamp(self.now)}
            meta.update({field: self.objects.get(key, {}).get("metadata", first)[field] for field in first})
            if body["kind"] in NAMESPACED:
                meta.setdefault("namespace", "default")
            self.objects[key] = body
            self._feed(body)
        return self

    def add(self, *objects):
        return self.put(*objects).settle()

    def edit(self, kind, name, patch):
        merge(self.objects[kind, name], patch)
        self._feed(self.objects[kind, name])
        return self.settle()

    def remove(self, kind, *names):
        for name in names:
            self._drop(kind, name)
        return self.settle()

    def finish_evictions(self):
        """Evicted pods stay, terminating, until a test says so."""
        return self.remove("Pod", *(name for name in self.evicted if ("Pod", name) in self.objects))

    def wait(self, seconds):
        self.now += seconds
        return self.settle()

    def settle(self):
        for _ in range(100_000):
            if not (self._write_node() or self._evict() or self._schedule()):
                return self
        raise AssertionError("the core does not come to rest")

    def labels(self, node):
        return self.objects["Node", node]["metadata"]["labels"]

    def taints(self, node):
        return taints_of(self.objects["Node", node])

    def members(self, partition):
        return {name for name, node in self.engine.nodes.items() if node.partition == partition}

    def node_of(self, pod):
        return self.objects["Pod", pod]["spec"].get("nodeName")

    def placed(self, prefix=""):
        """The node of each bound pod whose name starts so."""
        pods = (name for kind, name in self.objects if kind == "Pod" and name.startswith(prefix))
        return {name: self.node_of(name) for name in pods if self.node_of(name)}

    def diagnosis(self, pod):
        return self.engine.scheduler.backlog.tasks[self.objects["Pod", pod]["metadata"]["uid"]].shown

    def status(self, kind, name):
        """The status's fields, with those of its Ready condition."""
        changes = Statuses(self.engine).changes(self.now)
        (status,) = (status for each, named, _, status in changes if (each.name, named) == (kind, name))
        return status | status["conditions"][0]

    def fault(self, stage, error):
        """The core would go on, and so hide it."""
        pytest.fail(f"{stage} failed: {error!r}")

    def bound(self, body):
        """For subclasses that watch."""

    def evicting(self, body, message):
        """Likewise."""

    def _declare(self, kind):
        self.engine.declare(kind, [copy.deepcopy(body) for body in self.objects.values() if body["kind"] == kind.name])

    def _feed(self, body):
        body["metadata"]["resourceVersion"] = str(next(self._serial))
        if source := self._sources.get(resource_of(body)):
            source.take(json.dumps(body).encode())
        else:
            self._declare(next(kind for kind in KINDS if kind.name == body["kind"]))

    def _drop(self, kind, name):
        body = self.objects.pop((kind, name))
        if source := self._sources.get(resource_of(body)):
            source.take(json.dumps(body).encode(), deleted=True)
        else:
            self._feed(body)

    def _write_node(self):
        self.engine.refresh(self.now)
        if work := self.engine.labeller.next_patch(self.now):
            self.patches.append(work)
            merge(self.objects["Node", work[0]], msgspec.json.decode(msgspec.json.encode(work[1])))
            self._feed(self.objects["Node", work[0]])
        return work

    def _schedule(self):
        stepped, scheduler = self.engine.step(self.now), self.engine.scheduler
        units, scheduler.outbox = scheduler.outbox, []
        for placement in itertools.chain(*units):
            body = self.objects["Pod", placement.task.pod.name]
            body["spec"]["nodeName"] = placement.node
            body["metadata"]["annotations"]["heddle.dev/decision"] = encode_decision(placement.cycle.decision)
            body["status"] = {"conditions": [{"type": "PodScheduled", "lastTransitionTime": timestamp(self.now)}]}
            self._feed(body)
            self.bound(body)
        return stepped or units or self.engine.cluster.disruptions.outbox

    def _evict(self):
        if tainted := self.engine.labeller.deadlines.pop(self.now, retry_after=1):
            self.evicted.append(tainted.pod.name)
            self._drop("Pod", tainted.pod.name)
        outbox = self.engine.cluster.disruptions.outbox
        eviction = outbox.popleft() if outbox else None
        for pod in eviction.pods if eviction else ():
            self.evicted.append(pod.name)
            self.objects["Pod", pod.name]["metadata"]["deletionTimestamp"] = timestamp(self.now + GRACE)
            self._feed(self.objects["Pod", pod.name])
            self.evicting(self.objects["Pod", pod.name], eviction.message)
        return tainted or eviction
