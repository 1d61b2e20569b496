import gc

import pytest

from heddle.model.effects import Evict
from heddle.model.errors import ApiError
from heddle.scheduler.preemption.victims import VictimSearch
from heddle.simulator.simulator import Delivery
from tests.builders import (
    GPU,
    HOST,
    QUEUE,
    apart,
    attribute,
    budget,
    container,
    near,
    node,
    partition,
    plain_pod,
    pod,
    policy,
    queue,
    tolerate,
)
from tests.unit.test_queues import gpu_nodes, job, jobs, running
from tests.unit.world import World


def filled(*sizes, gpus=8):
    """Each node's pods, by their GPUs."""
    pods = (
        pod(f"n{at}-{number}", gpus=size, on=f"n{at}")
        for at, each in enumerate(sizes)
        for number, size in enumerate(each)
    )
    return World(*(node(f"n{at}", gpus=gpus) for at in range(len(sizes))), *pods)


def urgent(name="urgent", gpus=1, **fields):
    return pod(name, **{"gpus": gpus, "priority": 10} | fields)


def teams(nodes=2, **shares):
    return World(
        *gpu_nodes(nodes), partition("gpu", reclaim=True), *(queue(name, gpu=share) for name, share in shares.items())
    )


def test_the_fewest_and_smallest_victims_go():
    assert filled([4, 1, 1, 1, 1], [2, 2, 2, 2]).add(urgent(gpus=4)).evicted == ["n0-0"]
    assert filled([4, 3, 1], [8]).add(urgent(gpus=1)).evicted == ["n0-2"]


def test_lower_priorities_go_before_fewer_pods_and_drivers_last():
    world = World(
        node("a", gpus=2),
        node("b", gpus=2),
        pod("one", gpus=2, on="a", priority=5),
        *(pod(f"x{n}", gpus=1, on="b") for n in range(2)),
    )
    assert sorted(world.add(urgent(gpus=2)).evicted) == ["x0", "x1"]
    world = World(
        node("n", gpus=2),
        pod("driver", {"spark-role": "driver"}, gpus=1, on="n"),
        pod("worker", gpus=1, on="n", priority=5),
    )
    assert world.add(urgent()).evicted == ["worker"]


@pytest.mark.parametrize(
    "claimant",
    [
        urgent(priority=0),
        urgent(preemptionPolicy="Never"),
        urgent(labels={QUEUE: "other"}),
        urgent(gpus=9),
        urgent(affinity=near(HOST, app="absent")),
    ],
    ids=["equal", "never", "another queue", "fits nowhere", "affinity unmet"],
)
def test_nobody_is_evicted_without_the_right_or_for_nothing(claimant):
    assert not filled([1, 1], [1, 1], gpus=2).add(queue("a"), queue("other"), claimant).wait(60).evicted


def test_a_profile_can_switch_preemption_off():
    config = {"profiles": [{"plugins": {"postFilter": {"disabled": [{"name": "DefaultPreemption"}]}}}]}
    assert not World(node("n", gpus=1), pod("low", gpus=1, on="n"), urgent(), config=config).evicted


def test_agents_and_exempt_pods_are_spared():
    world = World(
        node("n", gpus=2),
        plain_pod("agent", gpus=1, on="n", owner="DaemonSet/d"),
        plain_pod("system", gpus=1, on="n", namespace="kube-system"),
    )
    assert not world.add(urgent()).evicted


def test_a_pod_that_is_in_the_way_for_another_reason_is_the_victim():
    world = World(node("n"), pod("bystander", on="n"), pod("noisy", {"app": "noisy"}, on="n", priority=1))
    assert world.add(urgent(gpus=0, affinity=apart(HOST, app="noisy"))).evicted == ["noisy"]


def test_the_pod_that_a_claimant_needs_is_not_evicted_for_it():
    world = World(node("n", gpus=1), pod("db", {"app": "db"}, gpus=1, on="n"))
    assert not world.add(urgent(affinity=near(HOST, app="db"))).evicted


def test_priority_counts_at_the_queues_maximum_too():
    world = teams(1, a=(20, 20)).add(*jobs("a", 2)).add(job("urgent", "a", priority=1))
    assert len(world.evicted) == 1
    assert world.finish_evictions().node_of("urgent")


