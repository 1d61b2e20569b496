from heddle.model.wire import timestamp
from tests.builders import PARTITION, attribute, node, partition, pod, select
from tests.unit.world import World


def pool(count, name="gpu"):
    return [node(f"n{number}", {"pool": name}) for number in range(count)]


def fail(world, *names):
    for name in names:
        condition = {"type": "Ready", "status": "Unknown", "lastTransitionTime": timestamp(world.now)}
        world.edit("Node", name, {"status": {"conditions": [condition]}})


def test_members_get_the_label_and_taint_and_other_nodes_nothing():
    world = World(*pool(1), node("other"), partition("gpu", labels={"team": "ml"}))
    assert world.labels("n0").items() >= {PARTITION: "gpu", "team": "ml"}.items()
    assert world.taints("n0") == {"heddle.dev/partition=gpu:NoSchedule"}
    assert world.patches == ["n0"]


def test_a_contested_node_goes_to_the_higher_then_stays_then_goes_by_name():
    wanted = {"nodeSelector": select(pool="gpu")}
    assert World(*pool(1), partition("b", **wanted), partition("a", **wanted)).members("a") == {"n0"}
    world = World(*pool(1), partition("b", **wanted)).add(partition("a", **wanted))
    assert world.restart().members("b") == {"n0"}
    assert world.add(partition("c", priority=1, **wanted)).members("c") == {"n0"}


def test_a_control_plane_node_joins_only_by_name():
    world = World(node("cp", {"pool": "gpu", "node-role.kubernetes.io/control-plane": ""}), partition("gpu"))
    assert not world.members("gpu")
    assert world.add(partition("gpu", nodeNames=["cp"])).members("gpu") == {"cp"}


def test_growing_prefers_healthy_empty_nodes_and_shrinking_releases_the_emptiest():
    world = World(*pool(4), pod("busy", on="n0"))
    fail(world, "n1")
    assert world.add(partition("gpu", size=2)).members("gpu") == {"n2", "n3"}
    assert world.add(pod("working", on="n3"), partition("gpu", size=1)).members("gpu") == {"n3"}


def test_a_percentage_rounds_up_and_what_is_left_goes_to_the_next_partition():
    world = World(
        *pool(5), partition("gpu", size="25%", priority=1), partition("rest", nodeSelector=select(pool="gpu"))
    )
    assert (len(world.members("gpu")), len(world.members("rest"))) == (2, 3)


def test_sized_membership_is_sticky_and_a_member_that_leaves_is_replaced():
    world = World(*pool(3)[1:], partition("gpu", size=1))
    assert world.add(pool(1)[0], pod("busy", on="n1")).restart().members("gpu") == {"n1"}
    assert world.remove("Node", "n1").members("gpu") == {"n0"}


def test_a_member_is_replaced_after_ten_minutes_not_ready():
    world = World(*pool(3), partition("gpu", size=1))
    fail(world, "n0")
    assert world.wait(599).members("gpu") == {"n0"}
    assert world.wait(1).members("gpu") == {"n1"}


def test_nobody_is_replaced_while_many_nodes_are_not_ready():
    world = World(*pool(8), partition("gpu", size=3))
    fail(world, "n0", "n1", "n2")
    assert world.wait(3600).members("gpu") == {"n0", "n1", "n2"}


def test_partitions_see_attributes_but_attributes_see_nothing_that_heddle_wrote():
    world = World(
        node("n"),
        attribute("first", nodeNames=["n"], attributes={"pool": "gpu"}),
        attribute("second", nodeSelector=select(pool="gpu"), attributes={"looped": "yes"}),
        partition("gpu"),
    )
    assert world.restart().members("gpu") == {"n"}
    assert "looped" not in world.labels("n")


def test_status_names_what_is_missing():
    world = World(*pool(2), partition("gpu", size=3), partition("lab", nodeNames=["ghost"]))
    assert world.status("Partition", "gpu")["reason"] == "TooFewNodes"
    assert world.status("Partition", "lab")["message"] == "No such node: ghost."


def test_capacity_and_use_are_counted_over_the_same_nodes():
    nodes = [node("up", {"pool": "gpu"}, gpus=8), node("cordoned", {"pool": "gpu"}, gpus=8, unschedulable=True)]
    status = World(*nodes, partition("gpu"), pod("a", gpus=2, on="up"), pod("b", gpus=8, on="cordoned")).status(
        "Partition", "gpu"
    )
    assert (status["nodes"], status["gpus"], status["capacity"]["memory"]) == (2, "2/8", "128Gi")
