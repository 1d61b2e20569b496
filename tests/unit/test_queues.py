from collections import Counter

import pytest

from heddle.engine import intake
from tests.builders import (
    GPU,
    PARTITION,
    QUEUE,
    member,
    namespace,
    node,
    partition,
    plain_pod,
    pod,
    policy,
    queue,
    select,
)
from tests.unit.world import World


def gpu_nodes(count, gpus=10):
    return [node(f"g{number}", {"pool": "gpu"}, gpus=gpus, cpu=1000) for number in range(count)]


def job(name, of, labels=None, **fields):
    return pod(name, {QUEUE: of, PARTITION: "gpu"} | (labels or {}), **{"gpus": 1} | fields)


def jobs(of, count, start=0, **fields):
    return [job(f"{of}-{number}", of, **fields) for number in range(start, start + count)]


def running(world):
    """How many pods each prefix has on nodes, those evicted apart."""
    return Counter(name.rpartition("-")[0] for name in world.placed() if name not in world.evicted)


def gpus(world, name):
    share = world.status("Queue", name)["partitions"]["gpu"]
    return tuple(int(share.get(kind, {}).get(GPU, 0)) for kind in ("guaranteed", "maximum", "used"))


def test_shares_multiply_down_the_tree_and_follow_the_nodes():
    world = World(
        *gpu_nodes(10),
        partition("gpu"),
        queue("eng", gpu=(60, 80)),
        queue("ml", parent="eng", gpu=(50, 50)),
        *jobs("ml", 3),
    )
    assert (gpus(world, "eng"), gpus(world, "ml")) == ((60, 80, 3), (30, 40, 3))
    assert gpus(world.add(*gpu_nodes(20)), "ml") == (60, 80, 3)
    assert world.status("Queue", "ml").items() >= {"guaranteed": "60 GPU", "maximum": "80 GPU", "used": "3 GPU"}.items()


def test_amounts_stay_as_nodes_come_and_limit_only_what_they_name():
    world = World(
        *gpu_nodes(2),
        partition("gpu"),
        queue("a", gpu=({GPU: 4}, {GPU: 6})),
        *jobs("a", 9),
        job("cpu-0", "a", gpus=0, cpu=900),
    )
    assert running(world) == {"a": 6, "cpu": 1}
    assert gpus(world.add(*gpu_nodes(4)), "a") == (4, 6, 6)


def test_contended_room_is_shared_by_use_over_guarantee_and_idle_room_is_lent():
    world = World(partition("gpu"), queue("a", gpu=60), queue("b", gpu=40), *jobs("a", 30), *jobs("b", 30))
    assert running(world.add(*gpu_nodes(2))) == {"a": 12, "b": 8}
    assert running(World(*gpu_nodes(2), partition("gpu"), queue("a", gpu=10), *jobs("a", 30))) == {"a": 20}


def test_a_parent_gets_its_share_however_many_children_it_has():
    tree = [
        queue("big", gpu=50),
        queue("x", parent="big", gpu=80),
        queue("y", parent="big", gpu=20),
        queue("z", gpu=50),
    ]
    world = World(partition("gpu"), *tree, *jobs("x", 30), *jobs("y", 30), *jobs("z", 30))
    assert running(world.add(*gpu_nodes(2))) == {"x": 8, "y": 2, "z": 10}


def test_a_queue_at_its_maximum_says_so_and_a_pod_too_large_blocks_no_other():
    world = World(
        *gpu_nodes(1), partition("gpu"), queue("a", gpu=(10, 50)), job("huge", "a", gpus=6, priority=9), *jobs("a", 6)
    )
    assert running(world) == {"a": 5}
    assert world.diagnosis("huge").condition == "ExceedsQueueMaximum"
    assert world.diagnosis("a-5")[:2] == (
        "QueueFull",
        '0/1 nodes are available: 1 barred while queue "a" is at its maximum of 5 nvidia.com/gpu. '
        'Queue "a" uses 5 nvidia.com/gpu on a guarantee of 1. Pods of its queue that are ahead of it: 1.',
    )
    assert world.remove("Pod", "a-0").node_of("a-5")