def test_freed_room_is_held_for_the_claimant_also_across_a_restart():
    world = filled([4, 4]).add(urgent(gpus=8))
    assert world.diagnosis("urgent").condition == "Preempting"
    world.edit("Pod", "urgent", {"status": {"nominatedNodeName": "n0"}}).remove("Pod", "n0-0").add(
        pod("replacement", gpus=4)
    )
    assert not world.restart().wait(6).node_of("replacement")
    assert world.finish_evictions().placed() == {"urgent": "n0"}
    assert len(world.evicted) == 2


def test_each_victim_is_credited_once_and_its_spare_room_is_not_wasted():
    assert len(filled([1, 1], gpus=2).add(urgent("a"), urgent("b")).wait(20).evicted) == 2
    world = filled([4, 4]).add(*(urgent(f"u{number}") for number in range(4)))
    assert len(world.evicted) == 1
    assert len(world.finish_evictions().placed("u")) == 4


def test_a_hold_goes_with_its_pod():
    world = filled([4, 4]).add(urgent(gpus=8)).remove("Pod", "n0-0").add(pod("small", gpus=1))
    assert world.remove("Pod", "urgent").node_of("small") == "n0"


def test_a_higher_priority_takes_held_room_over():
    world = filled([8]).add(urgent(gpus=8)).add(urgent("top", gpus=8, priority=99))
    assert world.finish_evictions().placed() == {"top": "n0"}


def test_a_victim_that_never_ends_is_given_up_on():
    world = filled([8], [8]).add(urgent(gpus=8))
    assert len(world.wait(85).evicted) == 1
    assert len(world.wait(10).wait(5).evicted) == 2


def test_it_backs_off_when_another_scheduler_takes_the_room():
    world = filled([8]).add(urgent(gpus=8))
    for number, calm in enumerate([5, 10, 20]):
        world.put(plain_pod(f"intruder-{number}", gpus=8, on="n0")).finish_evictions().wait(calm - 1)
        assert len(world.evicted) == number + 1
        assert len(world.wait(1).evicted) == number + 2


def test_a_disruption_budget_is_never_broken_and_the_pod_says_so():
    guarded = [pod(f"db{number}", {"app": "db"}, gpus=1, on="n") for number in range(2)]
    world = World(node("n", gpus=2), *guarded, budget("db", 1, app="db")).add(urgent(gpus=2))
    assert not world.evicted
    assert "PodDisruptionBudget default/db does not allow it" in world.diagnosis("urgent").message
    assert len(world.add(budget("db", 2, app="db")).wait(3).evicted) == 2


def test_a_refused_eviction_sends_the_claimant_elsewhere():
    def refuse_the_first(request):
        if isinstance(request.effect, Evict) and not refused:
            refused.append(request.effect.body["metadata"]["name"])
            return Delivery(arrives=False, error=ApiError(429, "no"))
        return Delivery()

    world, refused = filled([8], [8]), []
    world.deliver = refuse_the_first
    assert set(world.add(urgent(gpus=8)).wait(5).evicted) == {"n0-0", "n1-0"} - set(refused)


def test_a_batch_preempts_too():
    pods = [urgent(f"u{number}", labels={"job": "a"}) for number in range(2)]
    world = filled([1, 1], gpus=2).add(policy("a", app="x", handler="Processor"), *pods).wait(1)
    assert world.finish_evictions().placed().keys() == {"u0", "u1"}


def test_two_teams_converge_on_their_shares_with_the_fewest_evictions():
    world = teams(a=60, b=40).add(*jobs("a", 30)).add(*jobs("b", 30))
    assert len(world.evicted) == 8
    assert running(world.finish_evictions().wait(600).wait(600)) == {"a": 12, "b": 8}
    assert len(world.evicted) == 8


def test_a_victim_queue_with_no_share_does_not_win_the_room_back():
    world = teams(1, a=0, b=100).add(job("a-0", "a", gpus=5), job("a-1", "a", gpus=5)).add(job("b-0", "b", gpus=10))
    world.remove("Pod", "a-0").add(job("a-2", "a", gpus=5, priority=99))
    assert running(world.finish_evictions()) == {"b": 1}


def test_two_queues_that_reclaim_at_once_each_get_a_victim():
    world = teams(1, a=0, b=50, c=50).add(*jobs("a", 2, gpus=5)).add(job("b-0", "b", gpus=5), job("c-0", "c", gpus=5))
    assert running(world.finish_evictions()) == {"b": 1, "c": 1}


