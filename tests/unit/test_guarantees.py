"""A guarantee arrives, and a job's message names whatever delays it."""

import pytest

from heddle.model.wire import timestamp
from heddle.sandbox.nodes import with_dra
from heddle.simulator.claims import ResourceClaimController
from tests.builders import (
    GPU,
    PARTITION,
    QUEUE,
    RACK,
    apart,
    attribute,
    budget,
    claiming,
    devices,
    gang,
    namespace,
    node,
    partition,
    pod,
    policy,
    queue,
    resource_claim,
)
from tests.unit.lab import Lab, batch_job, of, on, pods
from tests.unit.test_gangs import group
from tests.unit.world import World

VOLCANO = "scheduling.volcano.sh/v1beta1"
IN_GROUP = {"scheduling.k8s.io/group-name": "g"}


def pod_group(members, gpus):
    return group(VOLCANO, {"minMember": members, "minResources": {GPU: gpus, "pods": members}})


def test_a_pod_group_with_min_resources_reclaims_preempts_and_holds_room():
    def train(team, **fields):
        return pod_group(2, 8), *pods(team, 2, "train", gpus=4, annotations=IN_GROUP, **fields)

    assert (
        len(Lab(2, *pods("a", 2, gpus=8), a=50, b=50).add(*train("b")).wait(1).finish_evictions().placed("train")) == 2
    )
    assert Lab(1, *pods("a", 1, gpus=8), a=100).add(*train("a", priority=9)).wait(1).evicted == ["a-0"]
    assert (
        not Lab(1, *pods("a", 1, gpus=4), a=100)
        .add(*train("a"))
        .wait(1)
        .add(pod("later", of("a"), gpus=1))
        .node_of("later")
    )


def test_min_resources_are_not_all_sought_in_the_partition_of_the_first_pod():
    head = pod("head", {"ray.io/node-type": "head"}, cpu=1, annotations=IN_GROUP)
    workers = pods(None, 2, "worker", gpus=8, annotations=IN_GROUP)
    assert len(Lab(2, node("cpu"), pod_group(3, 16), head, *workers).placed()) == 3


def test_a_driver_starts_when_its_executors_could_reclaim_or_fit_in_another_partition():
    driver = pod("driver", {"spark-role": "driver", QUEUE: "b"}, cpu=1, annotations=IN_GROUP)
    declared = group(VOLCANO, {"minMember": 1, "minResources": {GPU: 8}})
    assert Lab(2, node("cpu"), declared, driver, a=50, b=50).node_of("driver") == "cpu"
    full = [node("cpu"), *pods("a", 2, gpus=8)]
    assert Lab(2, *full, a=50, b=50).add(declared, driver).wait(1).node_of("driver") == "cpu"
    assert not Lab(2, *full, a=50, b=50, spec={"reclaim": False}).add(declared, driver).wait(1).node_of("driver")


def test_a_gang_larger_than_its_queues_surplus_is_reclaimed():
    lab = Lab(12, *gang("big", 10, labels=of("a"), gpus=8), *pods("c", 2, gpus=8), a=33.4, b=25, c=41.6)
    assert len(lab.add(*gang("small", 2, labels=of("b"), gpus=8)).evicted) == 10
    assert len(lab.finish_evictions().placed("small")) == 2


@pytest.mark.parametrize("seed", range(3))
def test_a_victim_that_leaves_its_queue_the_guarantee_is_preferred(seed):
    lab = Lab(40, a=97.5, b=2.5, c=0)
    lab.add(*pods("a", 38, gpus=8), *pods("a", 1, "half", gpus=4), *pods("a", 1, "last", gpus=8))  # 4 above
    lab.add(*pods("c", 1, gpus=4, priority=9)).wait(seed)
    lab.add(*pods("b", 2, gpus=4))
    assert sorted(lab.evicted) == ["c-0", "half-0"]


def test_each_victims_queue_is_still_above_its_guarantee_when_it_goes():
    lab = Lab(2, *pods("a", 2, gpus=4, **on("n0")), *pods("a", 1, "other", gpus=4, **on("n1")), a=50, b=50)
    assert not lab.add(*pods("b", 1, gpus=8, **on("n0"))).evicted
    assert "would not leave room of the shape" in lab.says("b-0")


def test_victims_for_a_maximum_may_be_on_any_node():
    spread = [each for number in range(4) for each in pods("a", 4, f"low{number}", **on(f"n{number}"))]
    lab = Lab(8, *spread, a=(25, 25)).add(pod("high", of("a"), gpus=8, priority=9))
    assert len(lab.wait(20).restart().wait(5).evicted) == 8
    assert lab.finish_evictions().node_of("high")


