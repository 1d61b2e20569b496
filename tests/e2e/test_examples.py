import subprocess
import sys
import time
from pathlib import Path

import pytest

from heddle.sandbox.nodes import fleet
from tests.builders import PARTITION, RACK, ZONE, node, pod
from tests.e2e.harness import eventually

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def apply(cluster):
    """Applies examples to the sandbox's default nodes, and waits until Heddle's resources are Ready."""
    cluster.create(*fleet(8, 8))
    cluster.start(webhook=True)

    def run(*names):
        for name in names:
            if ".heddle.dev/" in cluster.kubectl("apply", "-f", EXAMPLES / name):
                cluster.kubectl("wait", "--for=condition=Ready", "heddle", "--all")

    return run


def test_the_quickstart(cluster, apply):
    apply("quickstart", "workloads.yaml")
    for name, where in cluster.wait_running(12).items():
        assert cluster.labels(where).get(PARTITION) == ("gpu" if name.startswith("train") else None)


def test_the_walk_through_of_kubernetes_rules(cluster, apply):
    apply(*sorted((EXAMPLES / "kubernetes-rules").glob("*.yaml")))
    at = cluster.wait_running(9)
    assert at["selector"] in ("cpu-1", "cpu-5")
    exact = {
        "hard": "cpu-5",
        "soft": "cpu-1",
        "same-host": "cpu-5",
        "equal": "cpu-6",
        "reluctant": "cpu-2",
        "exists": "cpu-8",
    }
    assert at.items() >= exact.items()
    assert (cluster.labels(at["same-zone"])[ZONE], cluster.labels(at["other-zone"])[ZONE]) == ("b", "a")
    assert at["same-zone"] != "cpu-5"
    cluster.waiting("impossible", "nodeSelector")
    cluster.waiting("wrong-value", "untolerated taint team=search:NoSchedule")


def test_the_example_plugin(cluster, tmp_path, monkeypatch):
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--quiet", "--target", tmp_path, EXAMPLES / "plugin"], check=True
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    cluster.create(node("stays"), node("retires", {"example.com/retires-at": str(int(time.time()) + 3600)}))
    cluster.create(pod("short", activeDeadlineSeconds=600), pod("long", activeDeadlineSeconds=7200), pod("endless"))
    cluster.start("--config", EXAMPLES / "plugin/config.yaml")
    assert cluster.wait_running(3) == {"short": "retires", "long": "stays", "endless": "stays"}


def test_zookeeper_hbase_and_spark_by_one_spec(cluster, apply):
    apply("yarn/hbase-policy.yaml", "yarn/hbase.yaml")
    cluster.wait_running(15)
    zk, hbase, spark = (list(cluster.running(name).values()) for name in ("zk", "hbase", "spark"))
    zk_racks = {cluster.labels(where)[RACK] for where in zk}
    assert (len(zk_racks), len(set(hbase))) == (3, 5)
    assert {cluster.labels(where)[RACK] for where in hbase} <= zk_racks
    assert set(spark) <= set(hbase)


def test_spark_with_its_driver_on_cpus_and_its_executors_on_gpus(cluster, apply):
    apply("quickstart/partition.yaml", "yarn/spark-policies.yaml", "yarn/spark.yaml")
    assert sorted(cluster.wait_running(4, "executor").values()) == ["gpu-2", "gpu-2", "gpu-3", "gpu-3"]
    assert all(where.startswith("cpu-") for where in cluster.wait_running(1, "driver").values())


def test_a_pod_starts_when_the_agent_reports_its_attribute(cluster, apply):
    apply("yarn/needs-cuda.yaml")
    cluster.waiting("needs-cuda", "16 not satisfying cuda>=12.4")
    agent = [sys.executable, "-m", "heddle", "agent", "--kubeconfig", cluster.plane.kubeconfig, "--node", "gpu-3"]
    subprocess.run([*agent, "--script", EXAMPLES / "yarn/attributes.sh", "--once"], check=True)
    assert cluster.wait_running(1) == {"needs-cuda": "gpu-3"}


def test_a_case_that_only_the_processor_solves(cluster, apply):
    apply("yarn/processor-policy.yaml", "yarn/processor.yaml")
    assert cluster.wait_running(2) == {"flexible": "gpu-1", "picky": "cpu-1"}
    cluster.kubectl("delete", "pods", "--all", "--force")
    cluster.patch("PlacementPolicy", "pair", {"spec": {"handler": "Scheduler"}})
    cluster.ready("PlacementPolicy", "pair")
    apply("yarn/processor.yaml")
    cluster.waiting("picky", "maxPer node: 1")


def test_an_indexed_job_runs_as_a_gang_in_one_rack(cluster, apply):
    cluster.create(*(pod(f"blocker-{number}", gpus=8, on=f"gpu-{number}") for number in (1, 2, 5, 6)))
    apply("gang/policy.yaml", "gang/job.yaml")
    for each in eventually(lambda: len(found := cluster.list("Pod")) == 10 and found)[4:]:
        assert (
            cluster.waiting(each["metadata"]["name"], "needs 24 GPUs in one rack; the best has 16")["reason"]
            == "Unschedulable"
        )
    cluster.delete("Pod", "blocker-5")
    assert set(cluster.wait_running(6, "pretrain").values()) == {"gpu-5", "gpu-7", "gpu-8"}
