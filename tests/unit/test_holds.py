"""Room that is held goes to the pods that it was freed for, and no retry spins."""

import pytest

from heddle.model.wire import timestamp
from tests.builders import HOST, PARTITION, QUEUE, budget, gang, member, node, partition, pod, queue
from tests.unit.world import World

GPU_POOL = {PARTITION: "gpu"}


def of(team):
    return GPU_POOL | {QUEUE: team}


def pool(count, **spec):
    return [*(node(f"n{number}", {"pool": "gpu"}, gpus=8) for number in range(count)), partition("gpu", **spec)]


def on(name):
    return {"nodeSelector": {HOST: name}}


def test_pods_that_could_each_take_the_next_ones_hold_do_not_go_round_in_a_circle():
    shares = queue("a", gpu=40), queue("b", gpu=40), queue("c", gpu=20), budget("c", 0, **of("c"))
    world = World(*pool(2, exclusive=False, reclaim=True), *shares, pod("c", of("c"), gpus=8), pod("borrower", gpus=8))
    for team in "ab":
        world.put(pod(f"{team}-small", of(team), gpus=6), pod(f"{team}-big", of(team), gpus=8, priority=5))
    assert world.settle().evicted == ["borrower"]
    (started,) = world.finish_evictions().placed().keys() - {"c"}
    assert started in ("a-small", "b-small")


def test_nor_do_pods_whose_queues_are_each_over_in_the_others_resource():
    shares = queue("a", gpu=50), queue("b", gpu=50)
    world = World(*pool(1, exclusive=False, reclaim=True), *shares, pod("borrower", gpus=8, cpu=32))
    world.add(
        pod("a", of("a"), gpus=8, cpu=16), pod("b", of("b"), cpu=17, gpus=1), pod("c", of("b"), cpu=16, priority=1)
    )
    assert world.finish_evictions().wait(600).placed()


def apart_from_its_worker():
    labels = GPU_POOL | {"heddle.dev/gang": "j", "heddle.dev/gang-size": "2"}
    return [
        member("ps", "j", "ps", "NOTIN,NODE,worker", labels, gpus=4, priority=5),
        member("worker", "j", "worker", "", labels, gpus=2, priority=5),
    ]


def small_pods(count):
    return [pod(f"low-{number}", GPU_POOL, gpus=1) for number in range(count)]


def test_nobody_is_evicted_for_a_gang_whose_constraints_would_still_not_hold():
    world = World(*pool(2), pod("fixed", GPU_POOL, gpus=8, priority=9), *small_pods(8))
    assert not world.add(*apart_from_its_worker()).wait(3600).evicted
    assert world.diagnosis("ps").condition == "Unschedulable"


def test_such_a_gang_evicts_on_as_many_nodes_as_its_constraints_need():
    world = World(*pool(2), *small_pods(16)).add(*apart_from_its_worker())
    assert len(world.evicted) == 6
    assert {world.finish_evictions().node_of(name) for name in ("ps", "worker")} == {"n0", "n1"}


@pytest.mark.parametrize("reclaim", [False, True])
@pytest.mark.parametrize("restart", [False, True])
def test_a_later_gangs_reservation_does_not_take_the_room_that_a_pod_has_evicted_for(reclaim, restart):
    world = World(*pool(2, reclaim=reclaim), queue("a", gpu=50), queue("b", gpu=50))
    world.add(pod("a-long", of("a"), gpus=4, priority=9, **on("n0")), pod("a-low", of("a"), gpus=4, **on("n0")))
    world.add(pod("b-long", of("b"), gpus=8, **on("n1"))).wait(10)
    world.add(pod("a-high", of("a"), gpus=4, priority=5)).wait(2)
    world.add(*gang("b-gang", 2, labels=of("b"), gpus=2, **on("n0"))).wait(12)
    if restart:
        world.restart().wait(6)
    assert world.finish_evictions().wait(600).placed().keys() == {"a-long", "a-high", "b-long"}
    assert world.evicted == ["a-low"]


def test_a_victim_is_spared_when_a_later_one_frees_enough_by_itself():
    world = World(*pool(3), *gang("v", 2, labels=GPU_POOL, gpus=8), pod("small", GPU_POOL, gpus=8)).wait(2)
    assert sorted(world.add(*gang("c", 2, labels=GPU_POOL, gpus=8, priority=5)).evicted) == ["v-0", "v-1"]
    assert world.finish_evictions().placed().keys() == {"small", "c-0", "c-1"}


def test_a_higher_priority_takes_the_room_that_was_freed_for_another_only_as_a_last_resort():
    world = World(*pool(2), pod("large", GPU_POOL, gpus=8, **on("n0")), *small_pods(8))
    world.add(pod("first", GPU_POOL, gpus=8, priority=1, **on("n0"))).add(pod("top", GPU_POOL, gpus=1, priority=9))
    assert {"first", "top"} <= world.finish_evictions().placed().keys()


def test_a_later_nomination_on_a_slow_pods_room_does_not_take_the_idle_room_of_an_earlier_one():
    world = World(*pool(1), pod("slow", GPU_POOL, gpus=4), pod("quick", GPU_POOL, gpus=4)).wait(1)
    world.edit("Pod", "slow", {"metadata": {"deletionTimestamp": timestamp(world.now + 86_400)}})
    world.add(pod("first", GPU_POOL, gpus=4, priority=9)).add(pod("second", GPU_POOL, gpus=4, priority=5))
    assert world.finish_evictions().wait(6).node_of("first")