def test_a_queue_gets_its_guarantee_from_a_sibling_under_their_parents_maximum():
    lab = Lab(4, queue("x", parent="eng", gpu=50), queue("y", parent="eng", gpu=50), eng=(25, 25))
    lab.add(*(each for number in range(4) for each in pods("x", 2, f"x{number}", **on(f"n{number}"))))
    assert len(lab.add(*gang("y", 2, labels=of("y"), gpus=2)).evicted) == 4
    assert len(lab.finish_evictions().placed("y")) == 2


def lose_a_gpu(lab):
    return lab.edit("Node", "n0", {"status": {"allocatable": {GPU: "7"}}})


def test_one_failed_gpu_does_not_turn_reclaim_off():
    lab = lose_a_gpu(Lab(2, a={GPU: 8}, b={GPU: 8})).add(*pods("a", 15))
    assert len(lab.add(*pods("b", 1, gpus=4)).evicted) == 4
    assert "16 of 15 nvidia.com/gpu" in lab.status("Queue", "b")["message"]


def test_percentages_give_way_before_amounts():
    lab = lose_a_gpu(Lab(4, production={GPU: 16}, a=25, b=25))
    assert [lab.figures(team)["guaranteed"] for team in ("production", "a", "b")] == [16, 7, 7]
    assert lab.status("Queue", "production")["status"] == "True"


def test_drained_nodes_are_no_capacity():
    lab = Lab(4, *pods("a", 2, gpus=8), *pods("b", 2, gpus=8), a=50, b=50)
    lab.add(attribute("d", nodeNames=sorted(lab.placed("a").values()), drain={"maxNodes": 2})).wait(
        1
    ).finish_evictions()
    assert (lab.status("Partition", "gpu")["gpus"], lab.figures("a")["guaranteed"]) == ("16/16", 8)
    assert lab.add(*pods("a", 1, "again", gpus=8)).finish_evictions().node_of("again-0")


def test_a_team_mates_reservation_does_not_use_up_the_guarantee():
    lab = Lab(12, *pods("a", 12, gpus=8), a=75, b=25).add(*gang("big", 5, labels=of("b"), gpus=8)).wait(1)
    assert "Room is held" in lab.says("big-0")
    assert lab.add(pod("mate", of("b"), gpus=8)).finish_evictions().node_of("mate")


def test_a_pod_with_a_days_grace_is_neither_awaited_nor_evicted_if_another_will_do():
    lab = Lab(2, *pods("a", 16), a=10, b=90)
    lab.edit("Pod", "a-3", {"metadata": {"deletionTimestamp": timestamp(lab.now + 86_400)}})
    assert lab.add(*pods("b", 1)).finish_evictions().node_of("b-0")
    slow = pods("a", 15, "slow", terminationGracePeriodSeconds=86_400)
    assert Lab(2, *slow, *pods("a", 1, "quick", priority=9), a=10, b=90).add(*pods("b", 1)).evicted == ["quick-0"]


def test_a_gpu_guarantee_holds_for_a_team_at_its_share_of_idle_cpus():
    lab = Lab(2, *pods("a", 16, cpu=1), *pods("b", 2, "cpus", gpus=0, cpu=16), a=50, b=50)
    assert lab.add(*pods("b", 1, cpu=1)).finish_evictions().node_of("b-0")


def test_a_queue_that_is_promised_no_gpus_cannot_keep_them():
    assert Lab(1, *pods("a", 8, cpu=1), a={"cpu": 16}, b={GPU: 8}).add(*pods("b", 1)).evicted


def test_a_pod_at_its_maximum_preempts_as_soon_as_another_queues_pod_ends():
    lab = Lab(1, pod("low", of("a"), gpus=4), pod("other", of("b"), gpus=4), a=(50, {GPU: 6}), b=50)
    assert not lab.add(pod("high", of("a"), gpus=6, priority=5)).wait(1).evicted
    assert lab.remove("Pod", "other").evicted == ["low"]


def behind_a_budget(**spec):
    guarded = batch_job("guarded", 3, of("a", app="x"), gpus=4)
    lab = Lab(2, guarded, budget("mine", 0, app="x"), a=25, b=75, spec=spec, live=True)
    return lab.add(*pods("b", 1, gpus=8, **on(lab.node_of("guarded-0")))).wait(1)


