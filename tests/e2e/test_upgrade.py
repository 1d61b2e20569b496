"""What users stored with 0.1 opens whole, and nothing is rewritten."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

from tests.builders import GPU
from tests.e2e.harness import RefusedError, eventually, throughout

RELEASED = Path(__file__).parent / "released/0.1"

# By queue: its running applications, and what it uses or borrows in each partition. The policy of `transcribe` has
# named `vision` since that pod was placed, so only the pod's decision says `speech`.
USE = {
    "research": (3, {"gpu": {"used": {"cpu": "5", GPU: "9"}}, "spare": {"borrowed": {"cpu": "8"}}}),
    "vision": (2, {"gpu": {"used": {"cpu": "3", GPU: "6"}}, "spare": {"borrowed": {"cpu": "8"}}}),
    "speech": (1, {"gpu": {"used": {"cpu": "2", GPU: "3"}}}),
    "serving": (3, {"gpu": {"used": {"cpu": "1", GPU: "1"}}, "default": {"used": {"cpu": "3"}}}),
}


def restore(cluster, body):
    """The admission policy that guards decisions can outlive an earlier test by a moment."""

    def created():
        with contextlib.suppress(RefusedError):
            return cluster.create(body)

    eventually(created)


def current(cluster, body):
    return cluster.get(body["kind"], body["metadata"]["name"], body["metadata"].get("namespace"))


def marks(body):
    metadata = body["metadata"]
    return metadata.get("annotations", {}), metadata.get("labels", {}), body["spec"].get("taints", [])


def use(body):
    status = body["status"]
    partitions = {
        name: taken
        for name, share in status["partitions"].items()
        if (taken := {key: share[key] for key in ("used", "borrowed") if key in share})
    }
    return status["runningApps"], partitions


def test_a_cluster_of_0_1_is_taken_over_as_it_is(cluster):
    stored = json.loads((RELEASED / "objects.json").read_text())
    pods = [each for each in stored if each["kind"] == "Pod"]
    nodes = [each for each in stored if each["kind"] == "Node"]
    for each in stored:
        restore(cluster, each)
    eventually(lambda: all(current(cluster, each)["status"]["phase"] == "Running" for each in pods))
    before = len(cluster.writes())

    cluster.start(webhook=True)
    for each in stored:
        if each["apiVersion"].startswith("heddle.dev/"):
            cluster.ready(each["kind"], each["metadata"]["name"])
    throughout(lambda: not [write for write in cluster.writes()[before:] if "/nodes" in write or "/pods" in write])
    for each in nodes + pods:
        assert marks(current(cluster, each)) == marks(each)
    assert {each["metadata"]["name"]: use(each) for each in cluster.list("Queue")} == USE

    assert cluster.labels("gpu-1")["driver"] == "550"
    cluster.delete("NodeAttribute", "firmware")
    eventually(lambda: "firmware" not in cluster.labels("gpu-1"))
    assert cluster.labels("gpu-1")["driver"] == "535"
    assert cluster.taints("gpu-1") == {
        "vendor=old:PreferNoSchedule",
        "accelerator=a100:NoSchedule",
        "heddle.dev/partition=gpu:NoSchedule",
    }


def test_a_snapshot_of_0_1_gives_the_same_plan():
    flags = ["-f", RELEASED / "change.yaml", "--snapshot", RELEASED / "snapshot.json", "-o", "json"]
    done = subprocess.run([sys.executable, "-m", "heddle", "plan", *flags], capture_output=True, text=True, check=False)
    assert done.returncode == 1, done.stderr
    answer, stored = json.loads(done.stdout), json.loads((RELEASED / "plan.json").read_text())
    # A later version may answer with more keys.
    assert {key: answer.get(key) for key in stored} == stored
