"""No object, and no fault in handling one, stops the others."""

import asyncio

import pytest

from heddle.cluster.usage import Usage
from heddle.controllers import supervision
from heddle.model.faults import Faults
from heddle.policy.settings import Resolver
from heddle.sandbox.nodes import gpu_class, gpu_slice
from heddle.scheduler.gang.search import Search
from tests.builders import (
    QUEUE,
    claiming,
    container,
    devices,
    gang,
    namespace,
    node,
    partition,
    plain_pod,
    pod,
    queue,
    resource_claim,
)
from tests.unit.world import World


def test_a_pod_in_a_parent_queue_waits_beside_one_in_its_child():
    world = World(node("n", gpus=1), queue("eng", default=50), queue("ml", parent="eng", default=50))
    world.add(pod("in-child", {QUEUE: "ml"}, gpus=1), pod("in-parent", {QUEUE: "eng"}, gpus=1))
    assert world.restart().placed() == {"in-child": "n"}
    assert world.diagnosis("in-parent").condition == "QueueForbidden"


def test_a_queue_with_waiting_pods_can_be_given_a_child():
    world = World(node("n", gpus=1), queue("eng", default=50), pod("first", gpus=1), pod("old", {QUEUE: "eng"}, gpus=1))
    world.add(queue("ml", parent="eng", default=50), pod("new", {QUEUE: "ml"}, gpus=1))
    assert world.add(node("m", gpus=1)).wait(301).placed() == {"first": "n", "new": "m"}


def test_a_namespace_that_only_the_parent_admits_stops_no_other():
    tree = queue("eng", default=50, namespaces=["a", "b"]), queue("ml", parent="eng", default=50, namespaces=["a"])
    world = World(node("n", gpus=1), namespace("a"), namespace("b"), *tree)
    assert world.add(pod("x", namespace="a", gpus=1), pod("y", namespace="b", gpus=1)).placed() == {"x": "n"}


HUGE = [container(f"c{number}", {"memory": "8Pi"}) for number in range(1025)]


@pytest.mark.parametrize("huge", [*gang("huge", 1, containers=HUGE), pod("huge-0", priority=9, containers=HUGE)])
def test_a_pod_whose_requests_add_up_beyond_64_bits_just_does_not_fit(huge):
    world = World(node("n"), pod("low", cpu=1)).add(huge).wait(1)
    assert (world.diagnosis("huge-0").condition, world.evicted) == ("Unschedulable", [])
    assert world.add(pod("next", cpu=1)).node_of("next")


@pytest.mark.parametrize("labels", [{}, {"heddle.dev/gang": "g", "heddle.dev/gang-size": "1"}])
def test_nor_does_one_whose_claim_asks_for_that_many_devices(labels):
    claim = resource_claim("c", devices(2**63 - 1), devices(2**63 - 1, name="more"))
    world = World(node("n"), gpu_class(), gpu_slice("n", 8), partition("default", reclaim=True), claim)
    assert world.add(pod("huge", labels, resourceClaims=claiming("c"))).wait(1).diagnosis("huge").condition == (
        "Unschedulable"
    )


def test_pods_that_overcommit_a_node_beyond_64_bits_leave_it_full_and_then_as_it_was():
    pinned = [plain_pod(f"pinned-{number}", on="n", memory="8Pi") for number in range(1030)]
    world = World(node("n", memory="2Gi"), *pinned, plain_pod("pinned-huge", on="n", containers=HUGE))
    assert not world.add(pod("a", memory="2Gi"), pod("b", memory="1")).placed("a")
    world.remove("Pod", *world.placed("pinned"))
    assert world.placed() == {"a": "n"}


def test_capacity_adds_up_beyond_64_bits():
    nodes = [node(f"n{number}", memory="8Pi", gpus=2**53) for number in range(1030)]
    world = World(*nodes, partition("default"), pod("p", gpus=2**53))
    assert world.node_of("p")
    assert world.status("Partition", "default")["capacity"]["memory"] == "8240Pi"


def test_records_nested_too_deeply_are_ignored():
    nested = '{"v":1,"x":' + "[" * 50_000
    owned = node("n")
    owned["metadata"]["annotations"] = {"heddle.dev/owned": nested}
    assert World(owned, plain_pod("deep", on="n", annotations={"heddle.dev/decision": nested}), pod("p")).node_of("p")


class Faulty(World):
    def __init__(self, *objects, **options):
        self.stages = []
        super().__init__(*objects, **options)

    def fault(self, stage, error):
        self.stages.append(stage)


def spoil(monkeypatch, owner, method, when):
    """Has a method of the core raise, for the arguments that `when` picks."""
    sound = getattr(owner, method)

    def spoilt(self, *arguments, **keywords):
        if when(*arguments):
            raise ZeroDivisionError("as asked")
        return sound(self, *arguments, **keywords)

    monkeypatch.setattr(owner, method, spoilt)


def test_a_fault_in_an_attempt_rolls_it_back_and_fails_that_job_alone(monkeypatch):
    spoil(monkeypatch, Search, "_put", lambda group, *_: len(group.assumed) == 2)
    world = Faulty(node("n", gpus=4)).add(*gang("g", 3, gpus=1), pod("other", gpus=4))
    assert (world.placed(), world.stages) == ({"other": "n"}, ["attempt"])
    assert world.diagnosis("g-2")[:2] == (
        "SchedulerError",
        "Heddle failed on pod default/g-0: ZeroDivisionError: as asked",
    )
    monkeypatch.undo()
    assert len(world.remove("Pod", "other").wait(1).placed()) == 3


def test_a_waiting_pod_that_cannot_be_taken_in_says_so(monkeypatch):
    spoil(monkeypatch, Resolver, "resolve", lambda pod: "bad" in pod.labels)
    world = Faulty(node("n"), pod("bad", {"bad": "yes"}), pod("unreadable", cpu="1..2"), pod("fine"))
    assert (world.placed(), set(world.stages)) == ({"fine": "n"}, {"intake"})
    assert "ZeroDivisionError: as asked" in world.diagnosis("bad").message
    assert "'1..2' is not a quantity" in world.diagnosis("unreadable").message
    assert world.add(pod("bad")).node_of("bad") == "n"


@pytest.mark.parametrize("bad", [pod("bad", {"bad": "yes"}, cpu=1, on="n"), pod("bad", cpu="1..2", on="n")])
def test_a_running_pod_that_cannot_be_taken_in_closes_its_node_until_it_has_gone(monkeypatch, bad):
    spoil(monkeypatch, Usage, "charge", lambda allocation, _: "bad" in allocation.pod.labels)
    world = Faulty(node("n", cpu=1), bad, pod("p", cpu=1))
    assert "1 with a pod that Heddle has failed to take in" in world.diagnosis("p").message
    assert world.remove("Pod", "bad").wait(1).node_of("p") == "n"


def test_another_object_that_cannot_be_read_stops_nothing():
    world = Faulty(node("bad", cpu="1..2"), node("n"), pod("p"))
    assert (world.node_of("p"), world.stages) == ("n", ["intake"])


def test_a_loop_is_started_again_after_each_fault(monkeypatch):
    async def loop():
        if len(stages) < 3:
            raise ZeroDivisionError

    stages = []
    monkeypatch.setattr(supervision, "FIRST_PAUSE", 0)
    asyncio.run(supervision.supervise("a loop", loop, Faults(lambda stage, _: stages.append(stage))))
    assert stages == ["loop"] * 3
