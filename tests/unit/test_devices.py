import pytest

from heddle.sandbox.nodes import DRIVER, gpu_class, gpu_slice
from tests.builders import (
    at_least,
    claiming,
    devices,
    first_available,
    gang,
    node,
    partition,
    pod,
    policy,
    resource_claim,
)
from tests.unit.world import World

OF_IT = f'device.attributes["{DRIVER}"]'


def held_by(uid):
    result = {"request": "gpu", "driver": DRIVER, "pool": "n", "device": "gpu-0"}
    consumer = {"resource": "pods", "name": "old", "uid": uid}
    status = {"allocation": {"devices": {"results": [result]}}, "reservedFor": [consumer]}
    return resource_claim("c", devices()) | {"status": status}


def occupied(offered):
    """The pod `old` runs on gpu-0."""
    world = World(node("n"), gpu_class(), offered, pod("old", on="n", resourceClaims=claiming("c")))
    return world.add(held_by(world.uid("old")))


def world_with(*requests, offered=None, **wanted):
    claim = resource_claim("c", *requests, **wanted)
    return World(node("n"), gpu_class(), offered or gpu_slice("n", 6), claim, pod("p", resourceClaims=claiming("c")))


@pytest.mark.parametrize(
    ("requests", "alike", "fits"),
    [
        ([devices(6)], None, True),
        ([devices(7)], None, False),
        ([devices("All")], None, True),
        ([devices(4)], "interconnect", True),
        ([devices(5)], "interconnect", False),
        ([devices(1)], "absent", False),
        ([devices(1, at_least("81Gi"))], None, False),
        ([first_available(devices(7), devices(2))], None, True),
        ([devices(2, name="any"), devices(4, f"{OF_IT}.interconnect == 0", name="first")], None, True),
        ([devices(3, name="any"), devices(4, f"{OF_IT}.interconnect == 0", name="first")], None, False),
    ],
)
def test_what_six_devices_can_meet(requests, alike, fits):
    assert bool(world_with(*requests, alike=alike).node_of("p")) == fits


@pytest.mark.parametrize("selector", [f"{OF_IT}.absent == 1", "cel.bind(a, 1, a == 1)", "1 +", '"text"', "unknown(1)"])
def test_a_selector_that_cannot_be_evaluated_is_not_guessed_at(selector):
    assert selector in world_with(devices(1, selector)).diagnosis("p").message


def test_all_waits_for_the_rest_of_a_pool():
    first = gpu_slice("n", 2)
    first["spec"]["pool"]["resourceSliceCount"] = 2
    world = world_with(devices("All"), offered=first)
    assert not world.node_of("p")
    second = first | {"metadata": {"name": "more"}, "spec": first["spec"] | {"devices": [{"name": "last"}]}}
    assert world.add(second).node_of("p")


def test_a_pod_starts_when_its_claim_arrives():
    world = World(node("n"), gpu_class(), gpu_slice("n", 1), pod("p", resourceClaims=claiming("c")))
    assert world.diagnosis("p").condition == "ResourceClaimNotReady"
    assert world.add(resource_claim("c", devices())).node_of("p")


def test_a_selector_that_would_stall_the_operator_is_refused():
    loops = "".join(f"[1, 2, 3, 4, 5, 6, 7, 8, 9].all(v{number}, " for number in range(6))
    assert "too costly" in world_with(devices(1, loops + "true" + ")" * 6)).diagnosis("p").message


def test_a_policy_selects_by_class_a_pod_that_only_shares_a_claim():
    world = World(node("n", {"pool": "gpu"}), partition("gpu"), policy("gpus", requestsAnyOf=[DRIVER], partition="gpu"))
    world.add(gpu_class(), gpu_slice("n", 1), held_by("another"))
    assert world.add(pod("p", resourceClaims=claiming("c"))).node_of("p") == "n"


def test_a_preemptor_waits_quietly_until_its_victims_claim_is_released():
    world = occupied(gpu_slice("n", 1))
    world.add(resource_claim("new", devices()), pod("p", priority=9, resourceClaims=claiming("new")))
    assert world.evicted == ["old"]
    assert world.finish_evictions().add(pod("web")).node_of("web")
    assert not world.node_of("p")
    assert world.remove("ResourceClaim", "c").node_of("p")


def test_nobody_is_evicted_for_a_gang_that_the_freed_devices_would_not_suit():
    offered = gpu_slice("n", 2)
    offered["spec"]["devices"][1]["capacity"]["memory"]["value"] = "40Gi"
    world, pods = occupied(offered), gang("g", 2, priority=9)
    for number, each in enumerate(pods):
        each["spec"]["resourceClaims"] = claiming(f"large-{number}")
        world.put(resource_claim(f"large-{number}", devices(1, at_least("60Gi"))))
    assert not world.add(*pods).wait(60).evicted


def test_a_device_withdrawn_while_in_use_does_not_hide_an_idle_one():
    offered = gpu_slice("n", 2)
    world = occupied(offered)
    del offered["spec"]["devices"][0]
    world.add(offered, resource_claim("new", devices()), pod("p", priority=9, resourceClaims=claiming("new")))
    assert (world.node_of("p"), world.evicted) == ("n", [])
