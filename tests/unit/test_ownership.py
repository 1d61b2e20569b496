import copy

from hypothesis import given
from hypothesis import strategies as st

from tests.builders import PARTITION, attribute, node, partition, taint
from tests.unit.world import World

OWNED = "heddle.dev/owned"


def marks(**spec):
    return attribute("a", nodeNames=["n"], **spec)


def test_someone_elses_value_is_reported_and_left():
    world = World(node("n", {"disk": "hdd"}), marks(attributes={"disk": "ssd", "java": "8"}))
    assert (world.labels("n")["disk"], world.labels("n")["java"]) == ("hdd", "8")
    assert 'someone else set label disk to "hdd"' in world.status("NodeAttribute", "a")["message"]


def test_someone_elses_equal_value_stays_theirs():
    world = World(
        node("n", {"disk": "ssd"}, taints=[taint("t")]), marks(attributes={"disk": "ssd"}, taints=[taint("t")])
    )
    assert world.status("NodeAttribute", "a")["status"] == "True"
    assert not world.remove("NodeAttribute", "a").patches


def test_overwrite_takes_a_key_over_and_gives_it_back():
    world = World(node("n", {"disk": "hdd"}, taints=[taint("t", value="old")]))
    world.add(marks(attributes={"disk": "ssd"}, taints=[taint("t", value="new")], overwrite=True))
    assert (world.labels("n")["disk"], world.taints("n")) == ("ssd", {"t=new:NoSchedule"})
    world.restart().remove("NodeAttribute", "a")
    assert (world.labels("n")["disk"], world.taints("n")) == ("hdd", {"t=old:NoSchedule"})


def test_drift_is_repaired():
    world = World(node("n"), marks(attributes={"disk": "ssd"}, taints=[taint("t")]))
    world.edit("Node", "n", {"metadata": {"labels": {"disk": "hdd"}}, "spec": {"taints": [taint("theirs")]}})
    assert (world.labels("n")["disk"], world.taints("n")) == ("ssd", {"t=:NoSchedule", "theirs=:NoSchedule"})


def test_a_removed_record_is_written_again():
    world = World(node("n"), marks(attributes={"disk": "ssd"}))
    world.edit("Node", "n", {"metadata": {"annotations": {OWNED: None}}})
    assert "disk" not in world.restart().remove("NodeAttribute", "a").labels("n")


def test_the_partition_key_is_heddles_even_on_a_node_that_registers_with_it():
    world = World(node("n", {PARTITION: "gpu"}, taints=[taint(PARTITION, value="gpu")]))
    assert (PARTITION in world.labels("n"), world.taints("n")) == (False, set())


def test_of_two_resources_that_disagree_the_first_by_name_wins_and_the_other_says_so():
    world = World(
        node("n"), attribute("b", nodeNames=["n"], attributes={"disk": "hdd"}), marks(attributes={"disk": "ssd"})
    )
    assert world.labels("n")["disk"] == "ssd"
    assert world.status("NodeAttribute", "b")["reason"] == "Conflict"


def test_an_unreadable_resource_keeps_its_marks_and_stops_no_other():
    world = World(node("n", {"pool": "gpu"}), partition("gpu"))
    world.add(partition("gpu", size="lots"), marks(attributes={"disk": "ssd"})).restart()
    assert (world.members("gpu"), world.labels("n")["disk"]) == ({"n"}, "ssd")
    assert world.taints("n") == {"heddle.dev/partition=gpu:NoSchedule"}
    assert world.status("Partition", "gpu")["reason"] == "InvalidSpec"


def test_the_first_format_of_the_record_still_opens():
    stored = node("n", {"disk": "ssd", "java": "8"}, taints=[taint("t")])
    stored["metadata"]["annotations"] = {
        OWNED: '{"labels":{"disk":{"by":"NodeAttribute/a","was":"hdd"},"java":{"by":"NodeAttribute/a"}},'
        '"taints":{"t:NoSchedule":{"by":"NodeAttribute/a"}},"v":1}'
    }
    world = World(stored)
    assert (world.labels("n")["disk"], "java" in world.labels("n"), world.taints("n")) == ("hdd", False, set())


values = st.dictionaries(st.sampled_from("abc"), st.sampled_from("xy"), min_size=1)


@given(values, st.lists(st.tuples(st.sampled_from("pq"), values, st.booleans()), max_size=5))
def test_whatever_was_applied_a_restart_writes_nothing_and_deleting_it_restores_the_node(theirs, steps):
    def taints(pairs):
        return [taint(key, value=value) for key, value in pairs.items()]

    world = World(node("n", theirs, taints=taints(theirs)))
    before = copy.deepcopy((world.labels("n"), world.taints("n")))
    for name, pairs, overwrite in steps:
        world.add(attribute(name, nodeNames=["n"], attributes=pairs, taints=taints(pairs), overwrite=overwrite))
        written = len(world.patches)
        assert len(world.restart().patches) == written
    world.remove("NodeAttribute", *{name for name, _, _ in steps})
    assert (world.labels("n"), world.taints("n")) == before
    assert not world.objects["Node", "n"]["metadata"].get("annotations")
