"""A test's view of the simulator: objects by kind and name, and a clock that moves only when told to."""

import copy

import pytest

from heddle.api.config import Config
from heddle.engine.engine import Engine
from heddle.engine.status import Statuses
from heddle.model.effects import Bound, Evicted, Lane
from heddle.model.faults import Faults
from heddle.simulator.api_server import Key
from heddle.simulator.claims import VolumeController
from heddle.simulator.simulator import Delivery, Simulator
from tests.builders import namespace, taints_of

START = 1_800_000_000.0
GRACE = 30
NAMESPACED = {
    *("Pod", "DaemonSet", "Job", "StatefulSet", "ReplicaSet", "PodDisruptionBudget", "PodGroup", "Workload"),
    *("PersistentVolumeClaim", "ResourceClaim", "ResourceClaimTemplate"),
}


class World:
    """No kubelet runs unless a test adds one, so evicted pods stay, terminating, until `finish_evictions`."""

    def __init__(self, *objects, config=None, seed=0, watch_delay=0):
        settings = Config.model_validate(config or {})
        self.simulator = Simulator(lambda: Engine(settings, seed, Faults(self.fault)), START)
        self.api, self.clock = self.simulator.api, self.simulator.clock
        self.objects = {}  # by kind and name; for reading only
        self.patches, self.evicted = [], []  # the names of the nodes written to, and of the pods evicted
        self.simulator.on_news, self.simulator.deliver = self._heard, self._sending
        self.simulator.watch_delay = watch_delay
        self.api.watch(None, self._mirror)
        VolumeController(self.api, self.clock)
        self.simulator.start()
        self.add(namespace("default"), *objects)

    @property
    def engine(self):
        return self.simulator.engine

    @property
    def now(self):
        return self.clock.now

    def restart(self):
        self.simulator.start()
        return self.settle()

    def put(self, *objects):
        """Store objects, without letting the core act yet."""
        for given in objects:
            body = copy.deepcopy(given)
            if body["kind"] in NAMESPACED:
                body["metadata"].setdefault("namespace", "default")
            if body["kind"] == "Pod":
                body["spec"]["terminationGracePeriodSeconds"] = body["spec"]["terminationGracePeriodSeconds"] or GRACE
            self.api.apply(body)
            self.simulator.list_resources()
        return self

    def add(self, *objects):
        return self.put(*objects).settle()

    def edit(self, kind, name, patch):
        self.api.patch(self.key(kind, name), patch)
        return self.settle()

    def drop(self, kind, *names):
        """Delete objects, without letting the core act yet."""
        for name in names:
            self.api.delete(self.key(kind, name))
        return self

    def remove(self, kind, *names):
        return self.drop(kind, *names).settle()

    def finish_evictions(self):
        return self.remove("Pod", *(name for name in dict.fromkeys(self.evicted) if ("Pod", name) in self.objects))

    def wait(self, seconds):
        self.simulator.run(seconds)
        return self

    def settle(self):
        return self.wait(0)

    def key(self, kind, name):
        return Key.of(self.objects[kind, name])

    def uid(self, pod):
        return self.objects["Pod", pod]["metadata"]["uid"]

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
        return self.engine.scheduler.queue.diagnosis_of(self.uid(pod))

    def status(self, kind, name):
        """The status's fields, with those of its Ready condition."""
        changes = Statuses(self.engine).changes(self.now)
        (status,) = (status for each, named, _, status in changes if (each.name, named) == (kind, name))
        return status | status["conditions"][0]

    def deliver(self, request):
        """A test can replace this, to delay or spoil requests."""
        return Delivery()

    def fault(self, stage, error):
        """The core would go on, and so hide it."""
        pytest.fail(f"{stage} failed: {error!r}")

    def bound(self, body):
        """For subclasses that watch."""

    def evicting(self, body, message):
        """Likewise."""

    def _mirror(self, event):
        key = (event.body.get("kind"), event.key.name)
        if event.deleted:
            self.objects.pop(key, None)
        else:
            self.objects[key] = event.body

    def _sending(self, request):
        if request.lane is Lane.NODES:
            self.patches.append(request.effect.path.rpartition("/")[2])
        return self.deliver(request)

    def _heard(self, news):
        body = self.objects.get(("Pod", news.pod.name))
        if isinstance(news, Evicted):
            self.evicted.append(news.pod.name)
            self.evicting(body, news.message)
        elif isinstance(news, Bound):
            self.bound(body)
