"""Random arrivals, departures and node changes, with the promises of queues checked after each."""

import random
from collections import Counter
from itertools import product

import pytest

from heddle.cluster.usage import COMMITTED
from heddle.model.effects import Evict
from tests.builders import GPU, PARTITION, QUEUE, node, partition, pod, queue
from tests.unit.world import World

# By leaf: the fractions of the partition's GPUs that it is guaranteed, and that it may use.
SHARES = {"x": (0.3, 0.8), "y": (0.2, 0.4), "z": (0.4, 0.6), "w": (0.1, 1)}
TREE = [
    queue("eng", gpu=(50, 80)),
    queue("x", parent="eng", gpu=60, ordering="Fair"),
    queue("y", parent="eng", gpu=(40, 50)),
    queue("z", gpu=(40, 60)),
    queue("w", gpu=10),
]


class Audited(World):
    """Judges each binding and eviction from the objects alone."""

    def __init__(self, *objects, seed):
        self.causes = Counter()
        self.holders = {}  # by victim: the pods that held room when its eviction was asked for
        # Without reservations, which a restart plans anew, it must find exactly what was there.
        super().__init__(*objects, seed=seed, config={"gangs": {"holdSeconds": 0}})

    def counted(self):
        return {name for name in self.members("gpu") if not self.objects["Node", name]["spec"].get("unschedulable")}

    def gpus(self, of, terminating):
        pods = [
            body
            for (kind, _), body in self.objects.items()
            if kind == "Pod" and body["spec"].get("nodeName") in self.counted()
        ]
        mine = [
            body
            for body in pods
            if body["metadata"]["labels"][QUEUE] == of
            and '"borrowed"' not in body["metadata"]["annotations"]["heddle.dev/decision"]
        ]
        return sum(size(body) for body in mine if terminating or "deletionTimestamp" not in body["metadata"])

    def bound(self, body):
        labels, where = body["metadata"]["labels"], body["spec"]["nodeName"]
        assert sum(size(self.objects["Pod", name]) for name, at in self.placed().items() if at == where) <= 4
        if PARTITION in labels:
            assert (
                self.gpus(labels[QUEUE], terminating=True) <= SHARES[labels[QUEUE]][1] * 4 * len(self.counted()) + 1e-6
            )

    def deliver(self, request):
        if isinstance(request.effect, Evict):
            allocations = self.engine.cluster.allocations.values()
            self.holders[request.effect.body["metadata"]["name"]] = [each.pod for each in allocations if each.held]
        return super().deliver(request)

    def evicting(self, body, message):
        of, holders = body["metadata"]["labels"][QUEUE], self.holders[body["metadata"]["name"]]
        self.causes[next(cause for cause in ("borrows", "guarantee", "priority") if cause in message)] += 1
        assert any(str(each) in message for each in holders), "nobody is waiting for this room"
        if "guarantee" in message:  # the largest victim may take its queue below
            largest = max(size(self.objects["Pod", name]) for name in self.evicted if ("Pod", name) in self.objects)
            assert self.gpus(of, terminating=False) + largest > SHARES[of][0] * 4 * len(self.counted())


def size(body):
    return int(body["spec"]["containers"][0]["resources"]["requests"][GPU])


def accounts(world):
    usage = world.engine.cluster.usage
    figures = {
        (name, partition, kind): amounts
        for name in ["eng", *SHARES]
        for partition, share in world.status("Queue", name).get("partitions", {}).items()
        for kind, amounts in share.items()
        if kind != "held"
    }
    return (
        figures,
        world.status("Partition", "gpu").get("used"),
        +usage.running_apps,
        {key: app.pods for key, app in usage.apps.items()},
    )


def act(world, rng, step):
    name, pods = f"n{rng.randrange(8)}", sorted(name for kind, name in world.objects if kind == "Pod")
    match rng.choices(["arrive", "depart", "finish", "node", "cordon", "wait"], [10, 3, 2, 2, 1, 1])[0]:
        case "arrive":
            labels = {QUEUE: rng.choice(list(SHARES)), "heddle.dev/app": rng.choice("abc")} | (
                {PARTITION: "gpu"} if rng.random() < 0.8 else {}
            )
            world.add(pod(f"p{step}", labels, gpus=rng.choice([1, 1, 2, 4]), priority=rng.choice([0, 0, 5])))
        case "depart" if pods:
            world.remove("Pod", rng.choice(pods))
        case "finish":
            world.finish_evictions()
        case "node" if ("Node", name) in world.objects:
            world.edit("Node", name, {"metadata": {"labels": {"pool": rng.choice(["gpu", "gpu", "none"])}}})
        case "node":
            world.add(node(name, {"pool": "gpu"}, gpus=4))
        case "cordon" if ("Node", name) in world.objects:
            world.edit("Node", name, {"spec": {"unschedulable": rng.random() < 0.4}})
        case "wait":
            world.wait(rng.choice([1, 7]))


@pytest.mark.parametrize("seed", range(12))
def test_queues_keep_their_promises(seed):
    rng = random.Random(seed)
    nodes = [node(f"n{number}", {"pool": "gpu"}, gpus=4) for number in range(5)]
    world = Audited(*nodes, partition("gpu", exclusive=False, reclaim=True), *TREE, seed=seed)
    for step in range(150):
        act(world, rng, step)
    assert world.causes

    # Left alone it comes to rest, and each eviction on the way has started a pod.
    for _ in range(20):
        before, awaited = world.placed(), world.engine.scheduler.holds.nominated_parts()
        world.finish_evictions()
        assert not awaited or world.placed().keys() - before.keys()
        world.wait(301)
    evictions, live = len(world.evicted), accounts(world)
    assert not world.engine.scheduler.holds.nominated_parts()
    assert accounts(world.restart().wait(301)) == live
    assert len(world.evicted) == evictions


@pytest.mark.parametrize("seed", range(5))
def test_accounts_follow_a_tree_that_is_rearranged_as_a_restart_would_find_them(seed):
    def books(engine):
        usage = engine.cluster.usage
        used = {key: usage.peek(*key) for key in product((COMMITTED, "default"), "abcd", ["default"])}
        apps = {key: (app.pods, +Counter(app.used)) for key, app in usage.apps.items()}
        return used, apps, +usage.running_apps, {name: each for name, each in usage.priorities.items() if each}

    rng = random.Random(seed)
    pods = (pod(f"p{each}", {QUEUE: "abcd"[each % 4], "heddle.dev/app": f"x{each % 3}"}, cpu=1) for each in range(20))
    world = World(node("n"), *(queue(name, default=10) for name in "abcd"), *pods)
    for _ in range(30):
        name, parent = rng.sample("abcd", 2)
        fields = rng.choice([{"parent": parent}, {"ordering": "Fair"}, {"namespaceLimit": 50}, {}])
        if ("Queue", name) in world.objects and rng.random() < 0.2:
            world.remove("Queue", name)
        else:
            world.add(queue(name, default=10, **fields))
        assert books(world.engine) == books(world.simulator.listed_afresh())
