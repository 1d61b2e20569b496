from tests.builders import attribute, daemon_set, node, partition, plain_pod, pod, select, taint, tolerate
from tests.unit.world import World


def evicting(name, *nodes, **spec):
    return attribute(name, nodeNames=list(nodes), taints=[taint(name, "NoExecute")], **spec)


def busy(count):
    return World(
        *(
            each
            for number in range(count)
            for each in (node(f"n{number}", {"os": "linux"}), pod(f"p{number}", on=f"n{number}"))
        )
    )


def with_agent():
    return World(node("n", {"pool": "gpu"}), daemon_set("agent"), plain_pod("agent-1", on="n", owner="DaemonSet/agent"))


def test_a_taint_that_would_shut_out_a_daemon_set_waits_for_its_toleration():
    world = with_agent().add(partition("gpu"))
    assert (world.members("gpu"), world.taints("n")) == ({"n"}, set())
    message = world.status("Partition", "gpu")["message"]
    assert "DaemonSet default/agent" in message
    assert '{"key": "heddle.dev/partition", "operator": "Equal", "value": "gpu", "effect": "NoSchedule"}' in message
    assert world.add(daemon_set("agent", tolerations=[tolerate("heddle.dev/partition")])).wait(2).taints("n")


def test_allow_shut_out_lets_the_taint_through():
    assert with_agent().add(partition("gpu", allowShutOut=["default/agent"])).taints("n")
    assert with_agent().add(partition("gpu", allowShutOut=["*"])).taints("n")
    assert not with_agent().add(partition("gpu", allowShutOut=["default/other"])).taints("n")


def test_a_taint_in_use_is_not_held_back_from_a_new_node():
    world = World(node("old", {"pool": "gpu"}), partition("gpu"), daemon_set("agent"))
    assert world.add(node("n", {"pool": "gpu"}), plain_pod("agent-1", on="n", owner="DaemonSet/agent")).taints("n")


def test_each_pod_goes_when_its_longest_toleration_ends_also_across_a_restart():
    pods = {
        "none": [],
        "short": [tolerate("x", 5)],
        "long": [tolerate("x", 5), tolerate("x", 15)],
        "ever": [tolerate("x", 1), tolerate("x")],
    }
    world = World(node("n"), *(pod(name, on="n", tolerations=tolerations) for name, tolerations in pods.items())).wait(
        100
    )
    assert world.add(evicting("x", "n")).evicted == ["none"]
    assert world.wait(4.9).evicted == ["none"]
    assert world.wait(0.1).evicted == ["none", "short"]
    assert world.wait(9.9).restart().evicted == ["none", "short"]
    assert world.wait(0.2).wait(10_000).evicted == ["none", "short", "long"]


def test_a_pod_bound_later_gets_its_whole_time():
    world = World(node("n"), evicting("x", "n")).wait(100).add(pod("late", tolerations=[tolerate("x", 10)]))
    assert world.wait(10).node_of("late") == "n"
    assert world.wait(1).evicted == ["late"]


def test_a_longer_toleration_or_a_lifted_taint_moves_the_deadline():
    world = World(node("n"), *(pod(name, on="n", tolerations=[tolerate("x", 10)]) for name in "ab"), evicting("x", "n"))
    assert world.edit("Pod", "a", {"spec": {"tolerations": [tolerate("x", 60)]}}).wait(30).evicted == ["b"]
    assert world.remove("NodeAttribute", "x").wait(100).evicted == ["b"]


def test_a_resource_deleted_while_heddle_was_down_evicts_nobody():
    world = World(node("n"), pod("p", on="n", tolerations=[tolerate("x", 10)]), evicting("x", "n"))
    world.drop("NodeAttribute", "x").clock.now += 100
    assert (world.restart().evicted, world.taints("n")) == ([], set())


def test_someone_elses_no_execute_taint_is_not_heddles_to_enforce():
    theirs = taint("x", "NoExecute") | {"timeAdded": "2020-01-01T00:00:00Z"}
    assert not World(node("n", taints=[theirs]), pod("p", on="n"), evicting("x", "n")).evicted


def test_a_resource_over_the_blast_radius_adds_no_taint_until_it_is_allowed():
    everything = {"nodeSelector": select(os="linux"), "taints": [taint("x", "NoExecute")]}
    world = busy(50).add(attribute("x", **everything))
    assert not any(world.taints(f"n{number}") for number in range(50))
    assert "from 50 nodes" in world.status("NodeAttribute", "x")["message"]
    assert not world.add(attribute("x", maxEvictedNodes=49, **everything)).evicted
    assert len(world.add(attribute("x", maxEvictedNodes=50, **everything)).evicted) == 50


def test_the_blast_radius_spans_resources_and_restarts_and_ends_after_an_hour():
    world = busy(40).add(evicting("a", "n0", "n1", "n2")).restart().add(evicting("b", "n3", "n4"))
    assert sorted(world.evicted) == ["p0", "p1", "p2"]
    assert len(world.add(evicting("c", "n5")).evicted) == 4
    assert len(world.wait(3590).evicted) == 4
    assert len(world.wait(12).evicted) == 6


def test_nodes_with_nobody_to_evict_do_not_count():
    nodes = [node(f"n{number}") for number in range(10)]
    world = World(
        *nodes, pod("p", on="n0", tolerations=[tolerate("x")]), evicting("x", *(f"n{number}" for number in range(10)))
    )
    assert all(world.taints(f"n{number}") for number in range(10))
