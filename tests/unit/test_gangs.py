import itertools
import math
from collections import Counter

import pytest

from heddle.model.wire import timestamp
from heddle.simulator.simulator import Delivery
from tests.builders import (
    GPU,
    PARTITION,
    QUEUE,
    RACK,
    attribute,
    budget,
    gang,
    member,
    node,
    partition,
    pod,
    policy,
    queue,
)
from tests.unit.test_queues import running
from tests.unit.world import World


def cluster(count, gpus=8):
    return World(*(node(f"n{number}", gpus=gpus) for number in range(count)))


def racked(*sizes):
    return World(
        *(
            node(f"r{rack}n{number}", {RACK: f"r{rack}"}, gpus=8)
            for rack, size in enumerate(sizes)
            for number in range(size)
        )
    )


def racks_used(world, prefix="g"):
    return Counter(where[:2] for where in world.placed(prefix).values())


def owner(kind, name, spec, **more):
    return {
        "apiVersion": "batch/v1" if kind == "Job" else "apps/v1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": spec,
    } | more


def test_nothing_starts_until_the_gang_is_complete_and_every_member_says_so():
    world = cluster(8).add(*gang("g", 8, 5, gpus=1)).wait(1)
    assert not world.placed()
    assert {world.diagnosis(f"g-{number}")[:2] for number in range(5)} == {
        ("GangIncomplete", 'Gang "g" is not complete: 5 of 8 pods exist.')
    }
    assert len(world.add(*gang("g", 8, 3, start=5, gpus=1)).placed()) == 8


def test_interleaved_gangs_that_do_not_all_fit_start_one_at_a_time():
    world = cluster(3)
    for each in itertools.chain(*zip(gang("a", 4, gpus=4), gang("b", 4, gpus=4), strict=True)):
        world.add(each)
    assert running(world.wait(1)) == {"a": 4}
    assert {world.diagnosis(f"b-{number}").condition for number in range(4)} == {"Unschedulable"}
    assert 'Gang "b" needs 16 GPUs; there is room for 8.' in world.diagnosis("b-0").message
    assert running(world.remove("Pod", *world.placed())) == {"b": 4}


def test_members_may_differ_in_shape_and_partition():
    pods = [*gang("g", 3, 1, cpu=1), *gang("g", 3, 2, start=1, labels={PARTITION: "gpu"}, gpus=8)]
    world = World(node("cpu"), node("one", {"pool": "gpu"}, gpus=8), partition("gpu"), *pods).wait(1)
    assert not world.placed()
    assert sorted(world.add(node("two", {"pool": "gpu"}, gpus=8)).placed().values()) == ["cpu", "one", "two"]


def test_pods_beyond_the_minimum_start_as_far_as_they_fit_and_are_no_reason_to_evict():
    world = cluster(3).add(*gang("g", 2, 5, gpus=8)).wait(1)
    assert len(world.placed()) == 3
    assert (
        not world.add(node("n1", gpus=0), node("n2", gpus=0))
        .remove("Pod", *list(world.placed())[1:])
        .wait(1000)
        .evicted
    )


def test_a_gated_member_does_not_count():
    pods = [*gang("g", 2, 1), *gang("g", 2, 1, start=1, schedulingGates=[{"name": "wait"}])]
    world = cluster(1).add(*pods).wait(1)
    assert "1 of 2" in world.diagnosis("g-0").message
    assert len(world.add(*gang("g", 2, 1, start=1)).placed()) == 2


def test_a_deleted_member_takes_room_but_its_replacement_joins_without_a_quorum():
    world = cluster(4).add(*gang("g", 3, gpus=8)).wait(5).remove("Pod", "g-0")
    world.edit("Pod", "g-1", {"metadata": {"deletionTimestamp": timestamp(world.now + 30)}}).add(
        *gang("g", 3, 1, start=3, gpus=8)
    )
    assert world.node_of("g-3") not in (None, world.node_of("g-1"))


