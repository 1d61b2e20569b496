"""An eviction fails no Job, is not made for a pod that cannot start, and does not chase its own tail."""

import math

import pytest

from heddle.model import names
from heddle.model.effects import Evict, Post
from heddle.model.errors import ApiError
from heddle.simulator.simulator import Delivery
from tests.builders import RACK, attribute, budget, container, gang, job_of, node, plain_pod, pod, policy
from tests.unit.lab import Lab, batch_job, of, on, pods
from tests.unit.world import World


def test_a_job_that_is_reclaimed_again_and_again_counts_no_failure():
    lab = Lab(6, batch_job("j", 12, of("a"), gpus=4), a=0, b=100, live=True)
    for _ in range(3):
        assert len(lab.add(*gang("b", 6, labels=of("b"), gpus=8)).wait(31).running("b")) == 6
        assert len(lab.remove("Pod", *lab.placed("b")).wait(1).running("j")) == 12
    assert lab.objects["Job", "j"]["status"] == {"active": 12, "succeeded": 0, "failed": 0}


@pytest.mark.parametrize("crash", [False, True])
def test_a_pod_that_is_not_evicted_after_all_counts_for_its_job_again(crash):
    lab = Lab(1, batch_job("j", 1, of("a"), gpus=8), a=0, b=100, live=True)
    spoilt = Delivery(delay=math.inf) if crash else Delivery(delay=1, arrives=False, error=ApiError(429, "no"))
    lab.deliver = lambda request: spoilt if isinstance(request.effect, Evict) else Delivery()
    assert lab.add(*pods("b", 1)).objects["Pod", "j-0"]["metadata"]["finalizers"] == []
    lab.remove("Pod", "b-0")
    metadata = (lab.restart() if crash else lab).wait(2).objects["Pod", "j-0"]["metadata"]
    assert (metadata["finalizers"], names.UNTRACKED in metadata["annotations"]) == ([names.JOB_TRACKING], False)


def test_a_pod_that_cannot_be_bound_stops_evicting_until_it_can():
    def refuse(request):
        is_its_binding = isinstance(request.effect, Post) and "/cursed/binding" in request.effect.path
        return Delivery(arrives=False, error=ApiError(403, "policy says no")) if is_its_binding else Delivery()

    lab = Lab(1, batch_job("healthy", 1, of("a"), gpus=8), a=100, live=True)
    lab.deliver = refuse
    assert len(lab.add(pod("cursed", of("a"), gpus=8, priority=9)).wait(7200).evicted) == 1
    assert "refuses to bind it: policy says no" in lab.says("cursed")
    del lab.deliver
    assert lab.wait(100).running() == ["cursed"]


def draining(*objects):
    return World(node("n"), *objects).wait(2).add(attribute("d", nodeNames=["n"], drain={})).wait(2)


def test_a_drain_names_a_pod_that_its_owner_pins_and_does_not_chase_it():
    owner = job_of("mps", plain_pod("", on="n")) | {"apiVersion": "apps/v1", "kind": "ReplicaSet"}
    world = draining(owner, plain_pod("mps-0", on="n", owner="ReplicaSet/mps"))
    assert (world.evicted, "gives it a nodeName" in world.status("NodeAttribute", "d")["message"]) == ([], True)
    world = draining(plain_pod("mps-0", on="n", owner="Unknown/mps")).finish_evictions()
    assert world.add(plain_pod("mps-1", on="n", owner="Unknown/mps")).wait(5).evicted == ["mps-0"]


@pytest.mark.parametrize(
    ("phase", "rule", "healthy", "goes"),
    [
        ("Pending", None, 0, True),
        ("Running", "AlwaysAllow", 0, True),
        ("Running", None, 2, True),
        ("Running", None, 1, False),
    ],
)
def test_a_drain_reads_budgets_as_the_eviction_api_does(phase, rule, healthy, goes):
    guard = budget("b", 0, app="x")
    guard["spec"] |= {"unhealthyPodEvictionPolicy": rule} if rule else {}
    guard["status"] |= {"currentHealthy": healthy, "desiredHealthy": 2}
    status = {"phase": phase, "conditions": [{"type": "Ready", "status": "False"}]}
    assert bool(draining(guard, pod("sick", {"app": "x"}, on="n") | {"status": status}).evicted) == goes


@pytest.mark.parametrize(("cpus", "evicted"), [(3, []), (30, ["grown"])])
def test_a_pod_that_is_resized_past_its_queues_maximum_is_evicted(cpus, evicted):
    lab = Lab(1, pod("grown", of("a"), cpu=1), pod("other", of("a"), cpu=1), a=(10, {"cpu": 4}))
    assert (
        lab.edit("Pod", "grown", {"spec": {"containers": [container(requests={"cpu": cpus})]}}).wait(60).evicted
        == evicted
    )


def test_a_reclaim_spares_a_gang_with_a_higher_priority_in_the_preemptors_own_queue():
    mixed = [*gang("g", 2, 1, labels=of("a"), gpus=8), *gang("g", 2, 1, 1, labels=of("b"), gpus=1, priority=9)]
    assert not Lab(2, *mixed, a=0, b=100).add(*pods("b", 1, gpus=8)).evicted


def test_two_misplaced_gangs_are_not_both_moved_to_the_room_for_one():
    def rule(placement):
        return policy("p", gang={"within": "rack"}, placement=placement, duringExecution="Evict")

    gangs = [each for name in "gh" for each in gang(name, 2, labels=of(job="p"), gpus=8)]
    lab = Lab(6, rule(f"{RACK}!=r2"), *gangs, per_rack=2, config={"eviction": {"settleSeconds": 0}})
    assert len(lab.add(rule(f"{RACK}=r2")).wait(10).finish_evictions().wait(60).evicted) == 2


def test_a_gang_is_not_given_up_on_while_an_unanswered_eviction_may_have_landed():
    lab = Lab(4, *gang("v", 4, labels=of("a"), gpus=8), a=100)
    answers = [Delivery(arrives=False, error=ApiError(429, "no")), Delivery(error=ApiError(0, "no answer"))]
    lab.deliver = lambda request: answers.pop() if answers and isinstance(request.effect, Evict) else Delivery()
    lab.put(pod("high", of("a"), gpus=8, priority=9, **on(lab.node_of("v-3"))))
    lab.simulator.watch_delay = 8
    assert not lab.settle().remove("Pod", "high").wait(120).running("v")
