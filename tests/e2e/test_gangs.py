import itertools

from tests.builders import claim, gang, mounts, node, pod, storage_class
from tests.e2e.harness import eventually, throughout
from tests.e2e.proxy import Proxy
from tests.e2e.test_volumes import provision, selected_node


def bound(cluster):
    return sum("nodeName" in each["spec"] for each in cluster.list("Pod"))


def test_a_gang_is_completed_after_kill_9_in_the_middle_of_binding(cluster, plane):
    cluster.create(*(node(f"n{number}", gpus=8) for number in range(8)), *gang("g", 8, gpus=8))
    with Proxy(plane) as proxy:
        bindings = itertools.count()
        proxy.fault = lambda request: 429 if request.path.endswith("/binding") and next(bindings) >= 3 else None
        cluster.start("--kubeconfig", proxy.kubeconfig)
        eventually(lambda: bound(cluster) == 3)
        cluster.kill()
    cluster.create(*(pod(f"a-rival-{number}", gpus=1) for number in range(8)))
    cluster.start()
    assert all(name.startswith("g-") for name in cluster.wait_running(8))


def test_a_gang_whose_last_binding_is_always_refused_is_removed_whole(cluster, plane):
    cluster.create(node("n"), *gang("g", 3))
    with Proxy(plane) as proxy:
        proxy.fault = lambda request: 403 if request.path.endswith("/g-2/binding") else None
        cluster.start("--kubeconfig", proxy.kubeconfig, config={"gangs": {"completeSeconds": 2}})
        eventually(lambda: cluster.events("GangIncomplete").keys() == {"g-0", "g-1"})
        cluster.kill()


def test_no_member_is_bound_until_every_volume_is_ready(cluster):
    cluster.create(
        node("n"),
        storage_class("dynamic"),
        claim("data", "dynamic"),
        *gang("g", 3, 2),
        *gang("g", 3, 1, start=2, volumes=mounts("data")),
    )
    cluster.start()
    eventually(lambda: selected_node(cluster, "data"))
    throughout(lambda: not bound(cluster))
    provision(cluster, "data")
    cluster.wait_running(3)


def test_a_pod_group_whose_definition_arrives_later_is_followed(cluster):
    version = {
        "name": "v1alpha1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
    }
    definition = {
        "metadata": {"name": "podgroups.scheduling.x-k8s.io"},
        "spec": {
            "group": "scheduling.x-k8s.io",
            "scope": "Namespaced",
            "names": {"kind": "PodGroup", "plural": "podgroups"},
            "versions": [version],
        },
    }
    cluster.create(node("n"), *(pod(name, {"scheduling.x-k8s.io/pod-group": "g"}) for name in "ab"))
    cluster.start()
    cluster.waiting("a", 'PodGroup "g" of scheduling.x-k8s.io does not exist')
    cluster.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
    try:
        cluster.kubectl("wait", "--for=condition=Established", "crd/podgroups.scheduling.x-k8s.io")
        group = {
            "apiVersion": "scheduling.x-k8s.io/v1alpha1",
            "kind": "PodGroup",
            "metadata": {"name": "g"},
            "spec": {"minMember": 2},
        }
        cluster.call("POST", f"/apis/scheduling.x-k8s.io/v1alpha1/namespaces/{cluster.namespace}/podgroups", group)
        cluster.wait_running(2)
    finally:
        cluster.kubectl("delete", "crd", "podgroups.scheduling.x-k8s.io")
