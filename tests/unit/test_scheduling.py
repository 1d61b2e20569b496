import pytest
from hypothesis import given
from hypothesis import strategies as st

from heddle.cluster.allocation import State
from heddle.model.effects import Lane
from heddle.model.errors import ApiError
from heddle.policy.settings import UNDECIDED
from heddle.simulator.simulator import Delivery
from tests.builders import (
    GPU,
    PARTITION,
    attribute,
    expression,
    namespace,
    node,
    partition,
    plain_pod,
    pod,
    policy,
    prefer_nodes,
    require_nodes,
    select,
    spread,
    taint,
    tolerate,
)
from tests.unit.world import World


def strategy(kind, **more):
    return {
        "profiles": [
            {"pluginConfig": [{"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": kind} | more}}]}
        ]
    }


def test_a_pod_stays_in_its_partition_and_needs_no_toleration_for_it():
    world = World(node("cpu"), node("gpu", {"pool": "gpu"}, cpu=1), partition("gpu", taints=[taint("lab")]))
    world.add(
        pod("in", {PARTITION: "gpu"}, cpu=1),
        pod("over", {PARTITION: "gpu"}, cpu=1),
        pod("out", tolerations=[{"operator": "Exists"}]),
    )
    assert world.placed() == {"in": "gpu", "out": "cpu"}
    assert world.diagnosis("over")[:2] == (
        "Unschedulable",
        '0/2 nodes are available: 1 outside partition "gpu", 1 with insufficient cpu.',
    )


def test_a_pod_waits_for_a_missing_partition_and_an_empty_one_asks_for_nodes():
    world = World(node("cpu"), policy("a", partition="gpu"), pod("p", {"job": "a"}))
    assert world.diagnosis("p").condition == world.status("PlacementPolicy", "a")["reason"] == "PartitionNotFound"
    assert world.add(partition("gpu")).diagnosis("p").condition == "Unschedulable"
    assert world.add(node("gpu", {"pool": "gpu"})).node_of("p") == "gpu"


def test_a_new_node_takes_no_pod_before_it_has_been_labelled():
    world = World(partition("gpu"), pod("cpu-job"))
    world.deliver = lambda request: Delivery(delay=60 if request.lane is Lane.NODES else 0)
    assert not world.add(node("gpu", {"pool": "gpu"})).wait(30).node_of("cpu-job")


def test_the_pods_label_beats_the_policies_and_they_go_by_priority_then_name():
    world = World(*(each for name in "abc" for each in (node(name, {"pool": name}), partition(name))))
    world.add(
        policy("y", namespaces=["*"], partition="b"), policy("x", namespaces=["*"], partition="a"), pod("by-name")
    )
    world.add(
        policy("z", namespaces=["*"], partition="b", priority=1), pod("by-priority"), pod("own", {PARTITION: "c"})
    )
    assert world.placed() == {"by-name": "a", "by-priority": "b", "own": "c"}


def test_a_policy_selects_by_all_of_labels_namespace_and_requests():
    rule = policy(
        "a", podSelector=select(job="a"), namespaceSelector=select(team="ml"), requestsAnyOf=[GPU], partition="none"
    )
    world = World(node("n", gpus=8), namespace("ml", {"team": "ml"}), rule)
    world.add(pod("all", {"job": "a"}, gpus=1, namespace="ml"), pod("no-label", gpus=1, namespace="ml"))
    world.add(pod("no-gpu", {"job": "a"}, namespace="ml"), pod("elsewhere", {"job": "a"}, gpus=1))
    assert world.placed().keys() == {"no-label", "no-gpu", "elsewhere"}
    assert world.status("PlacementPolicy", "a").items() >= {"pods": 1, "waiting": 1}.items()
    assert world.add(namespace("ml")).node_of("all") == "n"


