import subprocess
import sys
import time
from pathlib import Path

import pytest

from heddle.sandbox.nodes import fleet
from tests.builders import PARTITION, ZONE, node, pod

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