def test_a_full_partition_asks_for_nodes_where_the_queue_has_no_maximum():
    assert (
        World(*gpu_nodes(1), partition("gpu"), queue("a", gpu=10), *jobs("a", 11)).diagnosis("a-10").condition
        == "Unschedulable"
    )


def test_a_sibling_finishing_makes_room_under_the_parents_maximum():
    tree = [queue("top", gpu=(10, 20)), queue("x", parent="top", gpu=50), queue("y", parent="top", gpu=50)]
    world = World(*gpu_nodes(1), partition("gpu"), *tree, *jobs("x", 2)).add(*jobs("y", 1))
    assert 'queue "top"' in world.diagnosis("y-0").message
    assert world.remove("Pod", "x-0").node_of("y-0")


@pytest.mark.parametrize(
    ("queues", "labels", "reason"),
    [
        ([], {QUEUE: "a"}, "QueueNotFound"),
        ([queue("a", namespaces=["other"])], {QUEUE: "a"}, "QueueForbidden"),
        ([queue("a")], {QUEUE: "default"}, "QueueForbidden"),
        ([queue("a")], {PARTITION: "gpu"}, "QueueForbidden"),
        ([queue("a", namespaces=["other"], gpu=100)], {PARTITION: "gpu"}, "QueueForbidden"),
        ([queue("a", namespaces=["other"], gpu={GPU: 10})], {PARTITION: "gpu"}, "QueueForbidden"),
        ([queue("default", maxRunningApps=9)], {PARTITION: "gpu"}, "QueueForbidden"),
        ([queue("a"), queue("b", parent="a")], {QUEUE: "a"}, "QueueForbidden"),
        ([queue("a", parent="absent", namespaces=["*"])], {}, "InvalidSetting"),
        ([queue("a", stopped=True), queue("b", parent="a")], {}, "QueueStopped"),
        ([partition("gpu", namespaces=["other"])], {PARTITION: "gpu"}, "PartitionForbidden"),
    ],
)
def test_a_pod_never_gets_around_a_queue(queues, labels, reason):
    assert (
        World(node("cpu"), *gpu_nodes(1), partition("gpu"), *queues, pod("p", labels)).diagnosis("p").condition
        == reason
    )


def test_the_default_queue_has_what_the_others_leave():
    world = World(
        partition("gpu"),
        namespace("team"),
        queue("a", namespaces=["team"], gpu=70),
        *jobs("a", 20, namespace="team"),
        *jobs("default", 20),
    )
    assert running(world.add(*gpu_nodes(1))) == {"a": 7, "default": 3}


def test_a_namespace_gets_the_first_queue_that_admits_it_and_that_queues_partition():
    teams = {"namespaceSelector": select(team="ml")}
    world = World(node("cpu"), *gpu_nodes(1), partition("gpu"), namespace("ml", {"team": "ml"}), queue("b", **teams))
    world.add(
        queue("top", gpu=50, defaultPartition="gpu", **teams), queue("a", parent="top", gpu=100), policy("x", queue="b")
    )
    assert world.add(pod("p", namespace="ml"), pod("q", {"job": "x"}, namespace="ml")).placed() == {
        "p": "g0",
        "q": "cpu",
    }


def test_faults_in_the_tree_harm_no_other_queue():
    faulty = [
        queue("x", parent="y"),
        queue("y", parent="x"),
        queue("lost", parent="absent"),
        queue("odd", parent="fine", default=1, lab=1),
    ]
    world = World(
        *gpu_nodes(1), partition("gpu"), partition("lab"), *faulty, queue("fine"), queue("a", gpu=10), *jobs("a", 1)
    )
    reasons = {name: world.status("Queue", name)["reason"] for name in ("x", "lost", "odd", "a")}
    assert reasons == {"x": "ParentCycle", "lost": "ParentNotFound", "odd": "PartitionNotInParent", "a": "Applied"}
    assert world.node_of("a-0")