def test_a_gang_below_its_minimum_is_restored_before_other_work_starts():
    world = (
        cluster(2)
        .add(queue("a", default=10), queue("b", default=90), *gang("g", 2, gpus=8))
        .add(pod("fresh", {QUEUE: "b"}, gpus=8))
        .wait(5)
    )
    world.edit("Pod", "g-0", {"metadata": {"deletionTimestamp": timestamp(world.now)}}).add(
        *gang("g", 2, 1, start=2, gpus=8)
    )
    assert world.remove("Pod", "g-0").placed().keys() == {"g-1", "g-2"}


def cut_short():
    """A crash left half of a gang bound."""
    world = cluster(4)
    world.deliver = lambda request: Delivery(
        delay=math.inf if "/g-2/" in request.effect.path or "/g-3/" in request.effect.path else 0
    )
    world.add(*gang("g", 4, gpus=8))
    del world.deliver
    return world


def test_a_partly_bound_gang_goes_first_after_a_crash():
    world = cut_short()
    world.put(pod("rival", gpus=8, priority=9, preemptionPolicy="Never"))
    assert running(world.restart()) == {"g": 4}


def test_a_partly_bound_gang_that_cannot_be_completed_is_removed_whole():
    world = cut_short()
    world.drop("Node", next(f"n{number}" for number in range(4) if f"n{number}" not in world.placed().values()))
    assert running(world.restart().wait(100)) == {"g": 2}
    assert sorted(world.wait(30).evicted) == ["g-0", "g-1"]


@pytest.mark.parametrize(
    ("made_by", "size"),
    [
        (owner("Job", "x", {"parallelism": 3, "completions": 9}), 3),
        (owner("Job", "x", {"parallelism": 3, "completions": 9}, status={"succeeded": 7}), 2),
        (owner("StatefulSet", "x", {"replicas": 3, "podManagementPolicy": "Parallel"}), 3),
        (owner("StatefulSet", "x", {"replicas": 3, "podManagementPolicy": "OrderedReady"}), 1),
    ],
)
def test_a_policys_gang_takes_its_size_from_the_owner(made_by, size):
    world = cluster(1).add(policy("a", gang={}), made_by)
    for number in range(size):
        assert not world.placed()
        world.add(pod(f"p{number}", {"job": "a"}, owner=f"{made_by['kind']}/x")).wait(1)
    assert len(world.placed()) == size


def test_a_specs_counts_give_the_make_up():
    world = cluster(2).add(policy("a", gang={}, placement="ps(1):worker(2),NOTIN,NODE,worker"))
    world.add(*(member(f"w{number}", "x", "worker", labels={"job": "a"}) for number in range(3))).wait(1)
    assert '0 of 1 pods with the tag "ps"' in world.diagnosis("w0").message
    assert len(world.add(member("ps", "x", "ps", labels={"job": "a"})).wait(1).wait(1).placed()) == 3


def group(version, spec, kind="PodGroup"):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": "g"}, "spec": spec}


@pytest.mark.parametrize(
    ("fields", "declared"),
    [
        ({"labels": {"scheduling.x-k8s.io/pod-group": "g"}}, group("scheduling.x-k8s.io/v1alpha1", {"minMember": 2})),
        (
            {"labels": {"pod-group.scheduling.sigs.k8s.io": "g"}},
            group("scheduling.sigs.k8s.io/v1alpha1", {"minMember": 2}),
        ),
        (
            {"annotations": {"scheduling.k8s.io/group-name": "g"}},
            group("scheduling.volcano.sh/v1beta1", {"minMember": 2}),
        ),
        (
            {
                "labels": {"kueue.x-k8s.io/pod-group-name": "g"},
                "annotations": {"kueue.x-k8s.io/pod-group-total-count": "2"},
            },
            None,
        ),
        (
            {"schedulingGroup": {"podGroupName": "g"}},
            group("scheduling.k8s.io/v1alpha2", {"schedulingPolicy": {"gang": {"minCount": 2}}}),
        ),
        (
            {"workloadRef": {"name": "g", "podGroup": "w"}},
            group(
                "scheduling.k8s.io/v1alpha1",
                {"podGroups": [{"name": "w", "policy": {"gang": {"minCount": 2}}}]},
                "Workload",
            ),
        ),
    ],
)
def test_other_schedulers_conventions(fields, declared):
    world = cluster(1).add(pod("a", **fields)).wait(1)
    if declared:
        assert "does not exist" in world.diagnosis("a").message
        world.add(declared)
    assert "1 of 2" in world.diagnosis("a").message
    assert len(world.add(pod("b", **fields)).wait(1).placed()) == 2


