from tests.builders import PARTITION, node, partition, plain_pod, pod, policy, queue, taint
from tests.unit.world import World


def shared(**spec):
    return World(node("cpu", cpu=1), node("gpu", {"pool": "gpu"}, cpu=2), partition("gpu", exclusive=False, **spec))


def owner(name, **fields):
    return pod(name, {PARTITION: "gpu"}, **{"cpu": 1} | fields)


def test_any_schedulers_pods_may_borrow_only_where_there_is_nothing_to_enforce():
    assert shared().taints("gpu") == {"heddle.dev/partition=gpu:PreferNoSchedule"}
    assert (
        shared(reclaim=True).taints("gpu")
        == shared(namespaces=["a"]).taints("gpu")
        == {"heddle.dev/partition=gpu:NoSchedule"}
    )


def test_a_pod_borrows_only_when_its_own_partition_is_full_and_needs_no_access_for_it():
    world = shared(reclaim=True).add(queue("q"), pod("first", cpu=1), pod("second", cpu=1))
    assert world.placed() == {"first": "cpu", "second": "gpu"}
    assert world.status("Queue", "q")["partitions"]["gpu"] == {"borrowed": {"cpu": "1"}}


def test_the_partitions_own_pods_come_before_borrowers():
    world = (
        shared()
        .add(pod("filler", cpu=1), owner("old", cpu=2), pod("borrower", cpu=1, priority=0))
        .wait(5)
        .add(owner("late", cpu=2))
    )
    assert world.remove("Pod", "old").placed().keys() == {"filler", "late"}


def test_who_may_not_borrow():
    big = {"cpu": 2}
    assert (
        not shared()
        .add(policy("a", borrow=False), pod("p", {"job": "a"}, **big), pod("driver", {"spark-role": "driver"}, **big))
        .placed()
    )
    assert not shared(namespaces=["other"]).add(pod("p", **big)).placed()
    assert not shared(taints=[taint("lab")]).add(pod("p", **big)).placed()
    assert not shared().add(partition("lab"), pod("p", {PARTITION: "lab"})).placed()
    assert shared().add(policy("a", borrow=True), pod("driver", {"spark-role": "driver", "job": "a"}, **big)).placed()


def test_without_reclaim_borrowed_room_returns_only_as_pods_finish():
    world = shared().add(pod("borrower", cpu=2)).add(owner("owner")).wait(600)
    assert (world.evicted, world.node_of("owner")) == ([], None)


def test_with_reclaim_borrowers_go_whoever_placed_them_and_whatever_their_priority():
    world = (
        shared(reclaim=True)
        .add(pod("filler", cpu=1), plain_pod("theirs", cpu=1, on="gpu"))
        .add(pod("ours", cpu=1, priority=0))
    )
    assert sorted(world.restart().add(owner("owner", cpu=2, priority=-5)).evicted) == ["ours", "theirs"]
    assert world.finish_evictions().node_of("owner") == "gpu"


def test_pods_on_a_node_that_changed_partition_stay_until_an_owner_needs_their_room():
    world = World(node("n", cpu=2), pod("old", cpu=1)).add(
        partition("gpu", nodeNames=["n"], reclaim=True), owner("fits")
    )
    assert not world.evicted
    assert world.add(owner("waits")).evicted == ["old"]


def test_a_borrower_evicts_nobody():
    assert not shared().add(owner("low", cpu=2)).add(pod("high", cpu=2, priority=9)).evicted
