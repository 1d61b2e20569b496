import pytest

from tests.builders import (
    GPU,
    PARTITION,
    container,
    daemon_set,
    expression,
    namespace,
    node,
    partition,
    plain_pod,
    pod,
    policy,
    select,
    tolerate,
)
from tests.e2e.harness import RefusedError, eventually


def admitted(cluster, body):
    path = cluster.path("Pod", space=body["metadata"].get("namespace"))
    return cluster.call("POST", f"{path}?dryRun=All", body)["spec"]


def routed(cluster, body):
    return admitted(cluster, body)["schedulerName"] == "heddle"


def serve(cluster, *policies):
    cluster.create(*policies)
    cluster.start(webhook=True)
    cluster.ready("PlacementPolicy", policies[-1]["metadata"]["name"])
    eventually(lambda: routed(cluster, plain_pod("probe", {PARTITION: "default"})))


def test_a_selected_pod_gets_the_scheduler_and_tolerations_but_no_selector(cluster):
    serve(cluster, partition("gpu"), policy("a", partition="gpu", tolerations=[tolerate("extra")]))
    spec = admitted(cluster, plain_pod("p", {"job": "a"}, tolerations=[tolerate("own", 5)]))
    assert spec["schedulerName"] == "heddle"
    assert [each["key"] for each in spec["tolerations"] if "kubernetes.io" not in each["key"]] == [
        "own",
        "extra",
        PARTITION,
    ]
    assert not spec.keys() & {"nodeSelector", "affinity"}
    assert admitted(cluster, pod("p", {"job": "a"}, schedulerName="volcano"))["schedulerName"] == "volcano"


def test_exempt_namespaces_and_daemon_sets_are_left_alone(cluster):
    cluster.create(node("n"), namespace("spared", {"heddle.dev/exempt": "true"}))
    serve(cluster, policy("all", namespaces=["*"]))
    assert routed(cluster, plain_pod("p"))
    assert not routed(cluster, plain_pod("p", namespace="kube-system"))
    assert not routed(cluster, plain_pod("p", namespace="spared"))
    assert routed(cluster, plain_pod("impostor", gpus=1, owner="DaemonSet/agent"))
    cluster.create(daemon_set("agent"))
    (name,) = cluster.wait_running(1)
    assert cluster.get("Pod", name)["spec"]["schedulerName"] == "default-scheduler"


@pytest.mark.parametrize("others", [0, 60])
def test_only_pods_that_may_be_routed_depend_on_the_webhook(cluster, others):
    team = f"ml-{others}"
    cluster.create(namespace(team, {"team": "ml"}))
    many = [policy(f"by-label-{number}") for number in range(others)]
    many += [policy(f"by-team-{number}", namespaceSelector=select(team=f"t{number}")) for number in range(others)]
    selected = [
        plain_pod("p", {"job": "a"}),
        plain_pod("p", gpus=1),
        plain_pod("p", initContainers=[container("init", {GPU: 1})]),
        plain_pod("p", namespace=team),
        plain_pod("p", {"tier": "batch"}),
    ]
    tiers = {"matchExpressions": [expression("tier", "Exists"), expression("tier", "NotIn", "web")]}
    serve(
        cluster,
        *many,
        policy("a"),
        policy("gpus", requestsAnyOf=[GPU]),
        policy("team", namespaceSelector=select(team="ml")),
        policy("tiers", podSelector=tiers),
    )
    assert all(routed(cluster, body) for body in selected)

    cluster.kill()
    stored = cluster.get("MutatingWebhookConfiguration", "heddle")
    assert len(stored["webhooks"]) == 2
    assert not routed(cluster, selected[0])  # outside a cluster it fails open
    cluster.patch(
        "MutatingWebhookConfiguration",
        "heddle",
        {"webhooks": [each | {"failurePolicy": "Fail"} for each in stored["webhooks"]]},
    )

    def refused(body):
        try:
            return not admitted(cluster, body)
        except RefusedError as error:
            return "failed calling webhook" in str(error)

    eventually(lambda: all(map(refused, selected)))
    bare = plain_pod("p", containers=[{"name": "main", "image": "x"}]) | {"metadata": {"name": "p"}}
    assert not any(routed(cluster, body) for body in (bare, plain_pod("p", {"job": "b", "tier": "web"}, cpu=1)))
