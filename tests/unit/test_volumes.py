from tests.builders import HOST, claim, expression, mounts, node, pod, storage_class, volume
from tests.unit.world import World

STORAGE = "storage.k8s.io/v1"
TOO_MANY = "csi.example.com"


def bound(name):
    made = claim(name, "disks", volumeName=name)
    made["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    return made, volume(name, "disks")


def attachment(name):
    spec = {"attacher": "csi.example.com", "nodeName": "n", "source": {"persistentVolumeName": name}}
    return {"apiVersion": STORAGE, "kind": "VolumeAttachment", "metadata": {"name": name}, "spec": spec}


def limited(*others):
    """The pod `p` needs the one volume that the node can attach."""
    spec = {"drivers": [{"name": "csi.example.com", "allocatable": {"count": 1}}]}
    limit = {"apiVersion": STORAGE, "kind": "CSINode", "metadata": {"name": "n"}, "spec": spec}
    world = World(node("n"), limit, *bound("old"), *bound("new"), *others, pod("p", volumes=mounts("new")))
    assert TOO_MANY in world.diagnosis("p").message
    return world


def test_a_volume_counts_against_its_node_until_its_pod_has_gone_and_it_is_detached():
    world = limited(pod("q", on="n", volumes=mounts("old")), attachment("old"))
    assert not world.remove("Pod", "q").wait(1).node_of("p")
    assert world.remove("VolumeAttachment", "old").wait(1).node_of("p") == "n"


def test_an_attachment_stops_counting_when_its_volume_is_deleted():
    assert limited(attachment("old")).remove("PersistentVolume", "old").wait(1).node_of("p") == "n"


def test_a_pods_volume_stops_counting_when_its_claim_is_deleted():
    world = limited(pod("q", on="n", volumes=mounts("old")))
    assert world.remove("PersistentVolumeClaim", "old").wait(1).node_of("p") == "n"


def test_two_claims_of_one_pod_need_two_volumes_on_one_node():
    local = [volume(f"{on}{number}", "disks", reach=expression(HOST, "In", on)) for on, number in ("a1", "b1", "b2")]
    claims = [claim(name, "disks") for name in "wxyz"]
    world = World(node("a"), node("b"), storage_class("disks", "kubernetes.io/no-provisioner"), *local, *claims)
    world.add(pod("p", volumes=mounts("w", "x")), pod("q", volumes=mounts("y", "z"))).wait(10)
    assert world.placed() == {"p": "b"}
