import sys
from collections import Counter
from pathlib import Path

from heddle.sandbox.processes import Child
from tests.builders import RACK, budget, member, node, plain_pod, policy
from tests.e2e.harness import eventually, throughout


def test_limits_hold_when_a_thousand_pods_arrive_at_once_and_across_a_restart(cluster):
    cluster.create(
        *(node(f"n{number}", {RACK: f"r{number // 10}"}) for number in range(100)),
        policy("a", maxPer={"node": 8, "rack": 60}),
    )
    cluster.create(*(member(f"p{number}", "a", labels={"job": "a"}) for number in range(1000)))
    cluster.start()
    eventually(lambda: cluster.call("GET", cluster.path("Pod") + "?limit=1&fieldSelector=spec.nodeName!=")["items"])
    cluster.kill()
    cluster.start()
    eventually(lambda: cluster.get("PlacementPolicy", "a")["status"].items() >= {"pods": 1000, "waiting": 400}.items())
    nodes = [int(where[1:]) for where in cluster.wait_running(600, timeout=90).values()]
    assert max(Counter(nodes).values()) <= 8
    assert set(Counter(number // 10 for number in nodes).values()) == {60}


def test_a_pod_with_only_a_placement_annotation_is_routed(cluster):
    cluster.create(node("n"))
    cluster.start(webhook=True)
    body = plain_pod("p", annotations={"heddle.dev/placement": "disk=ssd"})
    eventually(
        lambda: cluster.call("POST", cluster.path("Pod") + "?dryRun=All", body)["spec"]["schedulerName"] == "heddle"
    )


def test_a_misplaced_pod_is_evicted_once_its_disruption_budget_allows(cluster):
    guard = budget("guard", 0, job="a")
    guard["spec"] = {"selector": guard["spec"]["selector"], "minAvailable": 1}
    cluster.create(node("n"), node("ssd", {"disk": "ssd"}), member("p", "a", labels={"job": "a"}, on="n"), guard)
    cluster.create(policy("a", placement="disk=ssd", duringExecution="Evict"))
    cluster.start(config={"eviction": {"settleSeconds": 0}})
    cluster.wait_running(1)
    throughout(cluster.running, 3)
    cluster.delete("PodDisruptionBudget", "guard")
    assert "disk=ssd no longer holds" in eventually(lambda: cluster.events("PlacementViolated"))["p"]
    assert any(write.endswith("/pods/p/eviction") for write in cluster.writes())


def test_the_agent_reports_changes_alone_and_keeps_the_last_good_set(cluster, plane, tmp_path):
    def reported():
        return {
            key.partition("/")[2]: value
            for key, value in cluster.labels("n").items()
            if key.startswith("node.heddle.dev/")
        }

    def complaints():
        events = cluster.call("GET", "/api/v1/namespaces/default/events?fieldSelector=reason=AttributeProviderFailed")[
            "items"
        ]
        return " ".join(each["message"] for each in events)

    def write(text):
        (tmp_path / "next").write_text(text)
        (tmp_path / "next").replace(facts)

    facts = tmp_path / "facts"
    write("java=8\ndisk=ssd\n")
    cluster.create(node("n", {"theirs": "x"}))
    kubeconfig = plane.write_kubeconfig("heddle", plane.tokens["heddle"])
    command = [
        sys.executable,
        "-m",
        "heddle",
        "agent",
        "--kubeconfig",
        kubeconfig,
        "--node=n",
        "--file",
        facts,
        "--interval=0.1",
    ]
    agent = plane.children["heddle-agent"] = Child(command, plane.folder / "heddle-agent.log")
    eventually(lambda: reported() == {"java": "8", "disk": "ssd"})
    so_far = eventually(cluster.writes)
    throughout(lambda: len(cluster.writes()) <= len(so_far) + 1, 1)
    write("garbage")
    eventually(lambda: "line 1: expected name=value" in complaints())
    assert reported() == {"java": "8", "disk": "ssd"}
    write("java=11\nmodel=Tesla V100\n")
    eventually(lambda: "'Tesla V100' cannot be a label" in complaints())
    assert (reported(), cluster.labels("n")["theirs"]) == ({"java": "11"}, "x")
    if sys.platform == "linux":
        status = Path(f"/proc/{agent.process.pid}/status").read_text()
        assert int(status.partition("VmHWM:")[2].split()[0]) < 80_000
