from pathlib import Path

import pytest

from tests.builders import (
    GPU,
    PARTITION,
    QUEUE,
    attribute,
    budget,
    expression,
    namespace,
    node,
    partition,
    plain_pod,
    pod,
    policy,
    queue,
    require_nodes,
)
from tests.e2e.harness import eventually, throughout
from tests.extender import extender


@pytest.fixture(scope="module", autouse=True)
def _priority_class(plane):
    plane.kubectl("create", "priorityclass", "urgent", "--value=10")
    yield
    plane.kubectl("delete", "priorityclass", "urgent")


def deployment(name, space, replicas):
    template = {"metadata": {"labels": {"app": name}}, "spec": plain_pod(name, gpus=1)["spec"]}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return {"kind": "Deployment", "metadata": {"name": name, "namespace": space}, "spec": spec}


def test_two_teams_converge_on_60_40_with_the_fewest_evictions(cluster):
    def used(name):
        return cluster.get("Queue", name)["status"].get("used")

    cluster.create(
        node("cpu"), *(node(f"g{number}", {"nvidia.com/gpu.present": "true"}, gpus=5) for number in range(4))
    )
    cluster.create(*(namespace(team, {"team": team}) for team in ("research", "product")))
    cluster.start(webhook=True)
    cluster.kubectl("apply", "-f", Path(__file__).parents[2] / "examples/queues")
    cluster.kubectl("wait", "--for=condition=Ready", "heddle", "--all")
    cluster.create(pod("cpu-job", cpu=30, namespace="research"), pod("cpu-job-2", cpu=30, namespace="research"))
    cluster.create(deployment("train", "research", 30))
    eventually(lambda: used("research") == "20 GPU")
    before = len(cluster.writes())
    cluster.create(deployment("serve", "product", 30))
    eventually(lambda: (used("research"), used("product")) == ("12 GPU", "8 GPU"))
    throughout(lambda: (used("research"), used("product")) == ("12 GPU", "8 GPU"), 3)
    assert sum(write.endswith("/eviction") for write in cluster.writes()[before:]) == 8
    # The queue has a share of both partitions, and the GPU nodes have the CPUs to spare.
    assert {cluster.node_of(name, "research") for name in ("cpu-job", "cpu-job-2")} == {"cpu", None}
    assert cluster.kubectl("get", "hq", "research", "--no-headers").split()[1:8] == [
        "12",
        "GPU",
        "20",
        "GPU",
        "12",
        "GPU",
        "19",
    ]


def test_only_a_pod_that_more_nodes_would_help_is_unschedulable(cluster):
    selector = {"matchLabels": {"pool": "spot"}, "matchExpressions": [expression("size", "In", "large")]}
    cluster.create(
        node("g", {"pool": "gpu"}, gpus=8), partition("gpu"), partition("spot", nodeSelector=selector, autoscaled=True)
    )
    cluster.create(queue("q", gpu=(10, {GPU: 1}), spot=(10, 50)), policy("gpu", partition="gpu"))
    cluster.start(webhook=True)
    cluster.ready("PlacementPolicy", "gpu")
    cluster.create(plain_pod("first", {"job": "gpu"}, gpus=1))
    cluster.wait_running(1)
    cluster.create(plain_pod("second", {"job": "gpu"}, gpus=1))
    assert cluster.waiting("second")["reason"] == "QueueFull"
    own = expression("zone", "Exists")
    for body, terms in (
        (plain_pod("routed", {PARTITION: "spot"}, gpus=1), []),
        (pod("named", {PARTITION: "spot", QUEUE: "q"}, affinity=require_nodes(own)), [own]),
    ):
        spec = cluster.create(body)["spec"]
        assert (spec["nodeSelector"], spec["affinity"]) == (
            {"pool": "spot"},
            require_nodes(*terms, *selector["matchExpressions"]),
        )
        assert cluster.waiting(body["metadata"]["name"])["reason"] == "Unschedulable"


def test_a_preemptor_is_nominated_its_victim_is_told_and_the_budget_holds(cluster):
    guard = budget("guard", 0, app="db")
    guard["spec"] = {"selector": guard["spec"]["selector"], "minAvailable": 1}
    cluster.create(node("a", gpus=1), node("b", gpus=1), guard, pod("db", {"app": "db"}, gpus=1, on="a"))
    cluster.create(pod("batch", gpus=1, on="b", terminationGracePeriodSeconds=3))
    cluster.wait_running(2)
    cluster.start()
    cluster.create(pod("first", gpus=1, priorityClassName="urgent"))
    eventually(lambda: cluster.get("Pod", "first")["status"].get("nominatedNodeName") == "b")
    cluster.create(pod("second", gpus=1, priorityClassName="urgent"))
    cluster.waiting("second", "PodDisruptionBudget")
    eventually(lambda: cluster.running() == {"db": "a", "first": "b"})
    assert cluster.events("Preempted") == {
        "batch": f"Evicted because {cluster.namespace}/first has a higher priority, and needs its room."
    }


@pytest.mark.parametrize("names_only", [True, False])
def test_an_extender_chooses_among_the_victims(cluster, names_only):
    def preempt(arguments):
        (victim,) = arguments["NodeNameToMetaVictims" if names_only else "NodeNameToVictims"]["n3"]["Pods"]
        return {
            "NodeNameToMetaVictims": {
                "n3": {"Pods": [{"UID": victim["UID"] if names_only else victim["metadata"]["uid"]}]}
            }
        }

    cluster.create(
        *(
            each
            for number in range(4)
            for each in (node(f"n{number}", gpus=2), pod(f"p{number}", gpus=1 + (number == 3), on=f"n{number}"))
        )
    )
    with extender(preempt=preempt) as url:
        cluster.start(
            config={"extenders": [{"urlPrefix": url, "preemptVerb": "preempt", "nodeCacheCapable": names_only}]}
        )
        cluster.create(pod("urgent", gpus=2, priorityClassName="urgent"))
        assert cluster.wait_running(1, "urgent") == {"urgent": "n3"}
    assert cluster.running("p").keys() == {"p0", "p1", "p2"}


def test_a_drain_is_ready_when_its_nodes_are_empty(cluster):
    cluster.create(*(each for name in "abc" for each in (node(name), pod(name, on=name))))
    cluster.wait_running(3)
    cluster.start()
    cluster.create(attribute("d", nodeNames=["a", "b"], drain={}))
    cluster.ready("NodeAttribute", "d")
    assert (cluster.running(), cluster.get("NodeAttribute", "d")["status"]["drain"]["drained"]) == ({"c": "c"}, 2)
