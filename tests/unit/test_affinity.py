"""The rules themselves are checked against kube-scheduler. These cover change over time, which that cannot."""

from hypothesis import given
from hypothesis import strategies as st

from heddle.cluster import counts
from heddle.match.expr import Has, Not, all_of, equals
from heddle.match.facts import NAMESPACE_LABEL
from tests.builders import HOST, PARTITION, ZONE, apart, namespace, near, node, partition, pod, select, spread, terms
from tests.unit.world import World


def test_a_pod_starts_when_the_pod_that_it_needs_arrives():
    world = World(node("a"), node("b"), pod("client", affinity=near(HOST, app="db")))
    assert world.add(pod("db", {"app": "db"}, on="b")).node_of("client") == "b"


def test_a_pod_starts_when_the_pod_that_repels_it_goes_or_is_relabelled():
    world = World(node("n"), pod("shy", on="n", affinity=apart(HOST, app="x")), pod("x", {"app": "x"}))
    assert "whose anti-affinity" in world.diagnosis("x").message
    assert world.remove("Pod", "shy").add(pod("late", affinity=apart(HOST, app="x"))).placed() == {"x": "n"}
    assert world.edit("Pod", "x", {"metadata": {"labels": {"app": "y"}}}).wait(1).node_of("late") == "n"


def test_namespace_labels_are_followed():
    term = {"topologyKey": HOST, "labelSelector": {}, "namespaceSelector": select(team="a")}
    world = World(
        node("n"),
        namespace("other"),
        pod("db", on="n", namespace="other"),
        pod("p", affinity={"podAffinity": terms([term])}),
    )
    assert not world.node_of("p")
    assert world.add(namespace("other", {"team": "a"})).node_of("p") == "n"


def test_spread_is_over_the_zones_that_the_partition_has():
    nodes = [node(zone, {ZONE: zone, "pool": "gpu"}) for zone in "ab"]
    pods = [
        pod(f"p{number}", {PARTITION: "gpu", "app": "x"}, topologySpreadConstraints=[spread(ZONE, {"app": "x"})])
        for number in range(6)
    ]
    assert sorted(World(*nodes, node("cpu", {ZONE: "c"}), partition("gpu"), *pods).placed().values()) == list("aaabbb")


QUERIES = [equals("app", "x"), Not(Has("app")), all_of(equals("app", "y"), equals(NAMESPACE_LABEL + "team", "a"))]


@given(
    st.lists(
        st.tuples(st.integers(0, 5), st.sampled_from(["x", "y", "gone"]), st.integers(0, 11), st.sampled_from(QUERIES))
    ),
    st.booleans(),
)
def test_the_counting_index_always_equals_a_recount(steps, tight):
    budget, counts.BUDGET = counts.BUDGET, 2 * 8 * 1024 if tight else counts.BUDGET
    try:
        world = World()
        for number, app, where, query in steps:
            if ("Pod", f"p{number}") in world.objects:
                world.remove("Pod", f"p{number}")
            if app == "gone":
                world.add(namespace("default", {"team": "ab"[number % 2]}))
            else:
                world.add(node(f"n{where}"), pod(f"p{number}", {"app": app}, on=f"n{where}"))
            cluster = world.engine.cluster
            assert list(cluster.counts.matching(query)) == [
                sum(map(query.matches, pods.values())) for pods in cluster.residents
            ]
    finally:
        counts.BUDGET = budget