def test_other_schedulers_pods_hold_room_until_they_are_gone():
    world = World(node("n", gpus=8), plain_pod("theirs", gpus=8, on="n"), pod("ours", gpus=1))
    assert not world.edit("Pod", "theirs", {"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}).node_of("ours")
    assert world.remove("Pod", "theirs").node_of("ours") == "n"


def test_pods_stay_charged_when_their_node_shrinks_or_is_seen_late():
    world = (
        World(pod("old", gpus=8, on="n"))
        .add(node("n", gpus=8))
        .add(node("n", gpus=6), pod("new", gpus=1), pod("no-gpu"))
    )
    assert world.placed().keys() == {"old", "no-gpu"}


def test_higher_priority_goes_first_and_a_pod_that_cannot_fit_blocks_nobody():
    world = World(pod("low", cpu=1), pod("huge", cpu=9, priority=9), pod("high", cpu=1, priority=5)).add(
        node("n", cpu=1)
    )
    assert world.placed().keys() == {"high"}


@pytest.mark.parametrize(
    ("blocked", "fields", "fix"),
    [
        (node("n"), {"nodeSelector": {"disk": "ssd"}}, attribute("a", nodeNames=["n"], attributes={"disk": "ssd"})),
        (node("n"), {"affinity": require_nodes(expression("cores", "Gt", "8"))}, node("n", {"cores": "9"})),
        (node("n", unschedulable=True), {}, node("n")),
        (node("n", taints=[taint("t", "NoExecute")]), {}, pod("p", tolerations=[tolerate("t")])),
        (node("n", taints=[taint("t")]), {}, policy("all", namespaces=["*"], tolerations=[tolerate("t")])),
        (node("n"), {"schedulingGates": [{"name": "wait"}]}, pod("p")),
        (node("n"), {"namespace": "late"}, namespace("late")),
    ],
)
def test_a_waiting_pod_starts_on_the_change_that_lets_it(blocked, fields, fix):
    world = World(blocked, pod("p", **fields))
    assert not world.node_of("p")
    assert world.add(fix).node_of("p") == "n"


def test_gpu_pods_are_packed_and_cpu_pods_spread():
    nodes = [node(f"n{number}", gpus=8) for number in range(4)]
    assert len(set(World(*nodes, *(pod(f"p{number}", gpus=1, cpu=1) for number in range(8))).placed().values())) == 1
    assert len(set(World(*nodes, *(pod(f"p{number}", cpu=1) for number in range(4))).placed().values())) == 4


@pytest.mark.parametrize(("kind", "chosen"), [("LeastAllocated", "empty"), ("MostAllocated", "busy")])
def test_a_chosen_strategy_holds_for_gpu_pods_too(kind, chosen):
    world = World(
        node("empty", gpus=8),
        node("busy", gpus=8),
        pod("old", cpu=16, memory="64Gi", gpus=4, on="busy"),
        config=strategy(kind),
    )
    assert world.add(pod("p", cpu=1, gpus=1)).node_of("p") == chosen


def test_preferences_outweigh_packing():
    world = World(node("busy", gpus=8), node("ssd", {"disk": "ssd"}, gpus=8), pod("old", gpus=7, on="busy"))
    assert world.add(pod("p", gpus=1, affinity=prefer_nodes(expression("disk", "Exists")))).node_of("p") == "ssd"


def test_prefer_no_schedule_and_a_timed_toleration_make_a_node_the_last_choice():
    nodes = [
        node("timed", {"x": "y"}, taints=[taint("t", "NoExecute")]),
        node("soft", cpu=1, taints=[taint("s", "PreferNoSchedule")]),
    ]
    world = World(*nodes, node("clean", cpu=1))
    for name in "abc":
        world.add(pod(name, cpu=1, tolerations=[tolerate("t", 60)], affinity=prefer_nodes(expression("x", "Exists"))))
    assert world.placed() == {"a": "clean", "b": "soft", "c": "timed"}


def test_ties_are_broken_at_random():
    assert {World(node("a"), node("b"), pod("p"), seed=seed).node_of("p") for seed in range(12)} == {"a", "b"}


def test_a_failed_bind_frees_the_room_and_is_tried_again_later():
    world = World(node("n", cpu=1))
    world.deliver = lambda request: Delivery(arrives=False, error=ApiError(403, "refused"))
    assert not world.add(pod("p", cpu=1)).engine.cluster.allocations
    assert world.diagnosis("p")[:2] == ("SchedulerError", "Binding p to node n failed: refused")
    del world.deliver
    assert world.wait(1).node_of("p") == "n"


@given(st.lists(st.tuples(st.sampled_from(["begin", "commit", "abort", "toggle"]), st.integers(0, 3)), max_size=30))
def test_a_transaction_undoes_exactly_its_own_changes(steps):
    world = World(node("n", cpu=100), *(plain_pod(f"p{number}", cpu=2**number) for number in range(4)))
    cluster, pods, open_ones, expected = world.engine.cluster, list(world.engine.pods.values()), [], set()
    for step, number in steps:
        if step == "begin":
            open_ones.append((cluster.transaction().__enter__(), set(expected)))
        elif step == "toggle":
            expected ^= {number}
            if held := cluster.allocations.get(pods[number].uid):
                cluster.remove(held)
            else:
                cluster.allocate(pods[number], UNDECIDED, 0, State.ASSUMED)
        elif open_ones:
            transaction, before = open_ones.pop()
            if step == "commit":
                transaction.commit()
            else:
                expected = before
            transaction.__exit__(None, None, None)
        assert cluster.resources.used("cpu")[0] == sum(1000 * 2**number for number in expected)


def test_what_is_derived_from_resources_stays_right_while_the_log_of_changes_rolls_over(monkeypatch):
    monkeypatch.setattr("heddle.cluster.resources._LOG_LENGTH", 8)
    world = World(*(node(f"n{number}", cpu=100) for number in range(7)))
    resources = world.engine.cluster.resources
    for number in range(100):
        world.add(pod(f"p{number}", cpu=1, on=f"n{number % 7}"))
        for every in (every for every in (1, 3, 5, 11) if not number % every):
            derived = resources.derive(every, lambda rows: resources.free("cpu")[rows].copy())
            assert derived.tolist() == resources.free("cpu").tolist()


def test_spread_stays_right_when_its_label_column_is_dropped_and_built_anew():
    def spreading(name):
        return pod(name, {"app": "a"}, topologySpreadConstraints=[spread("zone", {"app": "a"})])

    world = World(node("n", {"zone": "gone"}), node("m", {"zone": "b"}), spreading("first")).remove("Pod", "first")
    world.add(node("n", {"zone": "a"})).add(spreading("p0"))
    for number in range(300):
        world.engine.cluster.nodes.label(f"key-{number}")
    world.add(*(spreading(f"p{number}") for number in range(1, 6)))
    assert sorted(world.placed().values()) == ["m"] * 3 + ["n"] * 3
