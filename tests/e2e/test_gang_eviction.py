"""A gang that is preempted goes whole, even if Heddle is interrupted after the first few evictions."""

import itertools

import pytest

from tests.builders import gang, node, pod
from tests.e2e.harness import eventually
from tests.e2e.proxy import Proxy

SIZE = 16
LET_THROUGH = 3


@pytest.fixture(scope="module", autouse=True)
def _priority_class(plane):
    plane.kubectl("create", "priorityclass", "urgent", "--value=10")
    yield
    plane.kubectl("delete", "priorityclass", "urgent")


@pytest.mark.parametrize("interruption", ["kill", "stop", "none"])
def test_a_victim_gang_is_never_left_split(cluster, plane, interruption):
    evictions, refused = itertools.count(), []

    def refuse_later_evictions(request):
        if request.path.endswith("/eviction") and next(evictions) >= LET_THROUGH:
            refused.append(request.path)
            return 503
        return None

    # On one node, any member that goes makes room enough, so the preemptor has no cause to ask again.
    cluster.create(node("n", gpus=SIZE), *gang("victim", SIZE, gpus=1))
    with Proxy(plane) as proxy:
        proxy.fault = refuse_later_evictions
        cluster.start("--no-leader-elect", "--kubeconfig", proxy.kubeconfig)
        cluster.wait_running(SIZE, "victim")
        cluster.create(pod("preemptor", gpus=1, priorityClassName="urgent"))
        eventually(lambda: refused)
        cluster.wait_running(SIZE - LET_THROUGH, "victim")

        if interruption == "none":
            proxy.fault = lambda request: None
        else:
            getattr(cluster, interruption)()
            cluster.start("--no-leader-elect")

        cluster.wait_running(1, "preemptor")
        cluster.wait_running(0, "victim")
        assert [each["metadata"]["name"] for each in cluster.list("Pod")] == ["preemptor"]
        cluster.kill()
