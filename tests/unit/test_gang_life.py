"""Gangs that shrink, grow, succeed in part or lose a node."""

import pytest

from tests.builders import RACK, attribute, budget, expression, gang, member, node, pod, policy, prefer_nodes
from tests.unit.lab import Lab, batch_job, of, pods
from tests.unit.test_gangs import group, in_racks, racked, racks_used

INDEX = "batch.kubernetes.io/job-completion-index"


def as_gang(size, team=None, name="g", **labels):
    return of(team, **labels) | {"heddle.dev/gang": name, "heddle.dev/gang-size": str(size)}


def test_an_elastic_gang_loses_its_surplus_one_by_one_and_the_rest_whole():
    lab = Lab(2, *gang("g", 2, 4, labels=of("a"), gpus=4), a=0, b=100)
    assert len(lab.add(*pods("b", 1, "one", gpus=4)).finish_evictions().evicted) == 1
    assert len(lab.add(*pods("b", 1, "two", gpus=4)).finish_evictions().evicted) == 2
    assert len(lab.add(*pods("b", 1, "three", gpus=4)).finish_evictions().evicted) == 4


@pytest.mark.parametrize(("members", "evictions"), [(2, 2), (3, 4)])
def test_a_gang_that_preempts_an_elastic_one_never_leaves_it_below_its_minimum(members, evictions):
    lab = Lab(4, *gang("g", 2, 4, labels=of("a"), gpus=8), a=100)
    assert len(lab.add(*gang("high", members, labels=of("a"), gpus=8, priority=9)).evicted) == evictions


def test_a_gang_label_does_not_make_small_pods_immune():
    assert len(Lab(2, *gang("g", 2, 16, labels=of("a"), gpus=1), a=10, b=90).add(*pods("b", 1)).evicted) == 1


def test_a_lone_leader_and_the_first_index_are_not_surplus():
    def indexed(number):
        return member(f"w{number}", "g", "worker", "", as_gang(3, "a") | {INDEX: str(number)}, gpus=2)

    lab = Lab(1, member("ps", "g", "ps", "", as_gang(3, "a"), gpus=2), *map(indexed, range(3)), a=0, b=100)
    assert lab.add(*pods("b", 1, gpus=2)).evicted in (["w1"], ["w2"])


def test_a_drain_takes_only_the_surplus_on_its_node():
    lab = Lab(3, *gang("g", 2, 3, labels=of(), gpus=8))
    assert len(lab.add(attribute("d", nodeNames=["n0"], drain={})).wait(2).evicted) == 1


def test_a_gang_whose_minimum_was_raised_is_evicted_whole():
    def declared(size):
        return group("scheduling.x-k8s.io/v1alpha1", {"minMember": size})

    first, *others = pods(None, 3, "g", {"scheduling.x-k8s.io/pod-group": "g"}, gpus=8)
    lab = Lab(3, declared(1), first).add(declared(3), *others).wait(1)
    assert len(lab.add(attribute("d", nodeNames=[lab.node_of("g-0")], drain={})).wait(2).evicted) == 3


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize("scheduler", ["heddle", "default-scheduler"])
def test_a_gang_size_label_jumps_no_queue(size, scheduler):
    placed = {} if scheduler == "heddle" else {"on": "n0"}
    first = gang(
        "a", 1 if scheduler == "heddle" else size, 1, labels=of("a"), gpus=1, schedulerName=scheduler, **placed
    )
    lab = Lab(1, *first, a=10, b=90, spec={"reclaim": False})
    lab.add(*gang("a", size, 40, 1, labels=of("a"), gpus=1)).wait(5).add(*pods("b", 7)).wait(5)
    for name in list(lab.placed("a"))[:7]:
        lab.remove("Pod", name).wait(1)
    assert len(lab.placed("b")) == 7


def test_nor_does_a_complete_spark_gang_and_surplus_takes_turns():
    driver = gang("a", 3, 1, labels=of("a", **{"spark-role": "driver"}))
    lab = Lab(1, *driver, a=25, b=25, spec={"reclaim": False}).add(*gang("a", 3, 30, 1, labels=of("a"), gpus=1)).wait(2)
    lab.add(*pods("b", 30)).add(node("n1", {"pool": "gpu"}, gpus=16)).wait(2)
    assert (len(lab.placed("a")) - 1, len(lab.placed("b"))) == (12, 12)


def succeed(lab, *names):
    for name in names:
        lab.edit("Pod", name, {"status": {"phase": "Succeeded"}})


@pytest.mark.parametrize("labels", [as_gang(3), of(**{"scheduling.x-k8s.io/pod-group": "g"})])
def test_a_retry_starts_after_its_fellows_have_succeeded(labels):
    lab = Lab(3, group("scheduling.x-k8s.io/v1alpha1", {"minMember": 3}), batch_job("j", 3, labels, gpus=8), live=True)
    succeed(lab, "j-0", "j-1")
    assert lab.edit("Pod", "j-2", {"status": {"phase": "Failed"}}).restart().wait(1).running() == ["j-3"]


def test_so_does_one_whose_fellows_were_another_jobs_but_not_after_an_earlier_run():
    lab = Lab(3, batch_job("done", 2, as_gang(3), gpus=8), batch_job("j", 1, as_gang(3), gpus=8), live=True)
    succeed(lab, "done-0", "done-1")
    assert lab.edit("Pod", "j-0", {"status": {"phase": "Failed"}}).wait(1).running() == ["j-1"]
    succeed(lab, "j-1")
    assert not lab.wait(5).add(batch_job("next", 1, as_gang(3), gpus=8)).wait(5).running()


def after_losing_a_node(*others, job=True, **settings):
    labels = as_gang(3, job="rack")
    members = [batch_job("g", 3, labels, gpus=8)] if job else pods(None, 3, "g", labels, gpus=8)
    lab = Lab(6, policy("rack", gang={"within": "rack"}, **settings), *members, per_rack=3, live=True).add(*others)
    lab.drop("Node", lab.node_of("g-0")).remove("Pod", "g-0")
    return lab if job else lab.add(pod("g-3", labels, gpus=8))


def test_a_gang_that_lost_a_node_restarts_in_another_rack_where_room_is_held():
    lab = after_losing_a_node()
    assert not lab.wait(115).evicted
    assert sorted(lab.wait(6).evicted) == ["g-1", "g-2"]
    lab.add(*pods(None, 5, "rival", gpus=8)).wait(40)
    assert len({lab.labels(lab.node_of(name))[RACK] for name in lab.running("g")}) == 1
    assert (len(lab.running("g")), lab.objects["Job", "g"]["status"]["failed"]) == (3, 1)


@pytest.mark.parametrize(
    "case",
    [
        lambda: after_losing_a_node(pod("other", of(), gpus=1)),
        lambda: after_losing_a_node(job=False),
        lambda: after_losing_a_node(preemptible=False),
        lambda: after_losing_a_node(budget("b", 0, job="rack")),
    ],
    ids=["no room elsewhere", "no controller", "not preemptible", "a budget"],
)
def test_it_stays_if_it_would_not_come_back_or_may_not_go(case):
    assert not case().wait(900).evicted


@pytest.mark.parametrize("by_policy", [False, True])
def test_within_follows_preferences_before_tightness(by_policy):
    rule, *members = in_racks(2, within="rack")
    if by_policy:
        rule["spec"]["prefer"] = [{"placement": f"{RACK}=r0", "weight": 100}]
    for each in () if by_policy else members:
        each["spec"]["affinity"] = prefer_nodes(expression(RACK, "In", "r0"))
    assert racks_used(racked(5, 3).add(rule, *members)) == {"r0": 2}
