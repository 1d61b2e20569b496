from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from heddle.cluster.constraint_masks import satisfied
from heddle.match.expr import And, CompareVersion, In, Not, Or
from tests.builders import PARTITION, RACK, member, namespace, node, partition, plain_pod, pod, policy, select
from tests.unit.test_language import constraints, tags, values
from tests.unit.world import World


def racks(count=2, size=2, **fields):
    return [node(f"r{rack}n{number}", {RACK: f"r{rack}"}, **fields) for rack in range(count) for number in range(size)]


def naive(expr, here, nodes, pods, own_tags):
    """`nodes` has labels by name, and `pods` is (node, app, tags). The pod in question is of application `one`."""
    if isinstance(expr, And | Or):
        return (all if isinstance(expr, And) else any)(naive(part, here, nodes, pods, own_tags) for part in expr.parts)
    if isinstance(expr, Not):
        return not naive(expr.part, here, nodes, pods, own_tags)
    if isinstance(expr, In):
        return nodes[here].get(expr.key[-1]) in expr.values
    if isinstance(expr, CompareVersion):
        return nodes[here].get(expr.key[-1]) in (["1.10"] if expr.sign == ">=" else ["1", "1.9"])
    apps = {
        "self": {"one"},
        "not-self": {"two", "three"},
        "all": {"one", "two", "three"},
        "app-id/two": {"two"},
        "app-tag/t": {"three"},
    }[expr.whose]
    domain = {name: name if expr.scope == "NODE" else labels.get(RACK) for name, labels in nodes.items()}
    counted = [where for where, app, carried in pods if app in apps and expr.tag in carried]
    near = sum(domain[where] == domain[here] for where in counted)
    first = not counted and "one" in apps and expr.tag in own_tags
    return domain[here] is not None and near <= expr.most and (first or near >= expr.least)


node_labels = st.fixed_dictionaries({}, optional={"x": values, "y": values, RACK: st.sampled_from("pq")})


@given(
    constraints,
    st.fixed_dictionaries(dict.fromkeys("jklm", node_labels)),
    st.lists(st.tuples(st.sampled_from("jklm"), st.sampled_from(["one", "two", "three"]), st.sets(tags)), max_size=10),
    st.sets(tags),
)
def test_the_array_evaluator_agrees_with_a_naive_one(expr, nodes, pods, own_tags):
    world = World(*(node(name, labels) for name, labels in nodes.items()))
    for number, (where, app, carried) in enumerate(pods):
        world.put(
            member(
                f"p{number}",
                app,
                ",".join(carried),
                on=where,
                annotations={"heddle.dev/app-tags": "t" * (app == "three")},
            )
        )
    world.put(member("new", "one", ",".join(own_tags)))
    scheduler, cluster = world.engine.scheduler, world.engine.cluster
    (queued,) = scheduler.queue.pods.values()
    mask = satisfied(cluster, expr, scheduler.dry_run(0).runner.begin(queued).facts)
    assert {name: mask[cluster.nodes.slots[name]] for name in nodes} == {
        name: naive(expr, name, nodes, pods, own_tags) for name in nodes
    }


def test_a_count_leaves_out_the_pod_being_placed_and_max_per_includes_it():
    assert (
        len(
            World(
                node("n"), *(member(f"p{number}", "a", "w", "CARDINALITY,NODE,w,0,2") for number in range(5))
            ).placed()
        )
        == 3
    )
    world = World(*racks(2, 3), policy("a", maxPer={"node": 2, "rack": 5}))
    world.add(*(member(f"p{number}", "a", labels={"job": "a"}) for number in range(12)))
    assert max(Counter(world.placed().values()).values()) == 2
    assert Counter(where[:2] for where in world.placed().values()) == {"r0": 5, "r1": 5}
    assert 'maxPer rack: 5 (policy "a")' in world.restart().diagnosis("p11").message
    assert world.add(member("other-app", "b", labels={"job": "a"}), member("unselected", "a")).placed().keys() >= {
        "other-app",
        "unselected",
    }


def test_a_node_without_the_scopes_label_is_ruled_out_and_the_rack_label_can_be_another():
    objects = [node("n", {"example.com/row": "1"}), member("p", "a", placement="NOTIN,RACK,x")]
    assert World(*objects).diagnosis("p").message.endswith("1 without the label topology.heddle.dev/rack.")
    assert World(*objects, config={"scopes": {"rack": "example.com/row"}}).node_of("p") == "n"


@pytest.mark.parametrize(
    ("placement", "nodes"),
    [
        ("disk=ssd", {"plain", "reported"}),
        ("rm.yarn.io/disk=ssd", {"plain"}),
        ("nm.yarn.io/disk=ssd", {"reported", "both"}),
        ("disk!=ssd", {"both", "bare"}),
    ],
)
def test_a_bare_name_is_the_plain_label_or_else_the_reported_one(placement, nodes):
    reported = {"node.heddle.dev/disk": "ssd"}
    labels = {"plain": {"disk": "ssd"}, "reported": reported, "both": reported | {"disk": "hdd"}, "bare": {}}
    world = World(*(node(name, each, cpu=1) for name, each in labels.items()))
    assert (
        set(
            world.add(*(member(f"p{number}", "a", placement=placement, cpu=1) for number in range(4))).placed().values()
        )
        == nodes
    )


def test_tags_count_whoever_placed_the_pod_and_an_application_ends_with_its_namespace():
    theirs = plain_pod("theirs", {"heddle.dev/app": "a"}, on="n", annotations={"heddle.dev/tags": "master"})
    world = World(node("n"), namespace("other"), theirs)
    world.add(
        member("same", "a", placement="NOTIN,NODE,master"),
        member("stranger", "a", placement="NOTIN,NODE,master", namespace="other"),
    )
    assert world.add(member("wary", "b", placement="NOTIN,NODE,not-self/master")).placed().keys() == {
        "theirs",
        "stranger",
    }


