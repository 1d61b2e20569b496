"""`heddle plan` and `heddle why`, on a cluster that is saved from the simulator."""

import json

import msgspec
import pytest

from heddle.api.config import Config
from heddle.api.manifests import read_documents
from heddle.explain.plan import Plan
from heddle.explain.snapshot import Snapshot
from heddle.explain.validation import Validation
from heddle.explain.why import why
from heddle.model.resources import resource_of
from heddle.sandbox.nodes import gpu_class, gpu_slice
from tests.builders import (
    at_least,
    attribute,
    budget,
    claim,
    claim_template,
    devices,
    from_template,
    gang,
    job_of,
    mounts,
    node,
    partition,
    pod,
    policy,
    queue,
    storage_class,
    taint,
    volume,
)
from tests.unit.lab import Lab, pods
from tests.unit.world import World


def plan(world, *files):
    lists = {}
    for body in world.objects.values():
        lists.setdefault(resource_of(body).path(), []).append(msgspec.Raw(msgspec.json.encode(body)))
    documents = read_documents("files", "\n---\n".join(map(json.dumps, files)).encode())
    return Plan(Snapshot(1, world.now, {}, lists), Config(), Validation(documents), "default", world.now).make(
        prune=False
    )


def fits(answer):
    return [each["fit"] for each in answer["workloads"]]


@pytest.mark.parametrize("scheduler", ["heddle", "default-scheduler"])
def test_no_device_goes_to_two_pods(scheduler):
    offered = gpu_slice("n", 2)
    offered["spec"]["devices"][1]["capacity"]["memory"]["value"] = "40Gi"
    world = World(node("n"), gpu_class(), offered, claim_template("large", devices(1, at_least("60Gi"))))
    template = pod("", resourceClaims=from_template("large"), schedulerName=scheduler)
    assert fits(plan(world, job_of("j", template, parallelism=2))) == [1]


@pytest.mark.parametrize("scheduler", ["heddle", "default-scheduler"])
def test_no_volume_goes_to_two_claims(scheduler):
    world = World(node("n"), storage_class("disks", "kubernetes.io/no-provisioner"), volume("only", "disks"))
    pods = [pod(name, volumes=mounts(name), schedulerName=scheduler) for name in "xy"]
    assert fits(plan(world, claim("x", "disks"), claim("y", "disks"), *pods)) == [1, 0]


def test_a_pod_whose_volume_can_be_provisioned_would_start():
    world = World(node("n"), storage_class("disks"))
    assert fits(plan(world, claim("x", "disks"), pod("p", volumes=mounts("x")))) == [1]


def test_it_names_the_victims_of_a_new_workload_and_keeps_to_budgets():
    world = World(node("n", gpus=3), *(pod(f"db{number}", {"app": "db"}, gpus=1) for number in range(3)))
    answer = plan(world.add(budget("db", 2, app="db")), job_of("j", pod("", gpus=1, priority=1), parallelism=3))
    assert (fits(answer), [each["reason"] for each in answer["evictions"]]) == ([2], ["Preempted"] * 2)


def test_it_says_when_each_eviction_would_come():
    patient = pod("patient", on="n", tolerations=[{"key": "repair", "operator": "Exists", "tolerationSeconds": 90}])
    world = World(
        node("n"), node("m"), node("ssd", {"disk": "ssd"}), patient, pod("p", on="n"), pod("q", {"job": "a"}, on="m")
    )
    repair = attribute("repair", nodeNames=["n"], taints=[taint("repair", "NoExecute")])
    answer = plan(world.wait(60), repair, policy("a", placement="disk=ssd", duringExecution="Evict"))
    assert {each["pod"]: each["afterSeconds"] for each in answer["evictions"]} == {
        "default/p": 0,
        "default/patient": 90,
        "default/q": 300,
    }


def test_a_pod_is_not_blamed_for_being_in_the_way_of_its_own_replacement():
    world = World(node("n", gpus=8), node("m", gpus=8), queue("q", default=(25, 25)), pod("p", gpus=4, on="n"))
    assert not plan(world, attribute("a", nodeNames=["n"], taints=[taint("x")]))["noReplacement"]
    assert plan(world, attribute("a", nodeNames=["n", "m"], taints=[taint("x")]))["noReplacement"]


def asked(world, *pods):
    """By an engine that has only listed the cluster, as the command's has."""
    engine = world.wait(1).simulator.listed_afresh()
    engine.refresh(world.now)
    before = dict(engine.cluster.allocations)
    answer = why(engine, [world.objects["Pod", name] for name in pods], world.now)
    assert (engine.cluster.allocations, list(engine.scheduler.evictions.outbox)) == (before, [])
    return answer


def test_why_knows_of_the_room_that_is_held_for_others():
    world = World(node("n", gpus=8), pod("old", gpus=4, on="n")).add(*gang("g", 2, gpus=4), pod("p", gpus=4))
    assert asked(world, "p")["reason"] == "Unschedulable"
    assert "Room is held" in asked(world, "g-0", "g-1")["summary"]


def test_why_gives_the_operators_own_message_for_a_preemptor():
    world = World(node("n", gpus=8), pod("low", gpus=8)).add(pod("p", gpus=8, priority=1))
    assert asked(world, "p")["summary"] == world.diagnosis("p").message


def test_a_drain_that_leaves_no_room_for_the_replacements_says_so():
    lab = Lab(3, *pods("a", 2, gpus=8, owner="ReplicaSet/r"), a=100)
    drained = sorted(lab.placed().values())
    assert plan(lab, attribute("d", nodeNames=drained[:1], drain={}))["noReplacement"] == []
    (lost,) = plan(lab, attribute("d", nodeNames=drained, drain={}))["noReplacement"]
    assert "insufficient nvidia.com/gpu" in lost["why"]


def test_a_move_that_makes_a_nodes_pods_evictable_says_so():
    lab = Lab(1, *pods("a", 1), a=100)
    answer = plan(lab, partition("other", nodeNames=["n0"], priority=1, reclaim=True))
    assert answer["newBorrowers"] == [{"pod": "default/a-0", "node": "n0", "partition": "other"}]
    assert plan(lab, partition("other", nodeNames=["n0"], priority=1))["newBorrowers"] == []