def test_a_budget_that_blocks_a_reclaim_is_named_and_stops_its_queue_from_growing():
    lab = behind_a_budget().add(pod("more", of("a", app="x"), gpus=1)).wait(3600)
    assert "PodDisruptionBudget default/mine does not allow it" in lab.says("b-0")
    assert "starts nothing above its guarantee while PodDisruptionBudget default/mine" in lab.says("more")
    assert not lab.evicted
    assert lab.remove("Pod", "b-0").wait(1).node_of("more")


def test_a_replacement_for_a_pod_that_the_budget_covers_still_starts():
    lab = behind_a_budget()
    (elsewhere,) = (name for name, where in lab.placed("guarded").items() if where != lab.node_of("guarded-0"))
    assert lab.remove("Pod", elsewhere).wait(1).node_of("guarded-3")


def test_a_partition_can_override_a_budget_after_a_time():
    lab = behind_a_budget(overrideBudgetsAfter="15m")
    assert not lab.wait(890).evicted
    assert len(lab.wait(15).evicted) == 2
    assert lab.wait(31).node_of("b-0")
    assert lab.objects["Job", "guarded"]["status"]["failed"] == 0


def test_a_budget_is_never_overridden_for_a_priority():
    lab = Lab(
        1, pod("low", of("a", app="x"), gpus=8), budget("b", 0, app="x"), a=100, spec={"overrideBudgetsAfter": "1s"}
    )
    assert not lab.add(pod("high", of("a"), gpus=8, priority=9)).wait(600).evicted


def test_pods_that_are_not_preemptible_start_only_within_the_guarantee_and_are_never_evicted():
    lab = Lab(2, policy("prod", preemptible=False), *pods("a", 3, labels={"job": "prod"}, gpus=4), a=50, b=50)
    (waiting,) = {"a-0", "a-1", "a-2"} - lab.placed().keys()
    assert 'such pods of queue "a" must fit in its guarantee of 8 nvidia.com/gpu' in lab.says(waiting)
    lab.add(queue("a", gpu=0), queue("b", gpu=100), *gang("b", 2, labels=of("b"), gpus=8))
    assert not lab.add(pod("boss", of("a"), gpus=8, priority=9, **on(lab.node_of("a-0")))).wait(600).evicted
    assert "is not preemptible" in lab.says("b-0")


def test_a_pod_that_is_not_preemptible_stays_when_its_node_changes_partition_and_never_borrows():
    lab = Lab(1, policy("prod", preemptible=False), pod("prod", of(job="prod"), gpus=4), spec={"exclusive": False})
    assert not lab.add(pod("guest", {"job": "prod"}, gpus=1)).node_of("guest")
    lab.add(partition("other", nodeNames=["n0"], priority=1, reclaim=True))
    assert not lab.add(pod("owner", {"heddle.dev/partition": "other"}, gpus=8)).wait(60).evicted


def test_a_policy_protects_running_pods_too_but_relabelling_gets_no_more_than_the_guarantee():
    lab = Lab(2, *pods("a", 4, gpus=4), a=50, b=50).add(policy("prod", preemptible=False))
    for number in range(4):
        lab.edit("Pod", f"a-{number}", {"metadata": {"labels": {"job": "prod"}}})
    assert len(lab.add(*pods("b", 1, gpus=8)).finish_evictions().evicted) == 2
    assert len(lab.add(pod("boss", of("a"), gpus=4, priority=9)).wait(60).evicted) == 2


def test_min_runtime_delays_an_eviction_by_just_that_long():
    lab = Lab(1, policy("p", minRuntime="10m"), pod("young", of("a", job="p"), gpus=8), a=0, b=100).add(*pods("b", 1))
    assert "default/young has not run for its minRuntime" in lab.says("b-0")
    assert not lab.wait(590).restart().wait(5).evicted
    assert lab.wait(5).evicted == ["young"]


@pytest.mark.parametrize("first", ["a", "b"])
@pytest.mark.parametrize("pause", [0, 50])
def test_pinned_jobs_and_larger_gangs_of_two_queues_do_not_evict_each_other_in_turn(first, pause):
    lab = Lab(2, a={GPU: 8}, b={GPU: 8}, live=True)
    for kind in ("gang", "pinned"):
        for team in sorted("ab", key=lambda team: team != first):
            whole = {"heddle.dev/gang": team, "heddle.dev/gang-size": "2"}
            job = batch_job(f"{team}-gang", 2, of(team) | whole, gpus=8, priority=5)
            lab.put(job if kind == "gang" else batch_job(f"{team}-pinned", 1, of(team), gpus=8, **on("n0")))
            if pause:
                lab.wait(pause)
    assert len(lab.wait(7200).evicted) == (2 if pause else 0)
    assert ["pinned" in name for name in lab.running()] == [True]


