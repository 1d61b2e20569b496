"""plan, why, status and snapshot, held against what the operator then does."""

import json
import random

import pytest

from heddle.simulator.patches import json_patched
from tests.builders import (
    PARTITION,
    QUEUE,
    attribute,
    container,
    gang,
    node,
    partition,
    pod,
    policy,
    queue,
    select,
    taint,
    taints_of,
    tolerate,
)
from tests.e2e.harness import eventually, throughout

NODES = [f"n{number}" for number in range(8)]


def random_resource(rng):
    name, chosen = rng.choice("abc"), rng.sample(NODES, rng.randint(1, 2))
    taints = [taint(f"t-{name}", rng.choice(["NoSchedule", "NoExecute", "NoExecute"]))] * rng.randint(0, 1)
    if rng.random() < 0.5:
        return partition(name, nodeNames=chosen, exclusive=rng.random() < 0.5, taints=taints)
    return attribute(name, nodeNames=chosen, attributes={name: rng.choice("xy")}, taints=taints)


def test_node_changes_and_evictions_come_as_planned(cluster):
    def state():
        return {
            each["metadata"]["name"]: [each["metadata"]["labels"], taints_of(each)] for each in cluster.list("Node")
        }

    rng, evictions, changes = random.Random(8), 0, 0
    cluster.create(*map(node, NODES))
    cluster.start()
    for number in range(10):
        free = [name for name, (_, taints) in state().items() if not any("NoExecute" in each for each in taints)]
        cluster.create(
            *(pod(f"p{number}-{name}", on=name, tolerations=[tolerate(f"t-{rng.choice('abc')}")]) for name in free)
        )
        expected, text = state(), json.dumps(random_resource(rng))
        pods = {each["metadata"]["name"] for each in cluster.list("Pod")}
        plan = cluster.ask("plan", "-f", "-", stdin=text)
        for change in plan["nodes"]:
            labels, taints = expected[change["node"]]
            labels |= {key: each["to"] for key, each in change["labels"].items()}
            expected[change["node"]] = [
                {key: value for key, value in labels.items() if value is not None},
                taints - spelt(change["taintsRemoved"]) | spelt(change["taintsAdded"]),
            ]
        pods -= {each["pod"].partition("/")[2] for each in plan["evictions"]}
        evictions, changes = evictions + len(plan["evictions"]), changes + len(plan["nodes"])

        def as_planned(expected=expected, pods=pods):
            return state() == expected and {each["metadata"]["name"] for each in cluster.list("Pod")} == pods

        cluster.kubectl("apply", "-f", "-", stdin=text)
        eventually(as_planned)
        throughout(as_planned, 0.5)
    assert evictions
    assert changes > 5


def spelt(taints):
    return {each if "=" in each else each.replace(":", "=:") for each in taints}


@pytest.mark.parametrize(
    "pods",
    [
        [pod("p", {PARTITION: "gpu"}, gpus=8)],
        [pod("p", gpus=2)],
        [pod("p", {PARTITION: "gpu"}, gpus=1, nodeSelector={"model": "none"})],
        [pod("p", {PARTITION: "gpu", QUEUE: "small"}, gpus=4)],
        [pod("p", cpu=20)],
        gang("p", 3, labels={PARTITION: "gpu", QUEUE: "wide"}, gpus=3),
    ],
    ids=["too large", "wrong partition", "selector", "quota", "taint", "gang"],
)
def test_each_suggestion_starts_the_pod(cluster, pods):
    cluster.create(
        node("g", {"pool": "gpu"}, gpus=8, cpu=8),
        node("c", taints=[taint("special")]),
        partition("gpu"),
        queue("small", gpu=(25, 50), default=100),
        queue("wide", gpu=75),
        pod("busy", on="g", gpus=2),
    )
    cluster.start()
    cluster.ready("Partition", "gpu")
    cluster.create(*pods)
    names = [each["metadata"]["name"] for each in pods]
    message = cluster.waiting(names[0])["message"]
    answer, stored = cluster.ask("why", names[0]), [cluster.get("Pod", name) for name in names]
    assert answer["summary"][:40] == message[:40]
    assert answer["suggestions"]
    for suggestion in answer["suggestions"]:
        cluster.delete("Pod", *names)
        for body in stored:
            changed = json_patched(body, suggestion["patch"])
            changed["metadata"] = {key: changed["metadata"].get(key) for key in ("name", "labels", "annotations")}
            cluster.create(changed)
        eventually(lambda node=suggestion["node"]: node in cluster.running("p").values())


