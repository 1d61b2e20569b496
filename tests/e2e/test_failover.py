import asyncio
import copy
import signal
import subprocess
import sys
import time

import pytest

from heddle.controllers.probes import Health
from heddle.kube import lease
from heddle.kube.client import Client
from heddle.kube.credentials import Credentials
from heddle.model.errors import ApiError
from heddle.model.resources import LEASES
from tests.builders import attribute, node, partition, pod, queue, taint
from tests.e2e.harness import eventually, throughout
from tests.e2e.proxy import Proxy


def pair(cluster, *flags):
    cluster.create(node("n", gpus=1))
    leader = cluster.start()
    cluster.start(*flags, name="heddle-standby", until="standing by")
    return leader


def seconds_until_bound(cluster, since):
    cluster.create(pod("p"))
    eventually(lambda: cluster.node_of("p"))
    return time.monotonic() - since


def test_a_clean_stop_hands_the_lease_over_without_waiting_for_it_to_expire(cluster):
    pair(cluster)
    cluster.stop()
    assert seconds_until_bound(cluster, time.monotonic()) < lease.RENEW_DEADLINE


def test_a_standby_takes_over_from_a_frozen_leader_within_20_s_which_then_writes_nothing(cluster):
    leader = pair(cluster)
    leader.process.send_signal(signal.SIGSTOP)
    assert seconds_until_bound(cluster, time.monotonic()) < 20
    cluster.create(*(pod(f"gpu-{number}", gpus=1) for number in range(5)))
    cluster.wait_running(2)
    leader.process.send_signal(signal.SIGCONT)
    eventually(lambda: "standing by" in leader.log.read_text())
    assert len(cluster.running()) == 2


def test_a_standby_that_missed_the_leaders_last_binding_does_not_hand_its_gpu_out_again(cluster, plane):
    with Proxy(plane) as proxy:
        pair(cluster, "--kubeconfig", proxy.kubeconfig)
        cluster.create(pod("second", gpus=1, nodeSelector={"open": "yes"}))
        cluster.waiting("second")
        proxy.silence_watches()
        cluster.create(pod("first", gpus=1))
        cluster.wait_running(1)
        cluster.stop()
        cluster.patch("Node", "n", {"metadata": {"labels": {"open": "yes"}}})
        cluster.waiting("second", "insufficient nvidia.com/gpu")
        cluster.kill("heddle-standby")


def test_an_outage_longer_than_the_lease_is_ridden_out(cluster, plane):
    cluster.create(node("n"))
    with Proxy(plane) as proxy:
        operator = cluster.start("--kubeconfig", proxy.kubeconfig)
        proxy.fault = lambda request: 503
        proxy.drop_watches()
        eventually(lambda: operator.log.read_text().count("starting over") == 2)
        proxy.fault = lambda request: None
        cluster.create(pod("p"))
        cluster.wait_running(1)
        cluster.kill()


def test_a_long_decision_keeps_the_lease_and_an_endless_one_loses_it(cluster, plane, monkeypatch):
    for name, seconds in {"RENEW_EVERY": 0.1, "RENEW_DEADLINE": 2, "STUCK_AFTER": 3}.items():
        monkeypatch.setattr(lease, name, seconds)

    def decide_for(seconds):
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            pass

    async def lead():
        async with Client(Credentials(str(plane.kubeconfig))) as client:
            mine = lease.Lease(client)
            await asyncio.wait_for(mine.acquire(), 20)
            keeping = asyncio.create_task(mine.keep())
            await asyncio.sleep(0.2)
            decide_for(2.5)
            mine.fence()
            decide_for(3)
            with pytest.raises(ApiError, match="does not hold"):
                mine.fence()
            with pytest.raises(lease.LeaseLostError):
                await keeping
            await client.request("DELETE", LEASES.path(lease.NAME, "kube-system"), fenced=False)

    asyncio.run(lead())


def test_liveness_names_a_loop_that_has_stopped_coming_round():
    assert Health(beats={"late": 0, "timely": 100}).stuck(now=150) == ["late"]


def test_uninstall_leaves_nodes_as_it_found_them(cluster, plane):
    def uninstall(*flags):
        return subprocess.run(
            [sys.executable, "-m", "heddle", "uninstall", "--kubeconfig", plane.kubeconfig, *flags],
            capture_output=True,
            text=True,
            check=False,
        )

    def state():
        found = cluster.get("Node", "n")
        annotations = {key for key in found["metadata"].get("annotations", {}) if "heddle" in key}
        return found["metadata"]["labels"], found["spec"].get("taints"), annotations

    cluster.create(node("n", {"pool": "gpu", "disk": "hdd"}, taints=[taint("theirs")]))
    before = copy.deepcopy(state())
    cluster.create(
        partition("gpu"),
        queue("q", gpu=50),
        attribute("a", nodeNames=["n"], attributes={"disk": "ssd"}, overwrite=True),
        pod("waits"),
    )
    cluster.start(webhook=True)
    cluster.ready("Partition", "gpu")
    assert "still running" in uninstall().stderr
    cluster.stop()
    assert "node/n restored (dry run)" in uninstall("--dry-run").stdout
    throughout(lambda: state() != before, 0.1)
    assert f"pod {cluster.namespace}/waits is stranded" in uninstall().stdout
    assert state() == before
    assert not any(
        map(
            cluster.list,
            ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration", "ValidatingAdmissionPolicy"),
        )
    )
