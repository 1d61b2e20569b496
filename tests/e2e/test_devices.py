"""GPUs through Dynamic Resource Allocation, with the real claim controller."""

import json
import random
import time
from collections import Counter
from pathlib import Path

from heddle.sandbox.nodes import DRIVER, fleet, with_dra
from tests.builders import (
    PARTITION,
    QUEUE,
    claim_template,
    claiming,
    devices,
    from_template,
    gang,
    partition,
    pod,
    queue,
    resource_claim,
)
from tests.e2e.harness import eventually, throughout
from tests.e2e.proxy import Proxy

EXAMPLE = Path(__file__).parents[2] / "examples/devices"
GPUS = f"deviceclass.resource.kubernetes.io/{DRIVER}"


def allocated(cluster):
    """Each claim's devices. Fails if any is given twice."""
    claims = (each for each in cluster.list("ResourceClaim") if "allocation" in each["status"])
    found = {
        each["metadata"]["name"]: [
            (one["pool"], one["device"]) for one in each["status"]["allocation"]["devices"]["results"]
        ]
        for each in claims
    }
    assert max(Counter(device for each in found.values() for device in each).values(), default=1) == 1
    return found


def test_the_example_runs_a_gang_on_linked_pairs_within_its_share(cluster):
    cluster.create(*with_dra(fleet(0, 4)))
    cluster.start(webhook=True)
    cluster.kubectl("apply", "-f", EXAMPLE / "cluster.yaml")
    cluster.kubectl("wait", "--for=condition=Ready", "heddle", "--all")
    assert cluster.ask("plan", "-f", EXAMPLE / "job.yaml")["workloads"][0]["fit"] == 4
    cluster.kubectl("apply", "-f", EXAMPLE / "job.yaml")
    assert set(cluster.wait_running(4).values()) <= {"gpu-1", "gpu-3"}
    pairs = allocated(cluster).values()
    assert [(len(pair), len({(pool, int(name[-1]) // 4) for pool, name in pair})) for pair in pairs] == [(2, 1)] * 4
    assert [
        (each["used"], each["capacity"]) for each in cluster.ask("status")["partitions"] if each["name"] == "gpu"
    ] == [(8, 32)]
    cluster.create(
        pod(
            "more",
            {"heddle.dev/gang": "more", "heddle.dev/gang-size": "1"},
            resourceClaims=from_template("linked-pair"),
        )
    )
    cluster.waiting("more", f"8 {GPUS}")
    assert GPUS in cluster.ask("why", "more")["summary"]


def test_no_device_is_given_twice_in_a_burst_with_faults_and_a_kill(cluster, plane):
    rng = random.Random(1)
    cluster.create(*with_dra(fleet(0, 8)), claim_template("one", devices()))
    cluster.create(*(pod(f"p{number}", resourceClaims=from_template("one")) for number in range(80)))
    with Proxy(plane) as proxy:
        proxy.fault = lambda request: (
            rng.choice(["lose-reply", 500, None, None]) if "resourceclaims/" in request.path else None
        )
        cluster.start("--kubeconfig", proxy.kubeconfig)
        eventually(lambda: len(allocated(cluster)) > 10)
        cluster.kill()
    cluster.start()
    eventually(lambda: allocated(cluster) and len(cluster.running()) == 64, 60)
    claims, running = allocated(cluster), cluster.running()
    assert {name.partition("-")[0]: found[0][0] for name, found in claims.items()} == running
    cluster.delete("Pod", *list(running)[:5])
    eventually(lambda: allocated(cluster) and len(cluster.running()) == 64)


def test_a_gang_that_cannot_be_written_whole_gives_its_devices_back(cluster, plane):
    cluster.create(*with_dra(fleet(0, 1)), claim_template("four", devices(4)))
    with Proxy(plane) as proxy:
        proxy.fault = lambda request: (time.sleep(0.1) or 403) if "resourceclaims/g-1" in request.path else None
        cluster.start("--kubeconfig", proxy.kubeconfig)
        cluster.create(*gang("g", 2, resourceClaims=from_template("four")))
        cluster.waiting("g-0", "injected fault")
        eventually(lambda: not allocated(cluster))
        assert not cluster.running()
        proxy.fault = lambda request: None
        cluster.wait_running(2)
        assert len(allocated(cluster)) == 2


def test_a_shared_claim_keeps_its_pods_together_and_carries_its_configuration(cluster):
    config = [{"opaque": {"driver": DRIVER, "parameters": {"sharing": "TimeSlicing"}}}]
    cluster.create(*with_dra(fleet(0, 3)))
    cluster.kubectl("create", "-f", "-", stdin=json.dumps(resource_claim("shared", devices("All"), config=config)))
    cluster.create(*(pod(f"p{number}", resourceClaims=claiming("shared")) for number in range(3)))
    cluster.create(
        resource_claim("odd", devices(1, f'device.attributes["{DRIVER}"].nothing == 1')),
        pod("odd", resourceClaims=claiming("odd")),
    )
    cluster.start()
    assert len(set(cluster.wait_running(3).values())) == 1
    claim = cluster.get("ResourceClaim", "shared")
    assert claim["metadata"]["finalizers"] == ["resource.kubernetes.io/delete-protection"]
    assert claim["status"]["allocation"]["devices"]["config"] == [config[0] | {"source": "FromClaim"}]
    assert (len(claim["status"]["reservedFor"]), len(allocated(cluster)["shared"])) == (3, 8)
    assert cluster.waiting("odd", "nothing")["reason"] == "ResourceClaimNotReady"


def test_a_queue_reclaims_just_the_devices_that_it_needs(cluster):
    cluster.create(*with_dra(fleet(0, 1)), claim_template("two", devices(2)))
    cluster.create(partition("gpu", nodeNames=["gpu-1"], reclaim=True), queue("a", gpu=50), queue("b", gpu=50))
    cluster.start()
    cluster.create(
        *(pod(f"a{n}", {PARTITION: "gpu", QUEUE: "a"}, resourceClaims=from_template("two")) for n in range(4))
    )
    cluster.wait_running(4)
    cluster.create(pod("b", {PARTITION: "gpu", QUEUE: "b"}, resourceClaims=from_template("two")))
    cluster.wait_running(1, "b")
    throughout(lambda: len(cluster.running("a")) == 3 and len(allocated(cluster)) == 4)