def test_the_message_says_what_really_stands_in_the_way():
    off = Lab(2, *pods("a", 16), a=50, b=50, spec={"reclaim": False}).add(*pods("b", 1)).wait(1)
    assert off.says("b-0").endswith(
        'Queue "b" uses 0 nvidia.com/gpu on a guarantee of 8. Other queues are above theirs, but reclaim is off in '
        'partition "gpu".'
    )
    lab = Lab(2, *pods("a", 8), *pods("b", 8), *pods("a", 5, "sweep"), a=50, b=50).add(pod("bob", of("a"), gpus=2))
    assert lab.says("bob").endswith("reclaims nothing from other queues. Pods of its queue that are ahead of it: 5.")
    assert (
        lab.add(pod("huge", of("b"), gpus=16))
        .says("huge")
        .endswith('It can never fit on the present nodes of partition "gpu": the largest has 8 nvidia.com/gpu.')
    )
    assert "even empty, they have room for 2 of 3" in lab.add(*gang("g", 3, labels=of("b"), gpus=5)).says("g-0")


def test_a_message_names_no_job_of_another_namespace():
    lab = Lab(1, namespace("theirs"), *pods("a", 1, gpus=4), a=100)
    lab.add(*gang("secret", 2, labels=of("a"), gpus=4, namespace="theirs")).wait(1).add(pod("mine", of("a"), gpus=1))
    assert 'kept for a job of queue "a"' in lab.says("mine")


def test_a_pod_charged_to_default_moves_to_the_queue_that_later_admits_it():
    lab = Lab(1, pod("early", of(), gpus=8)).add(queue("nlp", gpu=100))
    assert lab.figures("nlp")["used"] == lab.restart().figures("nlp")["used"] == 8


def test_a_node_that_node_names_cannot_get_is_a_conflict():
    world = World(node("n", {"pool": "a"}), partition("a")).add(partition("b", nodeNames=["n"]))
    status = world.status("Partition", "b")
    assert (status["reason"], 'stays in partition "a"' in status["message"]) == ("Conflict", True)
    assert world.add(partition("b", nodeNames=["n"], priority=1)).status("Partition", "b")["status"] == "True"


def test_jobs_that_are_each_above_in_another_resource_do_not_evict_each_other():
    lab = Lab(2, pod("c", of("c"), gpus=8, cpu=1), a=25, b=25, c=50, live=True)
    lab.add(batch_job("x", 1, of("a"), gpus=4, cpu=28, memory="32Gi")).wait(10)
    assert not lab.add(batch_job("y", 1, of("b"), gpus=4, cpu=8, memory="100Gi")).wait(600).evicted


def test_nor_do_gangs_that_are_each_above_in_another_partition():
    def spanning(name, team, home, away):
        own = of(team) | {"heddle.dev/gang": name, "heddle.dev/gang-size": "2"}
        return [batch_job(f"{name}-{at}", 1, own | {PARTITION: at}, gpus=gpus) for at, gpus in ((home, 8), (away, 4))]

    second = node("m", {"pool": "two"}, gpus=8), partition("two", reclaim=True)
    lab = Lab(1, *second, queue("a", gpu=100, two=0), queue("b", gpu=0, two=100), live=True)
    assert (
        not lab.add(*spanning("x", "a", "gpu", "two")).wait(10).add(*spanning("y", "b", "two", "gpu")).wait(600).evicted
    )


def test_a_job_does_not_start_above_its_memory_guarantee_only_to_be_reclaimed():
    lab = Lab(1, pod("old", of("c"), cpu=32, gpus=8), a=50, b=50, c=0, live=True)
    lab.add(
        batch_job("big", 1, of("a"), gpus=4, cpu=16, memory="120Gi"),
        batch_job("prep", 1, of("b"), cpu=8, memory="32Gi"),
    )
    assert (lab.wait(300).evicted, lab.running()) == (["old"], ["prep-0"])


def test_a_gang_takes_its_guarantee_from_a_sibling_and_from_outside_their_parent_at_once():
    tree = queue("a", parent="eng", gpu=50), queue("b", parent="eng", gpu=50)
    lab = Lab(4, *tree, eng=50, ops=50).add(*pods("b", 12)).add(*pods("ops", 20))
    lab.add(*gang("job", 8, labels=of("a"), gpus=1)).finish_evictions()
    assert [len(lab.placed(prefix)) for prefix in ("job", "b", "ops")] == [8, 8, 16]


