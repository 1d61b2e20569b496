"""The controller manager binds the volumes; the test plays the provisioner."""

from tests.builders import HOST, ZONE, claim, expression, mounts, node, pod, storage_class, volume
from tests.e2e.harness import eventually

SELECTED = "volume.kubernetes.io/selected-node"


def selected_node(cluster, name):
    return cluster.get("PersistentVolumeClaim", name)["metadata"].get("annotations", {}).get(SELECTED)


def provision(cluster, name, **spec):
    uid = cluster.get("PersistentVolumeClaim", name)["metadata"]["uid"]
    cluster.create(
        volume(f"pv-{uid}", "dynamic", claimRef={"namespace": cluster.namespace, "name": name, "uid": uid}, **spec)
    )


def test_each_local_volume_goes_to_one_pod_of_a_burst(cluster):
    cluster.create(storage_class("local", "kubernetes.io/no-provisioner"), *map(node, "abc"))
    cluster.create(*(volume(f"disk-{name}", "local", reach=expression(HOST, "In", name)) for name in "ab"))
    for number in range(3):
        cluster.create(claim(f"data-{number}", "local"), pod(f"p{number}", volumes=mounts(f"data-{number}")))
    cluster.start()
    at = cluster.wait_running(2)
    for name, where in at.items():
        assert cluster.get("PersistentVolumeClaim", f"data-{name[1]}")["spec"]["volumeName"] == f"disk-{where}"
    cluster.waiting(*{"p0", "p1", "p2"} - at.keys(), "no volume")
    cluster.create(volume("disk-c", "local", reach=expression(HOST, "In", "c")))
    assert sorted(cluster.wait_running(3).values()) == ["a", "b", "c"]


def test_slow_provisioning_holds_up_nobody_and_a_failed_one_starts_afresh(cluster):
    topology = [{"matchLabelExpressions": [{"key": ZONE, "values": ["z2"]}]}]
    cluster.create(
        storage_class("dynamic", allowedTopologies=topology), node("a", {ZONE: "z1"}), node("b", {ZONE: "z2"})
    )
    cluster.create(
        *(
            each
            for number in range(60)
            for each in (claim(f"c{number}", "dynamic"), pod(f"slow-{number}", volumes=mounts(f"c{number}")))
        )
    )
    cluster.start()
    eventually(lambda: selected_node(cluster, "c0") == selected_node(cluster, "c1") == "b")
    cluster.create(pod("quick"))
    assert cluster.wait_running(1).keys() == {"quick"}
    cluster.patch("PersistentVolumeClaim", "c0", {"metadata": {"annotations": {SELECTED: None}}})
    cluster.waiting("slow-0", "provisioning")
    eventually(lambda: selected_node(cluster, "c0"))
    provision(cluster, "c0", reach=expression(ZONE, "In", "z2"))
    assert cluster.wait_running(1, "slow") == {"slow-0": "b"}


def test_pods_that_share_a_new_claim_wait_for_it_together_on_their_own_nodes(cluster):
    cluster.create(storage_class("dynamic"), claim("shared", "dynamic", modes=["ReadWriteMany"]))
    cluster.create(
        *(each for name in "ab" for each in (node(name, gpus=1), pod(name, gpus=1, volumes=mounts("shared"))))
    )
    cluster.start()
    eventually(lambda: selected_node(cluster, "shared"))
    provision(cluster, "shared", modes=["ReadWriteMany"])
    cluster.wait_running(2)


def test_a_pod_waits_for_its_claim_without_asking_for_nodes(cluster):
    cluster.create(node("a"), pod("p", volumes=mounts("late")))
    cluster.start()
    assert cluster.waiting("p", '"late" does not exist')["reason"] == "VolumeNotReady"
    cluster.create(volume("ready", "manual"), claim("late", "manual"))
    cluster.wait_running(1)