def test_a_policys_tags_reach_pods_that_were_running_before_it():
    world = World(node("n"), plain_pod("old", {"job": "a"}, on="n"), member("p", "x", placement="IN,NODE,all/db"))
    assert world.add(policy("a", tags=["db"])).node_of("p") == "n"


def test_a_deployments_replica_sets_and_a_spark_applications_pods_are_each_one_application():
    def replica(name, labels, owner):
        return pod(name, {"job": "a"} | labels, owner=owner)

    world = World(node("n"), policy("a", maxPer={"node": 1}))
    world.add(*(replica(f"web-{rev}", {"pod-template-hash": rev}, f"ReplicaSet/web-{rev}") for rev in ("v1", "v2")))
    world.add(
        replica("driver", {"spark-app-selector": "s"}, None),
        replica("executor", {"spark-app-selector": "s"}, "Pod/driver"),
    )
    assert world.placed().keys() == {"web-v1", "driver"}


def test_constraints_add_up_and_a_pods_own_replace_those_not_enforced():
    nodes = [node(f"{x}{y}", {"x": x, "y": y}) for x in "01" for y in "01"]
    world = World(
        *nodes,
        policy("x", namespaces=["*"], placement="x=1"),
        policy("y", namespaces=["*"], placement="y=1", enforced=True),
    )
    world.add(pod("plain"), member("own", "a", placement="x=0"), member("defiant", "a", placement="y=0"))
    assert world.placed() == {"plain": "11", "own": "01"}


def test_an_enforced_value_beats_the_pods_label_and_any_priority():
    world = World(*(each for name in "ab" for each in (node(name, {"pool": name}), partition(name))))
    world.add(
        policy("loud", namespaces=["*"], partition="b", priority=9),
        policy("law", namespaces=["*"], partition="a", enforced=True),
    )
    assert world.add(pod("p", {PARTITION: "b"})).node_of("p") == "a"


def test_preferences_are_weighed_and_never_block():
    prefer = [
        {"placement": "disk=ssd", "weight": 10},
        {"placement": "IN,NODE,all/cache", "weight": 90},
        {"placement": "a=b"},
    ]
    world = World(
        node("ssd", {"disk": "ssd"}),
        node("cached", cpu=1),
        member("cache", "c", "cache", on="cached"),
        policy("a", prefer=prefer),
    )
    assert world.add(pod("first", {"job": "a"}, cpu=1), pod("second", {"job": "a"}, cpu=1)).placed().items() >= {
        ("first", "cached"),
        ("second", "ssd"),
    }


def test_a_bad_expression_holds_only_the_pods_that_it_is_for():
    world = World(node("n"), policy("a", placement="CARDINALITY,NODE,w,3,1"), pod("selected", {"job": "a"}))
    world.add(member("own", "x", placement="IN,NODE"), member("tagged", "x", tags="a b"), pod("fine"))
    assert world.placed().keys() == {"fine"}
    assert world.status("PlacementPolicy", "a").items() >= {"reason": "InvalidConstraint", "waiting": 1}.items()
    assert world.diagnosis("own")[:2] == (
        "InvalidSetting",
        "Annotation heddle.dev/placement is not valid: at character 8: expected more: the form is IN,SCOPE,TAG",
    )
    assert "'a b' is not a tag" in world.diagnosis("tagged").message


def batch(handler, *objects, seed=0):
    return (
        World(policy("all", podSelector=select({"heddle.dev/app": "a"}), handler=handler), seed=seed)
        .add(*objects)
        .wait(1)
    )


def test_the_processor_solves_what_one_by_one_cannot():
    objects = [
        node("ssd", {"disk": "ssd"}, cpu=64),
        node("hdd", cpu=8),
        member("easy", "a", "x", "NOTIN,NODE,x", cpu=4),
        member("picky", "a", "x", "AND(disk=ssd:NOTIN,NODE,x)"),
    ]
    assert batch("Scheduler", *objects).placed() == {"easy": "ssd"}
    assert batch("Processor", *objects).placed() == {"easy": "hdd", "picky": "ssd"}


@pytest.mark.parametrize("seed", range(5))
def test_the_processor_backtracks_to_pack_exactly(seed):
    pods = [member(f"p{number}", "a", cpu=size) for number, size in enumerate([2, 3, 3, 4, 4, 4, 5, 5])]
    assert len(batch("Processor", *(node(name, cpu=10) for name in "abc"), *pods, seed=seed).placed()) == 8


@pytest.mark.parametrize("seed", range(5))
def test_no_pod_of_a_batch_breaks_the_constraint_of_one_placed_before_it(seed):
    pods = [
        member("shy", "a", placement="NOTIN,NODE,loud", cpu=1),
        *(member(f"loud{number}", "a", "loud") for number in range(4)),
    ]
    placed = batch("Processor", node("a"), node("b"), *pods, seed=seed).placed()
    assert list(placed.values()).count(placed["shy"]) == 1
    assert len(placed) == 5


def test_a_batch_places_what_it_can_and_tells_the_rest_why():
    pods = [
        member("stuck", "a", placement="IN,NODE,absent"),
        *(member(f"p{number}", "a", cpu=1) for number in range(3)),
    ]
    world = batch("Processor", node("n", cpu=2), *pods)
    assert world.placed().keys() == {"p0", "p1"}
    assert (
        "insufficient cpu" in world.diagnosis("p2").message,
        "IN,NODE,absent" in world.diagnosis("stuck").message,
    ) == (
        True,
        True,
    )
    assert world.remove("Pod", "p0").node_of("p2") == "n"
