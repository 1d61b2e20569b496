"""No object, and no fault in handling one, stops the others."""

from tests.builders import (
    QUEUE,
    namespace,
    node,
    pod,
    queue,
)
from tests.unit.world import World


def test_a_pod_in_a_parent_queue_waits_beside_one_in_its_child():
    world = World(node("n", gpus=1), queue("eng", default=50), queue("ml", parent="eng", default=50))
    world.add(pod("in-child", {QUEUE: "ml"}, gpus=1), pod("in-parent", {QUEUE: "eng"}, gpus=1))
    assert world.restart().placed() == {"in-child": "n"}
    assert world.verdict("in-parent").condition == "QueueForbidden"


def test_a_queue_with_waiting_pods_can_be_given_a_child():
    world = World(node("n", gpus=1), queue("eng", default=50), pod("first", gpus=1), pod("old", {QUEUE: "eng"}, gpus=1))
    world.add(queue("ml", parent="eng", default=50), pod("new", {QUEUE: "ml"}, gpus=1))
    assert world.add(node("m", gpus=1)).wait(301).placed() == {"first": "n", "new": "m"}


def test_a_namespace_that_only_the_parent_admits_stops_no_other():
    tree = queue("eng", default=50, namespaces=["a", "b"]), queue("ml", parent="eng", default=50, namespaces=["a"])
    world = World(node("n", gpus=1), namespace("a"), namespace("b"), *tree)
    assert world.add(pod("x", namespace="a", gpus=1), pod("y", namespace="b", gpus=1)).placed() == {"x": "n"}
