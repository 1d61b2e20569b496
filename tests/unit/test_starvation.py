"""Nothing starves, no room is held in vain, and what is held is not shown as used."""

import pytest

from heddle.engine import measures
from tests.builders import GPU, RACK, apart, gang, job_of, pod, policy, queue
from tests.unit.lab import Lab, lasting, of, on, pods

SHORT, LONG = (300, 900), (3600, 14_400)


def busy(durations, nodes=3, **fields):
    lab = Lab(nodes, live=True, **fields)
    lab.stream("a", durations, durations[1])
    return lab


@pytest.mark.parametrize("reclaim", [False, True])
@pytest.mark.parametrize("durations", [SHORT, LONG])
@pytest.mark.parametrize(
    "big",
    [
        gang("big", 2, labels=of("a"), gpus=8),
        [pod("big-0", of("a"), gpus=8)],
        [pod("big-0", of("a"), gpus=8, priority=9, preemptionPolicy="Never")],
    ],
    ids=["gang", "pod", "never"],
)
def test_a_large_job_starts_behind_a_stream_of_small_pods(big, durations, reclaim):
    lab = busy(durations, a=100, spec={"reclaim": reclaim}).add(*big)
    assert lab.stream("a", durations, 2 * durations[1], until="big-0")
    assert not lab.evicted


@pytest.mark.parametrize("share", [50, 10])
def test_so_does_one_of_another_team_without_reclaim(share):
    lab = busy(SHORT, a=50, b=share, spec={"reclaim": False}).add(pod("big", of("b"), gpus=8))
    assert lab.stream("a", SHORT, 1800, until="big")


@pytest.mark.parametrize("big", [gang("big", 2, labels=of("a"), gpus=4), [pod("big-0", of("a"), gpus=8)]])
def test_so_does_one_that_waits_on_its_queues_maximum(big):
    assert busy(SHORT, a=(50, 50)).add(*big).stream("a", SHORT, 1800, until="big-0")


def test_so_does_one_in_a_fair_queue_or_under_a_limit_on_applications():
    for settings in ({"ordering": "Fair"}, {"maxRunningApps": 10}):
        lab = busy(SHORT, nodes=2, a=100).add(queue("a", gpu=100, **settings), *gang("big", 2, labels=of("a"), gpus=8))
        assert lab.stream("a", SHORT, 3600, until="big-0"), settings


def test_a_reservation_survives_a_restart():
    lab = busy(SHORT, a=100).add(pod("big", of("a"), gpus=8))
    started = [lab.restart().stream("a", SHORT, 60, until="big") for _ in range(25)]
    assert any(started)


def test_a_reservation_moves_away_from_a_pod_that_goes_on_and_on():
    lab = Lab(2, pod("notebook", of("a"), gpus=1, **on("n0")), a=100, live=True).wait(86_400)
    lab.add(*pods("a", 8, "busy", **lasting(600), **on("n1")), pod("big", of("a"), gpus=8))
    assert lab.stream("a", SHORT, 7200, until="big")


def test_a_job_that_waits_for_long_does_not_keep_the_next_from_reserving():
    lab = Lab(2, pod("month", of("a"), gpus=7, **on("n0")), a=100, live=True)
    lab.add(pod("first", of("a"), gpus=8, **on("n0"))).stream("a", SHORT, 900)
    assert lab.add(pod("second", of("a"), gpus=8)).stream("a", SHORT, 7200, until="second")


@pytest.mark.parametrize("owner", ["ReplicaSet/x", "StatefulSet/x"])
def test_no_room_is_held_for_gangs_that_wait_on_an_endless_pod(owner):
    lab = Lab(4, pod("service", of("a"), gpus=1, owner=owner), a=100, live=True)
    lab.add(*gang("big", 4, labels=of("a"), gpus=8), *gang("bigger", 4, labels=of("a"), gpus=8)).wait(5)
    lab.stream("a", LONG, 3600)
    assert len(lab.running()) == 32


def test_pods_that_only_wait_their_turn_reserve_nothing():
    lab = busy(SHORT, a=100)
    assert "held" not in lab.figures("a")


def test_a_gang_label_does_not_put_a_job_before_older_pods_or_a_needier_queue():
    lab = Lab(1, *pods("a", 8, "first"), *pods("a", 1, "older"), a=100).add(*gang("g", 2, labels=of("a"), gpus=1))
    assert lab.wait(1).remove("Pod", "first-0").node_of("older-0")
    lab = Lab(1, *pods("a", 7), a=1, b=2, spec={"reclaim": False}).add(*pods("b", 3)).wait(1)
    lab.add(*gang("g", 8, labels=of("a"), gpus=1)).wait(1).remove("Pod", next(iter(lab.placed("a"))))
    assert len(lab.placed("b")) == 2


def test_what_is_held_is_a_figure_of_its_own():
    lab = Lab(1, pod("old", of("a"), gpus=4), a=100).add(queue("a", gpu=100, maxRunningApps=2))
    lab.add(*gang("g", 2, labels=of("a"), gpus=4)).wait(1)
    assert lab.figures("a") == {"guaranteed": 8, "maximum": 8, "used": 4, "held": 8}
    status = lab.status("Partition", "gpu")
    assert (status["gpus"], status["held"], lab.status("Queue", "a")["runningApps"]) == ("4/8", {GPU: "8"}, 1)
    for samples in (measures.partition_resources(lab.engine), measures.queue_resources(lab.engine)):
        shown = {labels[-1]: value for labels, value in samples if GPU in labels}
        assert (shown["used"], shown["held"]) == (4, 8)
    assert lab.add(pod("cpu-only", of("a"), cpu=1)).node_of("cpu-only")


def test_nor_does_a_nomination_count_as_running():
    lab = Lab(1, pod("low", of("a"), gpus=8), a=100).add(pod("high", of("a"), gpus=8, priority=9))
    assert (lab.figures("a")["used"], lab.figures("a")["held"], lab.status("Queue", "a")["runningApps"]) == (8, 8, 1)


@pytest.mark.parametrize(
    ("small", "large"),
    [(of("a", job="p"), {}), (of("a", k="v"), {"affinity": apart(RACK, k="v")})],
    ids=["not preemptible", "anti-affinity in a rack"],
)
def test_a_large_pod_starts_behind_small_ones_that_it_must_outwait_on_several_nodes(small, large):
    lab = Lab(3, policy("p", preemptible=False), a={GPU: 8}, b={GPU: 16}, live=True)
    for number in range(4):
        template = pod("", small, gpus=2, **lasting(120), **on(f"n{number % 3}"))
        lab.add(job_of(f"s{number}", template, parallelism=1, completions=9999)).wait(30)
    assert lab.add(pod("big", of("a", job=small.get("job", "")), gpus=8, **large)).wait(400).node_of("big")


def test_a_queues_small_pods_do_not_starve_its_gang_at_the_maximum_while_another_queue_is_above():
    lab = Lab(3, *pods("b", 2, gpus=8), a=({GPU: 8}, {GPU: 8}), b={GPU: 8}, live=True)
    lab.stream("a", SHORT, 900)
    assert lab.add(*gang("big", 2, labels=of("a"), gpus=4)).stream("a", SHORT, 3600, until="big-0")