def test_siblings_above_100_are_scaled_down_and_reclaim_waits_for_the_edit_to_settle():
    world = World(*gpu_nodes(1), partition("gpu", reclaim=True), queue("a", gpu=100), *jobs("a", 10))
    world.add(queue("b", gpu=100), *jobs("b", 1)).wait(299)
    assert (gpus(world, "b"), world.status("Queue", "b")["reason"]) == ((5, 10, 0), "SharesScaledDown")
    assert ("settleSeconds" in world.diagnosis("b-0").message, world.evicted) == (True, [])
    assert len(world.wait(2).evicted) == 1


def test_an_applications_priority_beats_its_age():
    world = World(member("old", "a", cpu=1)).wait(5).add(member("urgent", "b", cpu=1, priority=1))
    assert world.add(node("n", cpu=1)).placed().keys() == {"urgent"}


def test_running_applications_can_grow_when_no_more_may_start():
    world = World(node("n"), queue("q", maxRunningApps=2), member("a-0", "a"), pod("lone-0")).add(
        member("b-0", "b"), member("a-1", "a")
    )
    assert running(world) == {"a": 2, "lone": 1}
    assert running(world.remove("Pod", "lone-0")) == {"a": 2, "b": 1}
    assert running(world.add(queue("q", stopped=True), member("b-1", "b"), member("c-0", "c"))) == {"a": 2, "b": 2}


def test_one_namespace_cannot_take_more_than_its_limit():
    world = World(
        *gpu_nodes(2), partition("gpu"), namespace("two"), queue("a", gpu=(10, 50), namespaceLimit=40), *jobs("a", 9)
    )
    assert running(world) == {"a": 4}
    assert running(world.add(*jobs("a", 9, start=9, namespace="two"))) == {"a": 8}


def test_other_schedulers_pods_count_against_their_namespaces_queue_but_agents_do_not():
    world = World(
        *gpu_nodes(1),
        partition("gpu"),
        plain_pod("theirs", gpus=3, on="g0"),
        plain_pod("agent", cpu=900, on="g0", owner="DaemonSet/d"),
    )
    assert running(world.add(queue("a", gpu=(10, 50)), *jobs("a", 5, cpu=1)))["a"] == 2


def test_use_follows_a_node_to_its_new_partition_and_leaves_with_a_cordoned_one():
    world = World(*gpu_nodes(1), node("n", gpus=10), partition("gpu"), queue("a", gpu=50), pod("p", gpus=4))
    assert gpus(world.add(node("n", {"pool": "gpu"}, gpus=10)), "a") == (10, 20, 4)
    assert gpus(world.edit("Node", "n", {"spec": {"unschedulable": True}}), "a") == (5, 10, 0)


def test_use_is_a_function_of_the_live_pods():
    world = World(*gpu_nodes(1), partition("gpu"), queue("a", gpu=(20, 20)))
    for number in range(26):
        world.add(*jobs("a", 2, start=2 * number))
        assert gpus(world, "a")[2] == 2
        world.remove("Pod", *world.placed())
    assert gpus(world, "a")[2] == 0


def test_a_new_queue_takes_over_running_pods_in_pieces_and_nothing_starts_meanwhile(monkeypatch):
    monkeypatch.setattr(intake, "BATCH", 2)
    theirs = [plain_pod(f"theirs-{number}", gpus=1, on="g0") for number in range(7)]
    world = World(*gpu_nodes(1), partition("gpu"), *theirs).put(queue("a", gpu=(10, 70)), job("late", "a"))
    assert not world.engine.step(world.now)
    assert world.engine.cluster.usage.used("a", "gpu") == {GPU: 2}
    assert not world.settle().node_of("late")
    assert world.diagnosis("late").condition == "QueueFull"