def test_only_a_job_within_its_guarantee_reclaims_and_only_from_a_queue_above_its_own():
    assert teams(1, a=50, b=50).add(job("a-0", "a", gpus=8)).add(job("b-0", "b", gpus=4)).evicted == ["a-0"]
    assert not teams(1, a=50, b=50).add(job("a-0", "a", gpus=8)).add(job("b-0", "b", gpus=6)).evicted
    assert not teams(1, a=10, b=10, idle=80).add(*jobs("a", 9), *jobs("b", 1)).add(*jobs("b", 5, start=1)).evicted


def test_a_queue_at_its_gpu_guarantee_loses_no_gpu_for_being_over_in_cpu():
    world = teams(1, a=50, b=30, c=20).add(*jobs("a", 5, cpu=150), *jobs("c", 5, priority=9)).add(*jobs("b", 3))
    assert {name[0] for name in world.evicted} == {"c"}


def test_a_team_keeps_what_its_idle_sibling_lends_it_against_outsiders():
    tree = [queue("x", parent="eng", gpu=50), queue("y", parent="eng", gpu=50)]
    world = (
        teams(1, eng=60, ops=20, other=20)
        .add(*tree)
        .add(*jobs("x", 6), *jobs("other", 4, priority=9))
        .add(*jobs("ops", 2))
    )
    assert {name.partition("-")[0] for name in world.evicted} == {"other"}
    assert running(world.finish_evictions().add(*jobs("y", 3)).finish_evictions()) == {
        "x": 3,
        "y": 3,
        "ops": 2,
        "other": 2,
    }


def test_borrowers_go_before_queues_above_their_guarantee():
    world = teams(1, a=50, b=50).add(plain_pod("borrower", gpus=1, on="g0", priority=99), *jobs("a", 9))
    assert world.add(*jobs("b", 1)).evicted == ["borrower"]


def test_the_init_peak_stays_charged_for_the_pods_whole_life():
    first = pod("first", gpus=1, initContainers=[container("init", {GPU: 8})])
    assert World(node("n", gpus=8), first).add(pod("second", gpus=1)).placed().keys() == {"first"}


def draining(*objects, most=1):
    return World(
        *map(node, "abc"), *objects, attribute("d", nodeNames=list("abc"), drain={"maxNodes": most}, allowShutOut=["*"])
    ).wait(1)


def test_a_drain_taints_every_node_and_empties_a_few_at_a_time():
    world = draining(*(pod(name, on=name) for name in "abc"), plain_pod("agent", on="a", owner="DaemonSet/d"), most=2)
    assert all(world.taints(name) == {"heddle.dev/drain=:NoSchedule"} for name in "abc")
    assert world.wait(60).evicted == ["a", "b"]
    assert world.status("NodeAttribute", "d")["drain"] == {"drained": 0, "draining": ["a", "b"], "blockers": []}
    assert world.remove("Pod", "a").wait(1).evicted == ["a", "b", "c"]
    assert world.finish_evictions().wait(1).status("NodeAttribute", "d")["status"] == "True"
    assert not world.add(pod("stubborn", tolerations=[{"operator": "Exists"}])).node_of("stubborn")


def test_a_drain_names_its_blockers_and_keeps_the_driver_until_they_are_gone():
    world = draining(
        pod("db", {"app": "db"}, on="a"), pod("driver", {"spark-role": "driver"}, on="a"), budget("db", 0, app="db")
    )
    status = world.status("NodeAttribute", "d")
    assert (world.evicted, status["reason"]) == ([], "DrainBlocked")
    assert status["drain"]["blockers"] == ["default/db: PodDisruptionBudget default/db does not allow it"]
    assert world.remove("PodDisruptionBudget", "db").wait(1).evicted == ["db", "driver"]


def test_a_drain_does_not_chase_a_pod_that_keeps_coming_back():
    world = draining().wait(5).add(plain_pod("back", on="a", tolerations=[tolerate("heddle.dev/drain")])).wait(5)
    assert (world.evicted, world.status("NodeAttribute", "d")["reason"]) == ([], "DrainBlocked")


def test_a_search_for_victims_is_freed_without_the_garbage_collector():
    world = World(node("n", gpus=1), pod("low", gpus=1))
    gc.collect()
    gc.disable()
    try:
        assert world.add(urgent(gpus=1)).evicted == ["low"]
        assert not [each for each in gc.get_objects() if type(each) is VictimSearch]
    finally:
        gc.enable()
