import time
from datetime import datetime

import pytest

from tests.builders import PARTITION, attribute, expression, node, partition, pod, taint, tolerate
from tests.e2e.harness import condition, eventually, throughout


@pytest.fixture(params=["off", "on"])
def taint_controller(request, plane):
    if request.param == "on":
        plane.start_controller_manager(taint_eviction=True)
    yield request.param
    if request.param == "on":
        plane.start_controller_manager(taint_eviction=False)


def test_a_15_s_toleration_ends_on_time_although_the_operator_is_killed_meanwhile(taint_controller, cluster):
    slow = {"on": "n", "terminationGracePeriodSeconds": 30}
    cluster.create(
        node("n"),
        pod("timed", tolerations=[tolerate("x", 15)], **slow),
        pod("ever", tolerations=[tolerate("x")], **slow),
    )
    cluster.start()
    cluster.wait_running(2)
    cluster.create(attribute("x", nodeNames=["n"], taints=[taint("x", "NoExecute")]))
    (written,) = eventually(lambda: cluster.get("Node", "n")["spec"].get("taints"))
    added = datetime.fromisoformat(written["timeAdded"]).timestamp()
    time.sleep(8)
    cluster.kill()
    cluster.start()
    eventually(lambda: "timed" not in cluster.running())
    # Kubernetes' controller starts its own clock on seeing the taint, which is up to a second before timeAdded.
    assert (15 if taint_controller == "off" else 14) <= time.time() - added <= 17
    assert condition(cluster.get("Pod", "timed"), "DisruptionTarget")["status"] == "True"
    assert "ever" in cluster.running()
    if taint_controller == "off":
        assert "tolerates for only 15 s" in eventually(lambda: cluster.events("TaintEviction"))["timed"]


def test_a_selector_typo_evicts_nothing(cluster):
    for number in range(12):
        cluster.create(node(f"n{number}", {"state": "good"}), pod(f"p{number}", on=f"n{number}"))
    cluster.wait_running(12)
    typo = {"matchExpressions": [expression("state", "NotIn", "godo")]}
    cluster.create(attribute("x", nodeSelector=typo, taints=[taint("x", "NoExecute")]))
    cluster.start()
    assert "from 12 nodes" in cluster.ready("NodeAttribute", "x", "BlastRadiusExceeded")["message"]
    throughout(
        lambda: len(cluster.running()) == 12 and not any(each["spec"].get("taints") for each in cluster.list("Node")), 3
    )


def test_a_pod_survives_its_own_partitions_no_execute_taint_without_the_webhook(cluster):
    cluster.create(
        node("n", {"pool": "lab"}), partition("lab", taints=[taint("lab", "NoExecute")]), pod("p", {PARTITION: "lab"})
    )
    cluster.start()
    cluster.wait_running(1)
    throughout(lambda: cluster.running() == {"p": "n"})