def test_one_member_that_is_not_preemptible_holds_its_gang_to_the_guarantee():
    members = [*gang("g", 3, 1, labels=of("a", job="p"), cpu=1), *gang("g", 3, 2, 1, labels=of("a"), gpus=8)]
    assert not Lab(2, policy("p", preemptible=False), *members, a=25, b=75).placed()
    late = Lab(2, *members, a=25, b=75).add(policy("p", preemptible=False))
    assert len(late.add(*pods("b", 1, gpus=8)).evicted) == 3


@pytest.mark.parametrize(
    ("in_the_way", "shares"),
    [
        (pods("a", 1, gpus=0, cpu=30), {"a": {GPU: 0}, "b": {GPU: 8}}),
        (pods("a", 1, gpus=0, cpu=1, affinity=apart(RACK, **{QUEUE: "b"})), {"a": 0, "b": 100}),
        (pods("a", 110, gpus=0, cpu="10m"), {"a": 0, "b": 100}),
    ],
    ids=["cpus", "anti-affinity", "pod slots"],
)
def test_pods_without_gpus_and_without_a_guarantee_make_way_for_a_gpu_guarantee(in_the_way, shares):
    lab = Lab(1, *in_the_way, **shares).add(pod("job", of("b"), gpus=8, cpu=8))
    assert (len(lab.evicted), lab.finish_evictions().node_of("job")) == (1, "n0")


@pytest.mark.parametrize(
    ("theirs", "own"),
    [
        ({}, {"affinity": apart(RACK, k="v")}),
        ({"affinity": apart(RACK, **{QUEUE: "b"})}, {}),
        ({"annotations": {"heddle.dev/tags": "x"}}, {"annotations": {"heddle.dev/placement": "NOTIN,RACK,all/x"}}),
    ],
)
def test_victims_may_be_elsewhere_in_the_rack(theirs, own):
    lab = Lab(2, *pods("a", 2, labels={"k": "v"}, gpus=8, **theirs), a=0, b=100).add(pod("job", of("b"), gpus=8, **own))
    assert len(lab.wait(12).evicted) == 2
    assert lab.diagnosis("job").condition == "Preempting"
    assert lab.finish_evictions().node_of("job")


def test_pods_that_share_a_claim_are_reclaimed_together():
    lab = Lab(0, *with_dra([node("d", {"pool": "gpu"}, gpus=8)]), a=0, b=100, live=True)
    ResourceClaimController(lab.api, lab.clock)
    lab.add(resource_claim("shared", devices(8)), *pods("a", 2, gpus=0, cpu=1, resourceClaims=claiming("shared"))).wait(
        2
    )
    lab.add(resource_claim("own", devices(4)), pod("job", of("b"), cpu=1, resourceClaims=claiming("own")))
    assert lab.wait(60).running() == ["job"]


def test_nor_is_one_evicted_because_its_nodes_quick_pods_turn_out_to_be_protected():
    first = [
        pod("slow", of("a"), gpus=4, terminationGracePeriodSeconds=86_400),
        pod("guarded", of("a", app="x"), gpus=4),
    ]
    lab = Lab(2, budget("b", 0, app="x"), *first, pod("quick", of("a"), gpus=8, priority=9), a=0, b=100)
    assert lab.add(*pods("b", 1)).evicted == ["quick"]


def test_a_small_victim_does_not_use_up_the_surplus_that_a_larger_one_needs():
    lab = Lab(1, *pods("a", 2, "large", gpus=2), *pods("a", 2, "small"), a={GPU: 5}, b={GPU: 3}).add(
        pod("x", of("b"), gpus=1)
    )
    lab.add(queue("a", gpu={GPU: 5}), node("n1", {"pool": "gpu"}, gpus=1), queue("b", gpu={GPU: 4}))
    assert [name[:5] for name in lab.add(pod("job", of("b"), gpus=3)).evicted] == ["large"]


def test_a_job_that_only_awaits_such_a_pod_takes_a_quicker_way_when_one_opens():
    lab = Lab(2, *pods("a", 2, labels={"app": "x"}, gpus=8), budget("b", 0, app="x"), a=0, b=100)
    lab.edit("Pod", "a-0", {"metadata": {"deletionTimestamp": timestamp(lab.now + 86_400)}})
    assert lab.add(*pods("b", 1)).wait(60).diagnosis("b-0").condition == "Preempting"
    assert lab.remove("PodDisruptionBudget", "b").wait(6).evicted == ["a-1"]
