"""Many waiting pods: what they cost, and that the short cuts change no outcome."""

from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from heddle.scheduler.cycle import CycleRunner
from heddle.scheduler.queue import scheduling_queue
from tests.builders import HOST, QUEUE, apart, namespace, near, node, partition, pod, policy, queue
from tests.unit.world import World

JOBS = 300


def attempts(action):
    with patch.object(CycleRunner, "schedule", autospec=True, side_effect=CycleRunner.schedule) as schedule:
        action()
    return schedule.call_count


def full_cluster(waiting, *objects):
    world = World(node("n", gpus=2), *objects, pod("a", gpus=1), pod("b", gpus=1))
    for number in range(JOBS):
        world.wait(1).add(waiting(number))
    # The first few were parked one by one, and join their failure class when they are next tried.
    return world.remove("Pod", "a")


@pytest.mark.parametrize(
    "waiting",
    [
        lambda number: pod(f"job-{number}", gpus=1, owner=f"Job/j{number}"),
        lambda number: pod(f"job-{number}", {"index": str(number)}, gpus=1, owner="Job/indexed"),
        lambda number: pod(f"job-{number}", gpus=1, cpu=f"{1000 + number}m"),
    ],
)
def test_a_freed_gpu_goes_to_the_oldest_job_and_the_others_are_not_tried(waiting):
    world = full_cluster(waiting)
    assert attempts(lambda: world.remove("Pod", "b")) == 2
    assert set(world.placed()) == {"job-0", "job-1"}
    assert "insufficient nvidia.com/gpu" in world.diagnosis(f"job-{JOBS - 1}").message
    assert len(world.add(node("large", cpu=1000, gpus=100)).wait(1).placed()) == 102


def test_the_same_holds_at_a_queues_maximum():
    world = full_cluster(
        lambda number: pod(f"job-{number}", gpus=1, owner=f"Job/j{number}"),
        node("spare", gpus=2),
        queue("q", default=(50, 50)),
    )
    assert attempts(lambda: world.remove("Pod", "b")) == 2
    assert world.diagnosis("job-2").condition == "QueueFull"


def test_a_new_namespace_has_no_pod_tried_again():
    world = full_cluster(lambda number: pod(f"job-{number}", gpus=1, owner=f"Job/j{number}"))
    assert attempts(lambda: world.add(namespace("new"))) == 0


def test_labels_that_a_namespace_had_while_empty_are_not_taken_for_unchanged():
    naming = policy("p", namespaceSelector={"matchLabels": {"team": "a"}}, tags=["a"])
    world = World(node("n"), naming, namespace("team", {"team": "a"}), pod("other"))
    world.add(namespace("team", {"team": "b"}), pod("p", namespace="team", on="n"), namespace("unused"))
    world.add(namespace("team", {"team": "a"}))
    assert world.engine.cluster.allocations[world.uid("p")].decision.tags == ("a",)


def test_the_line_keeps_nothing_of_pods_that_left_a_parked_failure_class():
    world = full_cluster(lambda number: pod(f"job-{number}", gpus=1, owner=f"Job/j{number}"))
    world.remove("Pod", *(f"job-{number}" for number in range(2, JOBS)))
    assert len(world.engine.scheduler.queue._order._followers) < 10


pods = st.fixed_dictionaries(
    {
        "gpus": st.sampled_from([0, 1, 1, 2]),
        "cpu": st.sampled_from([1, 3, 5]),
        "priority": st.sampled_from([0, 0, 0, 5]),
        "owner": st.sampled_from([None, "Job/a", "Job/b", "Job/c"]),
        "labels": st.fixed_dictionaries({QUEUE: st.sampled_from(["fifo", "fair"]), "x": st.sampled_from("ab")}),
        "affinity": st.sampled_from([{}, {}, {}, apart(HOST, x="a")]),
    }
)


