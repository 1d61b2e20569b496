import json

import pytest

from tests.builders import devices, node, pod, resource_claim
from tests.e2e.harness import eventually, throughout
from tests.e2e.proxy import Proxy


@pytest.fixture
def proxy(plane, cluster):
    with Proxy(plane) as running:
        yield running
        cluster.kill()


def watches_pods(request):
    return request.path == "/api/v1/pods" and "watch" in request.query


@pytest.fixture
def full(cluster, proxy):
    """A pod that waits for another to go."""
    cluster.create(node("n", gpus=1), pod("old", gpus=1, on="n"), pod("new", gpus=1))
    cluster.start("--kubeconfig", proxy.kubeconfig)
    cluster.waiting("new")


def test_a_deletion_missed_before_a_410_is_found_by_the_relist(cluster, proxy, full):
    proxy.fault = lambda request: 503 if watches_pods(request) else None
    proxy.drop_watches()
    cluster.delete("Pod", "old")
    throughout(lambda: not cluster.node_of("new"), 0.5)
    proxy.fault = lambda request: 410 if watches_pods(request) else None
    eventually(lambda: cluster.node_of("new"))


def test_a_silent_watch_is_replaced(cluster, proxy, full):
    proxy.silence_watches()
    cluster.delete("Pod", "old")
    throughout(lambda: not cluster.node_of("new"))
    eventually(lambda: cluster.node_of("new"), timeout=60)


@pytest.mark.parametrize("fault", [429, 500, "lose-request", "lose-reply"])
def test_a_spoilt_bind_neither_loses_the_pod_nor_overfills_the_node(cluster, proxy, fault):
    spoilt = [fault] * 3
    proxy.fault = lambda request: spoilt.pop() if spoilt and request.path.endswith("/binding") else None
    cluster.create(node("n", gpus=3), *(pod(f"p{number}", gpus=1) for number in range(6)))
    cluster.start("--kubeconfig", proxy.kubeconfig)
    cluster.wait_running(3)
    throughout(lambda: len(cluster.running()) == 3, 0.5)
    assert not spoilt


def test_every_page_is_read_before_anything_is_decided(cluster):
    cluster.create(*(pod(f"a{number}", schedulerName="nobody") for number in range(1050)))
    cluster.create(node("n", gpus=1), pod("b-waits", gpus=1), pod("z-runs", gpus=1, on="n"))
    cluster.start()
    cluster.waiting("b-waits", "insufficient nvidia.com/gpu")


def test_the_most_deeply_nested_claim_that_the_api_server_takes_stops_nothing(cluster):
    def create_nested_claim(name):
        opaque = {"driver": "gpu.example.com", "parameters": {"a": "NESTED"}}
        text = json.dumps(resource_claim(name, devices(), config=[{"opaque": opaque}]))
        text = text.replace('"NESTED"', "[" * 4900 + "]" * 4900)
        cluster.kubectl("create", "--raw", cluster.path("ResourceClaim"), "-f", "-", stdin=text)

    create_nested_claim("listed")
    cluster.create(node("n", gpus=2), pod("first", gpus=1))
    cluster.start()
    create_nested_claim("watched")
    cluster.create(pod("second", gpus=1))
    cluster.wait_running(2)
    assert cluster.ask("status")["waitingPods"] == 0
    cluster.kubectl("delete", "resourceclaims", "--all", "--wait=false")
