import json

from tests.builders import PARTITION, node, partition, plain_pod, pod
from tests.e2e.harness import eventually, throughout


def test_a_waiting_pod_says_why_and_starts_when_a_label_arrives(cluster):
    cluster.create(
        node("n", {"pool": "gpu"}), partition("gpu"), pod("p", {PARTITION: "gpu"}, nodeSelector={"disk": "ssd"})
    )
    cluster.start()
    shown = cluster.waiting("p", "nodeSelector")
    assert shown["reason"] == "Unschedulable"
    eventually(lambda: cluster.events("FailedScheduling") == {"p": shown["message"]})
    cluster.patch("Node", "n", {"metadata": {"labels": {"disk": "ssd"}}})
    cluster.wait_running(1)
    assert json.loads(cluster.get("Pod", "p")["metadata"]["annotations"]["heddle.dev/decision"])["partition"] == "gpu"
    eventually(lambda: "p" in cluster.events("Scheduled"))


def test_a_burst_fills_the_nodes_exactly_and_the_rest_start_as_room_frees(cluster):
    cluster.create(*(node(f"n{number}", gpus=8) for number in range(5)), plain_pod("theirs", gpus=8, on="n0"))
    cluster.start()
    cluster.create(*(pod(f"p{number}", gpus=1) for number in range(50)))
    cluster.wait_running(32, "p")
    throughout(lambda: len(cluster.running("p")) == 32)
    cluster.delete("Pod", "theirs")
    cluster.wait_running(40, "p")


def test_the_simulated_kubelet_rejects_what_does_not_fit(cluster):
    cluster.create(node("n", gpus=1), pod("p", gpus=2, on="n"))
    eventually(lambda: cluster.get("Pod", "p")["status"].get("reason") == "OutOfnvidia.com/gpu")
