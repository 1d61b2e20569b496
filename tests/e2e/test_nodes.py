import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.builders import PARTITION, attribute, daemon_set, node, partition, plain_pod, pod, policy, taint, tolerate
from tests.e2e.harness import RefusedError, condition, eventually, throughout

GPU_TAINT = "heddle.dev/partition=gpu:NoSchedule"


def test_resources_applied_in_any_order_converge(cluster):
    cluster.start()
    cluster.create(node("other"))
    for number, order in enumerate(itertools.permutations(range(4))):
        name = f"case-{number}"
        parts = [
            node(name),
            attribute(name, nodeNames=[name], attributes={"pool": name}),
            partition(name),
            policy(name, partition=name),
        ]
        for index in order:
            cluster.create(parts[index])
            if index == 3:
                cluster.ready(
                    "PlacementPolicy", name, "Applied" if order.index(2) < order.index(3) else "PartitionNotFound"
                )
                cluster.create(pod(name, {"job": name}))
    assert all(name == where for name, where in cluster.wait_running(24).items())
    cluster.kubectl("wait", "--for=condition=Ready", "heddle", "--all")


@pytest.mark.parametrize("operator", ["up", "down"])
def test_deleting_a_resource_removes_only_what_heddle_wrote(cluster, operator):
    cluster.create(node("n", {"pool": "gpu", "team": "ml"}, taints=[taint("theirs")]))
    cluster.create(partition("gpu", labels={"team": "ml", "tier": "gold"}, taints=[taint("theirs"), taint("ours")]))
    cluster.create(attribute("disk", nodeNames=["n"], attributes={"disk": "ssd"}))
    cluster.start()
    cluster.ready("Partition", "gpu")
    assert cluster.taints("n") == {GPU_TAINT, "theirs=:NoSchedule", "ours=:NoSchedule"}
    if operator == "down":
        cluster.kill()
    cluster.delete("Partition", "gpu")
    if operator == "down":
        cluster.start()
    eventually(lambda: cluster.taints("n") == {"theirs=:NoSchedule"})
    assert cluster.labels("n").keys() == {"kubernetes.io/hostname", "pool", "team", "disk"}


def test_another_writers_taints_survive_concurrent_edits(cluster):
    cluster.create(node("n"), attribute("a", nodeNames=["n"], taints=[taint("ours-0")]))
    cluster.start()

    def add_theirs(number):
        while True:
            stored = cluster.get("Node", "n")
            taints = [*stored["spec"].get("taints", []), taint(f"theirs-{number}")]
            try:
                return cluster.patch(
                    "Node",
                    "n",
                    {
                        "metadata": {"resourceVersion": stored["metadata"]["resourceVersion"]},
                        "spec": {"taints": taints},
                    },
                )
            except RefusedError:
                continue

    def keep_adding():
        for number in range(150):
            add_theirs(number)
            time.sleep(0.005)

    with ThreadPoolExecutor() as pool:
        adding = pool.submit(keep_adding)
        for number in range(1, 31):
            cluster.patch("NodeAttribute", "a", {"spec": {"taints": [taint(f"ours-{number}")]}})
            time.sleep(0.06)
        adding.result()
    cluster.ready("NodeAttribute", "a")
    assert cluster.taints("n") == {f"theirs-{number}=:NoSchedule" for number in range(150)} | {"ours-30=:NoSchedule"}


def test_a_new_node_joins_and_drift_is_repaired(cluster):
    cluster.create(partition("gpu"))
    cluster.start()
    cluster.create(node("n", {"pool": "gpu"}))
    eventually(lambda: cluster.taints("n") == {GPU_TAINT})
    cluster.patch("Node", "n", {"metadata": {"labels": {PARTITION: "mine"}}, "spec": {"taints": None}})
    eventually(lambda: (cluster.labels("n")[PARTITION], cluster.taints("n")) == ("gpu", {GPU_TAINT}))


def test_a_restart_with_nothing_changed_writes_nothing(cluster):
    cluster.create(node("cpu"), node("gpu", {"pool": "gpu"}, gpus=8), partition("gpu"), policy("a", partition="gpu"))
    cluster.create(attribute("x", nodeNames=["cpu"], attributes={"a": "b"}, taints=[taint("x", "NoExecute")]))
    cluster.create(policy("b", namespaceSelector={"matchLabels": {"team": "ml"}}, requestsAnyOf=["nvidia.com/gpu"]))
    cluster.start(webhook=True)
    cluster.ready("PlacementPolicy", "a")
    cluster.create(plain_pod("fits", {"job": "a"}, gpus=8), plain_pod("waits", {"job": "a"}, gpus=8))
    eventually(lambda: cluster.events("FailedScheduling") and cluster.events("Scheduled"))
    eventually(lambda: cluster.get("PlacementPolicy", "a")["status"].items() >= {"pods": 2, "waiting": 1}.items())
    eventually(lambda: cluster.get("Partition", "gpu")["status"].get("gpus") == "8/8")
    cluster.stop()
    before = cluster.writes()
    cluster.start(webhook=True)
    throughout(lambda: cluster.writes()[len(before) :] == [], seconds=4)


def test_a_running_pod_stays_when_its_node_loses_a_label(cluster):
    cluster.create(
        node("n", {"pool": "gpu"}), partition("gpu"), attribute("disk", nodeNames=["n"], attributes={"disk": "ssd"})
    )
    cluster.create(pod("p", {PARTITION: "gpu"}, nodeSelector={"disk": "ssd"}))
    cluster.start()
    cluster.wait_running(1)
    cluster.delete("NodeAttribute", "disk")
    cluster.patch("Node", "n", {"metadata": {"labels": {"pool": None}}})
    eventually(lambda: not cluster.labels("n").keys() & {"disk", PARTITION})
    throughout(lambda: cluster.running() == {"p": "n"})


def test_a_daemon_set_holds_a_taint_back_until_it_tolerates_it(cluster):
    cluster.create(node("n", {"pool": "gpu"}), daemon_set("agent"))
    cluster.wait_running(1)
    cluster.create(partition("gpu"))
    cluster.start()
    assert f"{cluster.namespace}/agent" in cluster.ready("Partition", "gpu", "WouldShutOutDaemonSet")["message"]
    eventually(lambda: cluster.labels("n").get(PARTITION) == "gpu")
    assert not cluster.taints("n")
    cluster.patch("DaemonSet", "agent", {"spec": {"template": {"spec": {"tolerations": [tolerate(PARTITION)]}}}})
    eventually(lambda: condition(cluster.get("Partition", "gpu"), "Ready")["status"] == "True")
    assert cluster.taints("n") == {GPU_TAINT}