def test_an_edited_pod_group_takes_effect():
    world = (
        cluster(1)
        .add(group("scheduling.x-k8s.io/v1alpha1", {"minMember": 2}), pod("a", {"scheduling.x-k8s.io/pod-group": "g"}))
        .wait(1)
    )
    assert world.add(group("scheduling.x-k8s.io/v1alpha1", {"minMember": 1})).node_of("a")


def test_min_resources_hold_a_driver_until_its_executors_would_fit():
    def job(name):
        declared = group("scheduling.volcano.sh/v1beta1", {"minMember": 1, "minResources": {GPU: 6}}) | {
            "metadata": {"name": name}
        }
        return declared, pod(name, {"spark-role": "driver"}, annotations={"scheduling.k8s.io/group-name": name})

    world = cluster(1).add(*job("first")).wait(1).add(*job("second")).wait(1)
    assert world.diagnosis("second").message == 'Gang "second" needs 6 nvidia.com/gpu in all, and 2 are free.'
    assert world.remove("Pod", "first").node_of("second")


def test_a_driver_that_creates_its_workers_starts_alone_and_they_start_together():
    world = cluster(2).add(*gang("g", 3, 1, labels={"spark-role": "driver"})).wait(1)
    assert len(world.add(*gang("g", 3, 1, start=1, gpus=8)).wait(1).placed()) == 1
    assert len(world.add(*gang("g", 3, 1, start=2, gpus=8)).wait(1).placed()) == 3


def test_a_bad_size_holds_the_gang_with_a_message():
    assert "must be a whole number" in cluster(1).add(*gang("g", "many", 1)).wait(1).diagnosis("g-0").message


def test_a_gang_counts_against_its_queue_as_a_whole():
    world = cluster(4).add(queue("q", default=(10, 50)), pod("old", gpus=8), *gang("g", 2, gpus=8)).wait(1)
    assert (world.placed().keys(), world.diagnosis("g-1").condition) == ({"old"}, "QueueFull")
    assert world.add(*gang("huge", 3, gpus=8)).diagnosis("huge-0").condition == "ExceedsQueueMaximum"


def test_a_gang_preempts_across_nodes_as_a_whole_or_not_at_all():
    world = cluster(3).add(pod("a", gpus=8), pod("b", gpus=8), pod("high", gpus=8, priority=9))
    assert not world.add(*gang("big", 3, gpus=8, priority=5)).evicted
    assert sorted(world.remove("Pod", "big-0", "big-1", "big-2").add(*gang("g", 2, gpus=8, priority=5)).evicted) == [
        "a",
        "b",
    ]
    assert not world.remove("Pod", "a").add(pod("small", gpus=1)).wait(6).placed().keys() & {"small", "g-0", "g-1"}
    assert world.finish_evictions().placed().keys() == {"high", "g-0", "g-1"}


def test_a_gang_is_evicted_whole_with_its_driver_last_and_only_if_nothing_cheaper_will_do():
    def full(*others):
        return cluster(3 + len(others)).add(
            *gang("g", 3, 1, labels={"ray.io/node-type": "head"}, gpus=8),
            *gang("g", 3, 2, start=1, labels={"app": "w"}, gpus=8),
            *others,
        )

    urgent = pod("urgent", gpus=8, priority=9)
    evicted = full().add(urgent).evicted
    assert (sorted(evicted), evicted[-1]) == (["g-0", "g-1", "g-2"], "g-0")
    assert full(pod("lone", gpus=8)).add(urgent).evicted == ["lone"]
    assert not full().add(budget("b", 1, app="w"), urgent).evicted
    assert len(full().add(attribute("d", nodeNames=["n0"], drain={})).wait(1).evicted) == 3


def in_racks(size, **rule):
    return [policy("a", gang=rule), *gang("g", size, labels={"job": "a"}, gpus=8)]


