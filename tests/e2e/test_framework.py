from pathlib import Path

import pytest

from tests.builders import daemon_set, node, partition, plain_pod, pod, policy, tolerate
from tests.e2e.harness import eventually, throughout


@pytest.fixture
def start(cluster, tmp_path, monkeypatch):
    (tmp_path / "outside-1.dist-info").mkdir()
    (tmp_path / "outside-1.dist-info/METADATA").write_text("Name: outside\nVersion: 1\n")
    (tmp_path / "outside-1.dist-info/entry_points.txt").write_text(
        "[heddle.plugins]\nObedient = outside_plugin:Obedient\n"
    )
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{Path(__file__).parent}")
    plugins = {"multiPoint": {"enabled": [{"name": "Obedient", "weight": 50}], "disabled": [{"name": "PrioritySort"}]}}
    cluster.create(node("a", gpus=1), node("b"))
    return lambda: cluster.start(config={"profiles": [{"plugins": plugins}]})


def told(name, gpus=None, **annotations):
    return pod(name, gpus=gpus, annotations=annotations)


def test_an_outside_plugin_sorts_scores_binds_and_follows_up(cluster, start):
    cluster.create(
        told("first", gpus=1, order="2"), told("second", gpus=1, order="1"), told("own", prefer="b", bind="yes")
    )
    start()
    assert cluster.wait_running(2) == {"second": "a", "own": "b"}
    assert cluster.get("Pod", "own")["metadata"]["annotations"].keys() >= {"bound-by", "heddle.dev/decision"}
    eventually(lambda: cluster.get("Pod", "own")["metadata"]["labels"].get("landed-on") == "b")
    eventually(lambda: cluster.get("Pod", "first")["metadata"].get("labels") == {"helped": "yes"})


def test_a_refusal_at_any_point_holds_the_pod_until_it_changes(cluster, start):
    points = ["pre_enqueue", "pre_filter", "filter", "reserve", "permit"]
    cluster.create(*(told(point.replace("_", "-"), refuse=point) for point in points))
    start()
    for point in points:
        assert cluster.waiting(point.replace("_", "-"), f"Refused at {point}")["reason"] == "Refused"
    cluster.patch("Pod", "filter", {"metadata": {"annotations": {"refuse": None}}})
    cluster.wait_running(1)
    assert cluster.get("Pod", "filter")["metadata"]["labels"]["released"] == "permit.reserve"


def test_a_plugin_that_raises_fails_that_pod_alone(cluster, start):
    points = [
        "queue_sort",
        "pre_enqueue",
        "pre_filter",
        "filter",
        "pre_score",
        "score",
        "reserve",
        "permit",
        "pre_bind",
        "bind",
    ]
    cluster.create(
        *(told(point.replace("_", "-"), **{"raise": point}) for point in [*points, "post_bind"]), told("fine")
    )
    cluster.create(told("post-filter", gpus=9, **{"raise": "post_filter"}))
    start()
    for point in [*points, "post_filter"]:
        shown = cluster.waiting(point.replace("_", "-"), f"Plugin Obedient failed at {point}: RuntimeError: as asked")
        assert shown["reason"] == "SchedulerError"
    assert cluster.wait_running(2).keys() == {"fine", "post-bind"}


def test_permit_waits_allows_rejects_and_times_out(cluster, start):
    cluster.create(told("allowed", gpus=1, wait="60"), told("rejected", wait="60"), told("forgotten", wait="0.3"))
    start()
    cluster.waiting("forgotten", "for plugin Obedient to permit it")
    cluster.create(told("rival", gpus=1))
    cluster.waiting("rival", "insufficient nvidia.com/gpu")
    assert not cluster.running()
    cluster.create(told("key", allow="allowed", reject="rejected"))
    cluster.waiting("rejected", "Sent away.")
    assert cluster.wait_running(2).keys() == {"key", "allowed"}


def test_a_policy_or_a_scheduler_name_chooses_the_profile(cluster):
    def pinned(name, host):
        affinity = {
            "requiredDuringSchedulingIgnoredDuringExecution": {
                "nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [host]}]}]
            }
        }
        unscored = {"score": {"disabled": [{"name": "*"}]}}
        return {
            "schedulerName": name,
            "plugins": unscored,
            "pluginConfig": [{"name": "NodeAffinity", "args": {"addedAffinity": affinity}}],
        }

    cluster.create(node("a"), node("b"), policy("b", profile="to-b"), policy("lost", profile="absent"))
    cluster.start(webhook=True, config={"profiles": [pinned("heddle", "a"), pinned("to-b", "b")]})
    cluster.ready("PlacementPolicy", "lost", "ProfileNotFound")
    cluster.create(
        pod("default"),
        pod("named", schedulerName="to-b"),
        plain_pod("routed", {"job": "b"}),
        plain_pod("lost", {"job": "lost"}),
    )
    assert cluster.wait_running(3) == {"default": "a", "named": "b", "routed": "b"}
    assert cluster.waiting("lost")["reason"] == "ProfileNotFound"


def test_heddle_can_be_the_only_scheduler(cluster, plane):
    plane.stop("kube-scheduler")
    try:
        cluster.create(node("cpu"), node("gpu", {"pool": "gpu"}), partition("gpu"), plain_pod("plain"))
        cluster.start(config={"profiles": [{"schedulerName": "default-scheduler"}]})
        cluster.ready("Partition", "gpu")
        cluster.create(daemon_set("agent", tolerations=[tolerate("heddle.dev/partition")]))
        assert sorted(cluster.wait_running(2, "agent").values()) == ["cpu", "gpu"]
        throughout(lambda: cluster.node_of("plain") == "cpu", 0.2)
    finally:
        plane.start_scheduler()
