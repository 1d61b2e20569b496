from heddle.descheduler import misplaced
from tests.builders import budget, member, node, partition, policy
from tests.unit.world import World


def worker(name, on, labels=None, **fields):
    return member(name, "a", labels={"job": "a"} | (labels or {}), on=on, **fields)


def evicting(**spec):
    return policy("a", duringExecution="Evict", **spec)


def needs_ssd(*others):
    return World(node("n"), node("ssd", {"disk": "ssd"}), worker("p", "n"), evicting(placement="disk=ssd"), *others)


def test_a_pod_is_moved_after_five_minutes_of_unbroken_violation():
    world = needs_ssd().wait(200).add(node("n", {"disk": "ssd"})).wait(3).add(node("n")).wait(3)
    assert not world.wait(295).evicted
    assert world.wait(6).evicted == ["p"]


def test_by_default_a_running_pod_stays():
    assert not needs_ssd(policy("a", placement="disk=ssd")).wait(400).wait(400).evicted


def test_a_pod_stays_until_its_replacement_would_fit():
    world = World(
        node("n"),
        node("ssd", {"disk": "ssd"}, cpu=1),
        worker("p", "n", cpu=1),
        worker("q", "n", cpu=1),
        evicting(placement="disk=ssd"),
    )
    assert len(world.wait(400).evicted) == 1
    world.finish_evictions().add(worker("replacement", None, cpu=1))
    assert len(world.wait(400).evicted) == 1


def test_the_fewest_and_cheapest_pods_go_to_mend_a_limit():
    pods = [
        worker("driver", "n", {"spark-role": "driver"}),
        worker("high", "n", priority=5),
        worker("x", "n"),
        worker("y", "n"),
    ]
    world = World(node("n"), node("m"), node("o"), *pods, evicting(maxPer={"node": 2}))
    assert sorted(world.wait(400).wait(400).evicted) == ["x", "y"]


def test_a_pod_outside_its_partition_is_moved():
    world = World(
        node("n"), node("gpu", {"pool": "gpu"}), partition("gpu"), worker("p", "n"), evicting(partition="gpu")
    )
    assert world.wait(400).evicted == ["p"]


def test_a_disruption_budget_steers_the_choice():
    pods = [worker("guarded", "n", {"app": "db"}), worker("other", "n", priority=1)]
    assert World(node("n"), node("m"), *pods, budget("db", 0, app="db"), evicting(maxPer={"node": 1})).wait(
        400
    ).evicted == ["other"]


def test_the_blast_radius_holds():
    objects = (each for number in range(10) for each in (node(f"n{number}"), worker(f"p{number}", f"n{number}")))
    world = World(node("ssd", {"disk": "ssd"}), *objects, evicting(placement="disk=ssd"))
    assert len(world.wait(400).wait(400).evicted) == 3
    world.clock.now += 3600
    assert len(world.wait(3).evicted) == 6


def test_exempt_pods_are_spared():
    assert needs_ssd(worker("system", "n", namespace="kube-system"), worker("agent", "n", owner="DaemonSet/d")).wait(
        400
    ).evicted == ["p"]


def test_a_pod_that_can_move_is_found_behind_more_hopeless_ones_than_one_piece_holds(monkeypatch):
    monkeypatch.setattr(misplaced, "_PODS", 3)
    stuck = [worker(f"large-{each}", "n", cpu=f"{2000 + each}m") for each in range(10)]
    small = worker("small", "n", cpu=1, priority=5)
    world = World(node("n"), node("ssd", {"disk": "ssd"}, cpu=1), *stuck, small, evicting(placement="disk=ssd"))
    for _ in range(290):
        world.wait(1)
    assert not world.evicted
    for _ in range(40):
        world.wait(1)
    assert world.evicted == ["small"]


def test_a_round_forgets_its_findings_when_the_policy_changes(monkeypatch):
    monkeypatch.setattr(misplaced, "_PODS", 1)
    pods = [worker(f"p{each}", "n") for each in range(4)]
    world = World(node("n"), node("ssd", {"disk": "ssd"}), *pods, evicting(placement="disk=ssd"))
    for _ in range(400):
        if world.wait(1).evicted:
            break
    assert len(world.add(policy("a")).wait(3).wait(3).wait(400).evicted) == 1


def test_a_pod_whose_own_constraint_goes_during_a_round_stays(monkeypatch):
    monkeypatch.setattr(misplaced, "_EVICTIONS", 1)
    pods = [worker(name, "n", placement="disk=ssd", priority=rank) for rank, name in enumerate("pq")]
    world = World(node("n"), node("ssd", {"disk": "ssd"}), *pods, evicting()).wait(300)
    while not world.evicted:
        world.wait(1)
    world.edit("Pod", "q", {"metadata": {"annotations": {"heddle.dev/placement": None}}})
    assert world.wait(3).evicted == ["p"]


def test_frequent_changes_do_not_keep_a_round_from_ending(monkeypatch):
    monkeypatch.setattr(misplaced, "_PODS", 1)
    world = needs_ssd(*(worker(f"fine-{number}", "ssd") for number in range(9)))
    for number in range(60):
        world.wait(10).add(policy("other", priority=number))
    assert world.evicted == ["p"]