def test_a_snapshot_plans_as_the_cluster_does_and_keeps_no_secrets(cluster, tmp_path):
    private = container(command=["run", "hunter2"], env=[{"name": "KEY", "value": "hunter2"}])
    cluster.create(node("g", {"pool": "gpu"}, gpus=8), node("c"), node("d"))
    cluster.kubectl("apply", "-f", "-", stdin=json.dumps(pod("p", on="g", containers=[private])))
    template = {"metadata": {"labels": {"job": "train"}}, "spec": pod("", gpus=3)["spec"]}
    spec = {"replicas": 3, "selector": select(job="train"), "template": template}
    workload = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "train"}, "spec": spec}
    files = [partition("gpu", taints=[taint("gpu", "NoExecute")]), policy("train", partition="gpu"), workload]
    text = "\n---\n".join(map(json.dumps, files))
    before, saved = len(cluster.writes()), tmp_path / "saved.json"
    assert cluster.heddle("snapshot", saved).returncode == 0
    assert "hunter2" not in saved.read_text()
    plan = cluster.ask("plan", "-f", "-", stdin=text)
    assert plan == cluster.ask("plan", "-f", "-", "--snapshot", saved, stdin=text)
    assert [each["pod"] for each in plan["evictions"]] == [f"{cluster.namespace}/p"]
    assert [(each["fit"], each["nodes"]) for each in plan["workloads"]] == [(2, {"g": 2})]
    markdown = cluster.heddle("plan", "-f", "-", "-o", "markdown", stdin=text)
    assert (markdown.returncode, "```diff" in markdown.stdout) == (1, True)
    assert len(cluster.writes()) == before
    assert not cluster.list("Partition")


def test_status_and_exit_codes(cluster):
    gpu = partition("gpu")
    cluster.create(node("g", {"pool": "gpu"}, gpus=8), gpu, queue("default", gpu=50), policy("lost", partition="none"))
    cluster.start()
    cluster.create(pod("runs", {PARTITION: "gpu"}, gpus=6), pod("waits", {PARTITION: "gpu"}, gpus=4))
    cluster.waiting("waits", "insufficient")
    status = cluster.ask("status")
    assert [(each["used"], each["capacity"]) for each in status["partitions"] if each["name"] == "gpu"] == [(6, 8)]
    assert [each["name"] for each in status["notReady"]] == ["lost"]
    assert f"{cluster.namespace}/waits" in cluster.heddle("status").stdout
    assert "node g" in cluster.heddle("why", "runs").stdout
    assert cluster.heddle("plan", "-f", "-", stdin=json.dumps(gpu)).returncode == 0
    assert cluster.heddle("plan", "-f", "-", "--prune", stdin=json.dumps(gpu)).returncode == 1
    assert cluster.heddle("plan", "-f", "-", stdin="kind: [").returncode == 2


def test_a_tenant_gets_what_the_pod_says_and_one_line_errors(cluster, plane):
    cluster.create(node("c"), pod("p", gpus=1))
    cluster.start()
    message = cluster.waiting("p", "insufficient")["message"]
    cluster.kubectl("create", "serviceaccount", "tenant")
    cluster.kubectl("create", "role", "pods", "--verb=get", "--resource=pods")
    cluster.kubectl("create", "rolebinding", "pods", "--role=pods", f"--serviceaccount={cluster.namespace}:tenant")
    tenant = plane.write_kubeconfig("tenant", cluster.kubectl("create", "token", "tenant").strip(), plane.url)
    assert message in cluster.heddle("why", "p", kubeconfig=tenant).stdout
    nowhere = plane.write_kubeconfig("nowhere", "none", "https://127.0.0.1:1")
    for kubeconfig, cause in ((tenant, "forbidden"), (nowhere, "no answer")):
        (line,) = cluster.heddle("status", kubeconfig=kubeconfig).stderr.splitlines()
        assert cause in line
