"""A gang is judged, and evicted, as a whole: whatever is refused, and whenever Heddle is killed."""

import itertools
import math

import pytest

from heddle.model.effects import Binding, Evict, Lane
from heddle.model.errors import ApiError
from heddle.simulator.simulator import Delivery
from tests.builders import QUEUE, RACK, attribute, budget, gang, node, pod, policy, queue
from tests.unit.test_gangs import cluster
from tests.unit.world import World

URGENT = pod("urgent", gpus=8, priority=5)


def staying(world, prefix="v"):
    return [name for name in world.placed(prefix) if "deletionTimestamp" not in world.objects["Pod", name]["metadata"]]


def records(world):
    pods = (body for (kind, _), body in world.objects.items() if kind == "Pod")
    conditions = (each for body in pods for each in body.get("status", {}).get("conditions", ()))
    return [each["status"] for each in conditions if each["type"] == "heddle.dev/GangEviction"]


def victim_gang(**fields):
    return cluster(4).add(*gang("v", 4, labels={"app": "v"}, gpus=8, **fields)).wait(2)


def spoiling(world, delivery, spoilt, kind=object):
    """Spoils the requests of an eviction that are of this kind, and have these numbers among them."""
    numbers = itertools.count()
    world.deliver = lambda request: (
        delivery
        if request.lane is Lane.EVICTIONS and isinstance(request.effect, kind) and next(numbers) in spoilt
        else Delivery()
    )
    return world


def test_a_gang_is_no_victim_while_any_member_has_as_high_a_priority():
    world = cluster(2).add(*gang("g", 2, 1, gpus=8, priority=1000), *gang("g", 2, 1, start=1, gpus=8)).wait(1)
    assert not world.add(pod("between", gpus=1, priority=5)).wait(60).evicted
    assert len(world.add(pod("above", gpus=1, priority=1001)).evicted) == 2


def test_a_member_never_evicts_its_own_gang():
    world = cluster(2).add(*gang("g", 2, gpus=8)).wait(5)
    assert not world.add(*gang("g", 2, 1, start=2, gpus=8, priority=5)).wait(60).evicted


@pytest.mark.parametrize("status", [0, 403, 429, 500])
@pytest.mark.parametrize("spoilt", range(8))
def test_a_failed_request_leaves_no_gang_split(spoilt, status):
    world = spoiling(victim_gang(), Delivery(arrives=False, error=ApiError(status, "no")), {spoilt})
    assert not staying(world.add(URGENT).wait(20))
    assert world.finish_evictions().placed().keys() == {"urgent"}


@pytest.mark.parametrize("sent", range(1, 8))
def test_an_eviction_is_finished_after_a_crash_even_if_its_preemptor_has_gone(sent):
    world = spoiling(victim_gang(), Delivery(delay=math.inf), range(sent, 99)).add(URGENT)
    assert staying(world)
    del world.deliver
    assert not staying(world.drop("Pod", "urgent").restart())


def test_it_is_finished_too_if_the_members_with_the_oldest_records_have_ended_meanwhile():
    world = spoiling(victim_gang(), Delivery(delay=math.inf), range(1, 99), Evict).add(URGENT)
    del world.deliver
    assert not staying(world.drop("Pod", *world.evicted, *staying(world)[:2]).restart())


def test_a_gang_that_may_not_be_evicted_stays_whole_and_loses_its_records():
    world = spoiling(victim_gang(), Delivery(arrives=False, error=ApiError(429, "no")), range(99), Evict)
    world.add(URGENT).remove("Pod", "urgent").wait(5)
    del world.deliver
    assert (len(staying(world.restart().wait(60))), records(world)) == (4, ["False"] * 4)


def test_replacements_wait_until_the_last_of_the_old_members_is_going():
    world = spoiling(victim_gang(), Delivery(arrives=False, error=ApiError(500, "no")), range(1, 7), Evict)
    world.add(URGENT).add(node("spare", gpus=8), node("more", gpus=8), *gang("v", 4, 1, start=4, gpus=8)).wait(2)
    assert world.diagnosis("v-4").message == 'Other pods of gang "v" are being evicted.'
    assert not staying(world.wait(60))


def test_a_gang_that_a_budget_stops_halfway_is_made_whole_again():
    world = spoiling(victim_gang().add(budget("b", 4, app="v")), Delivery(delay=1), range(1, 4), Evict)
    world.add(URGENT).add(budget("b", 0, app="v")).wait(2).remove("Pod", "urgent").finish_evictions()
    world.add(*gang("v", 4, 1, start=4, labels={"app": "v"}, gpus=8)).wait(60)
    assert (len(staying(world)), set(records(world))) == (4, {"False"})
    assert len(staying(world.add(budget("b", 4, app="v")).restart().wait(60))) == 4


def test_a_drain_waits_for_a_gang_that_is_being_bound_and_then_takes_all_of_it():
    world = cluster(2)
    world.deliver = lambda request: Delivery(
        delay=5 * (isinstance(request.effect, Binding) and "g-1" in request.effect.path)
    )
    world.add(*gang("g", 2, gpus=8)).add(attribute("d", nodeNames=[world.node_of("g-0")], drain={})).wait(3)
    assert world.status("NodeAttribute", "d")["drain"]["blockers"] == ["default/g-0: default/g-1 is still being bound"]
    assert sorted(world.wait(3).evicted) == ["g-0", "g-1"]


@pytest.mark.parametrize(("racks", "evicted"), [("bc", []), ("bb", ["g-0", "g-1"])])
def test_a_misplaced_gang_is_moved_only_if_it_could_start_again_as_a_gang(racks, evicted):
    old = [node(name, {RACK: "a"}, gpus=8) for name in ("a1", "a2")]
    world = World(*old, policy("a", gang={"within": "rack"}), *gang("g", 2, labels={"job": "a"}, gpus=8)).wait(1)
    world.add(*(node(f"ssd{number}", {RACK: rack, "disk": "ssd"}, gpus=8) for number, rack in enumerate(racks)))
    world.add(policy("a", gang={"within": "rack"}, placement="disk=ssd", duringExecution="Evict"))
    assert sorted(world.wait(400).evicted) == evicted


def test_a_gang_with_its_driver_and_all_its_workers_is_not_short_and_jumps_no_queue():
    world, hog = World(node("n", gpus=4), queue("hog", default=10), queue("fair", default=90)), {QUEUE: "hog"}
    world.add(*gang("g", 3, 1, labels=hog | {"spark-role": "driver"}), *gang("g", 3, 2, start=1, labels=hog, gpus=2))
    world.wait(5).add(*(pod(f"f{number}", {QUEUE: "fair"}, gpus=1) for number in range(4)))
    world.add(*gang("g", 3, 4, start=3, labels=hog, gpus=1)).wait(10)
    assert len(world.add(node("m", gpus=4)).wait(1).placed("f")) == 4
