"""Each cache follows all that it reads. Every unit test verifies each hit; these bring the rare ones about."""

import pytest

from heddle.model.caches import Cache, StaleCacheError, verifying_hits
from heddle.sandbox.nodes import gpu_class, gpu_slice
from tests.builders import claiming, devices, expression, mounts, node, pod, require_nodes, resource_claim
from tests.unit.test_volumes import limited
from tests.unit.world import World


def test_a_stale_hit_is_noticed_in_the_test_mode_alone():
    cache = Cache(8)
    cache.fetch("key", lambda: [1])
    with verifying_hits(enabled=False):
        assert cache.fetch("key", lambda: [2]) == [1]
    with pytest.raises(StaleCacheError):
        cache.fetch("key", lambda: [2])


def test_a_device_that_a_claim_gives_back_is_offered_although_no_pod_has_left_its_node():
    taken = {"devices": {"results": [{"request": "gpu", "driver": "gpu.nvidia.com", "pool": "n", "device": "gpu-0"}]}}
    idle = resource_claim("idle", devices()) | {"status": {"allocation": taken}}
    world = World(node("n"), gpu_class(), gpu_slice("n", 1), idle, resource_claim("c", devices()))
    assert not world.add(pod("p", resourceClaims=claiming("c"))).node_of("p")
    assert world.remove("ResourceClaim", "idle").wait(1).node_of("p") == "n"


def test_a_raised_volume_limit_counts_at_once():
    world = limited(pod("q", on="n", volumes=mounts("old")))
    raised = {"spec": {"drivers": [{"name": "csi.example.com", "allocatable": {"count": 2}}]}}
    assert world.edit("CSINode", "n", raised).wait(1).node_of("p") == "n"


def test_packing_follows_a_change_of_the_labels_that_tie_other_pods_to_nodes():
    def where_an_untied_pod_goes():
        where = world.add(pod("untied", gpus=1)).node_of("untied")
        world.remove("Pod", "untied")
        return where

    tied = [pod(f"tied-{each}", gpus=8, affinity=require_nodes(expression("rare", "Exists"))) for each in range(50)]
    world = World(node("a", {"rare": "yes"}, gpus=8), node("b", gpus=8), *tied)
    world.remove("Pod", *(each["metadata"]["name"] for each in tied))
    assert where_an_untied_pod_goes() == "b"
    world.add(node("a", gpus=8), node("b", {"rare": "yes"}, gpus=8))
    assert where_an_untied_pod_goes() == "a"