@given(st.lists(pods | pods | st.integers(0, 5), min_size=25, max_size=45), st.booleans())
def test_failure_classes_change_neither_which_pods_start_nor_which_are_evicted(steps, reclaim):
    def play(classes_from):
        queues = queue("fifo", default=(40, 75)), queue("fair", default=60, ordering="Fair")
        world, history = World(node("n", cpu=12, gpus=4), partition("default", reclaim=reclaim), *queues), []
        with patch.object(scheduling_queue, "FAILURE_CLASSES_FROM", classes_from):
            for number, step in enumerate(steps):
                if isinstance(step, dict):
                    world.add(pod(f"p{number}", **step))
                else:
                    world.remove("Pod", *list(world.placed())[step : step + 1])
                history.append((sorted(world.wait(1).finish_evictions().wait(1).placed()), sorted(world.evicted)))
        return history

    assert play(0) == play(len(steps) + 1)


def test_a_pod_preempts_as_soon_as_freed_room_and_victims_together_will_do():
    running = pod("equal", gpus=1, priority=5), pod("low", gpus=1)
    world = World(node("n", gpus=2), *running).add(pod("urgent", gpus=2, priority=5))
    assert not world.evicted
    assert world.remove("Pod", "equal").evicted == ["low"]


def test_a_queue_reclaims_as_soon_as_freed_room_and_victims_together_will_do():
    queues = queue("a", default=75), queue("b", default=25)
    world = World(node("n", gpus=4), partition("default", reclaim=True), *queues, namespace("kube-system"))
    world.add(pod("system", gpus=2, namespace="kube-system", on="n"))
    world.add(*(pod(f"b-{number}", {QUEUE: "b"}, gpus=1) for number in range(2))).add(pod("a", {QUEUE: "a"}, gpus=3))
    assert not world.evicted
    assert len(world.remove("Pod", "system").evicted) == 1


def behind(world, **fields):
    """Enough Jobs to form a failure class, each younger than the pods that already wait."""
    for number in range(80):
        world.wait(1).add(pod(f"job-{number}", owner=f"Job/j{number}", **fields))
    return world.wait(400)


def test_a_default_spread_that_stops_one_pod_does_not_stop_those_it_does_not_apply_to():
    by_zone = {"maxSkew": 9, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
    args = {"defaultingType": "List", "defaultConstraints": [by_zone]}
    config = {"profiles": [{"pluginConfig": [{"name": "PodTopologySpread", "args": args}]}]}
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "s", "namespace": "default"}}
    world = World(node("n", gpus=1), service | {"spec": {"selector": {"app": "web"}}}, pod("a", gpus=1), config=config)
    behind(world.add(pod("web", {"app": "web"}, gpus=1)), gpus=1)
    assert world.remove("Pod", "a").wait(1).placed() == {"job-0": "n"}


def test_a_pod_that_needs_its_victims_company_does_not_speak_for_those_that_do_not():
    urgent = {"gpus": 2, "priority": 5, "affinity": near(HOST, role="db")}
    world = World(node("n", gpus=2), pod("db", {"role": "db"}, gpus=1), pod("equal", gpus=1, priority=5))
    behind(world.add(pod("client", **urgent)), labels={"role": "db"}, **urgent)
    assert world.remove("Pod", "equal").wait(1).evicted == ["db"]


def test_a_message_is_brought_up_to_date_after_the_first_pod_of_its_class_has_gone():
    world = behind(World(node("n")), gpus=1).add(pod("sibling", gpus=1, owner="Job/j70")).remove("Pod", "job-70")
    assert world.add(node("m")).wait(301).diagnosis("sibling").message.startswith("0/2 nodes")


def test_a_pod_reclaims_as_soon_as_another_queue_goes_above_its_guarantee():
    def theirs(name, on):
        return pod(name, {QUEUE: "b"}, gpus=1, nodeSelector={HOST: on})

    shares = partition("default", reclaim=True), queue("a", default=75), queue("b", default=25)
    world = World(node("big", gpus=4), node("other", gpus=2), node("spare", gpus=2), *shares)
    world.add(theirs("in-the-way", "big"), theirs("second", "other")).add(pod("claimant", {QUEUE: "a"}, gpus=4))
    assert not world.evicted
    assert world.add(theirs("third", "other")).wait(1).evicted == ["in-the-way"]