def test_within_takes_the_tightest_domain_that_fits_and_a_replacement_stays_in_it():
    world = racked(8, 3, 5).add(*in_racks(4, within="rack"))
    assert racks_used(world) == {"r2": 4}
    world.wait(5).add(*gang("g", 4, 2, start=4, labels={"job": "a"}, gpus=8)).wait(1)
    assert racks_used(world) == {"r2": 5}


def test_within_says_what_the_best_domain_has():
    assert (
        racked(7, 6).add(*in_racks(8, within="rack")).diagnosis("g-3").message
        == 'Gang "g" needs 64 GPUs in one rack; the best has 56.'
    )


def test_within_passes_over_a_domain_that_only_seemed_to_fit():
    pods = gang("g", 3, labels={"job": "a"}, gpus=1)
    assert racks_used(racked(1, 2, 3).add(policy("a", gang={"within": "rack"}, maxPer={"node": 1}), *pods)) == {"r2": 3}


def test_prefer_within_takes_the_fewest_domains():
    assert racks_used(racked(2, 6, 5, 3, 1).add(*in_racks(9, preferWithin="rack"))) == {"r1": 6, "r3": 3}
    assert racks_used(racked(2, 6, 5).add(*in_racks(4, preferWithin="rack"))) == {"r2": 4}


def test_a_64_gpu_gang_starts_under_a_steady_stream_of_small_pods():
    world = cluster(10).add(*(pod(f"s-{number}", gpus=1) for number in range(90))).wait(1).add(*gang("g", 8, gpus=8))
    assert "Room is held" in world.diagnosis("g-0").message
    for number in range(90, 200):
        world.remove("Pod", next(iter(world.placed("s-")))).add(pod(f"s-{number}", gpus=1)).wait(1)
    assert running(world) == {"g": 8, "s": 16}


def blocked(**ending):
    """A gang waits for half of a node, and the other node is no use to it."""
    return World(node("n", gpus=8), node("small", gpus=2), pod("old", gpus=4, on="n", **ending)).add(
        *gang("g", 2, gpus=4)
    )


def test_others_fill_in_where_the_gang_cannot_and_on_held_room_if_they_end_in_time():
    world = blocked(activeDeadlineSeconds=600).add(
        pod("aside", gpus=2), pod("endless", gpus=1), pod("long", gpus=1, activeDeadlineSeconds=700)
    )
    assert world.add(pod("short", gpus=1, activeDeadlineSeconds=500)).placed() == {
        "old": "n",
        "aside": "small",
        "short": "n",
    }
    assert not blocked().add(pod("short", gpus=4, activeDeadlineSeconds=5)).node_of("short")


def test_a_hold_lasts_until_it_is_filled_and_gives_way_to_a_higher_priority():
    world = blocked().add(pod("other", gpus=4))
    assert not world.wait(8000).node_of("other")
    assert world.remove("Pod", "old").placed().keys() == {"g-0", "g-1"}
    assert blocked().add(pod("urgent", gpus=4, priority=1, preemptionPolicy="Never")).node_of("urgent")


def test_only_the_first_blocked_gang_holds_room_and_one_that_can_never_fit_holds_none():
    world = blocked().wait(1).add(*gang("later", 2, gpus=4))
    assert ("Room is held" in world.diagnosis("g-0").message, "Room is held" in world.diagnosis("later-0").message) == (
        True,
        False,
    )
    assert cluster(2).add(*gang("g", 3, gpus=8), pod("old", gpus=1, on="n0")).add(pod("p", gpus=8)).node_of("p")
    apart = [policy("a", maxPer={"node": 1}), *gang("g", 3, labels={"job": "a"}, gpus=4)]
    assert cluster(2).add(*apart).add(pod("p", gpus=8)).node_of("p")


@pytest.mark.parametrize(("allowed", "evictions"), [(2, 0), (3, 3)])
def test_the_victims_of_all_members_count_against_one_disruption_budget(allowed, evictions):
    nodes = [node(f"n{number}", gpus=8) for number in range(4)]
    guarded = [pod(f"db-{number}", {"app": "db"}, gpus=8, on=f"n{number}") for number in range(4)]
    world = World(*nodes, *guarded, budget("db", allowed, app="db")).add(*gang("g", 3, gpus=8, priority=9))
    assert len(world.evicted) == evictions
