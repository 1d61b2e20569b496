"""What may cross the engine's boundary, and what an outside plugin may do."""

import ast
import contextlib
import math
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

import heddle
from heddle.engine import profiles
from heddle.framework import Patch, Plugin, Reason, Until, Wait
from heddle.model.resources import PODS
from tests.builders import attribute, gang, node, pod, taint, tolerate
from tests.unit.test_faults import Faulty
from tests.unit.world import World

FOR_CONTROLLERS = {
    *("sources", "admission_sources", "declare", "report", "step", "due", "catch_up", "refresh"),
    *("revision", "config", "catalog", "faults"),
}


def test_no_controller_reaches_past_the_engine():
    package = Path(heddle.__file__).parent
    files = [
        file
        for layer in ("cli", "controllers", "dashboard", "kube", "simulator")
        for file in (package / layer).glob("*.py")
    ]
    used = {
        each.attr
        for file in files
        for each in ast.walk(ast.parse(file.read_text()))
        if isinstance(each, ast.Attribute) and ast.unparse(each.value).endswith("engine")
    }
    assert used == FOR_CONTROLLERS


def test_the_engine_is_due_exactly_when_it_has_something_to_do():
    world = World(node("n"), pod("p", on="n", tolerations=[tolerate("x", 100)])).wait(1)
    assert world.engine.due == math.inf
    world.add(attribute("x", nodeNames=["n"], taints=[taint("x", "NoExecute")]))
    assert world.engine.due == world.now + 100
    assert world.put(pod("new")).engine.due <= world.now


def with_plugin(plugin, *objects, kind=World):
    enabled = {"enabled": [{"name": plugin.name}]}
    if hasattr(plugin, "queue_sort"):
        enabled["disabled"] = [{"name": "PrioritySort"}]
    find = profiles._find
    with patch.object(profiles, "_find", lambda name: plugin if name == plugin.name else find(name)):
        return kind(*objects, config={"profiles": [{"plugins": {"multiPoint": enabled}}]})


def test_an_outside_plugin_sees_what_the_manual_shows():
    class Looking(Plugin):
        def pre_filter(self, cycle):
            nodes, resources = cycle.cluster.nodes, cycle.cluster.resources
            slot = nodes.slots["n"]
            seen[:] = [
                (cycle.pod.name, cycle.settings.partition, cycle.now, cycle.state, dict(cycle.waiting)),
                (
                    nodes.names[slot],
                    nodes.present[slot],
                    nodes.label("size").map(lambda text: int(text or 0), int)[slot],
                ),
                (resources.free("cpu")[slot], resources.allocatable("cpu")[slot]),
                [each.pod.name for each in cycle.cluster.residents[slot].values()],
            ]

    seen = []
    world = with_plugin(Looking, node("n", {"size": "7"}, cpu=4), pod("old", cpu=1, on="n"), pod("p"))
    assert seen == [("p", "default", world.now, {}, {}), ("n", True, 7), (3000, 4000), ["old"]]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda cluster: cluster.resources.free("cpu").fill(0),
        lambda cluster: cluster.nodes.present.fill(False),
        lambda cluster: cluster.nodes.slots.clear(),
        lambda cluster: cluster.nodes.names.reverse(),
        lambda cluster: cluster.allocations.clear(),
        lambda cluster: next(iter(cluster.residents[0].values())).pod.spec.node_selector.update(disk="ssd"),
        lambda cluster: sys.exit(),
    ],
)
def test_an_outside_plugin_cannot_change_the_accounts(mistake):
    class Careless(Plugin):
        def pre_filter(self, cycle):
            if cycle.pod.name == "first":
                mistake(cycle.cluster)

    world = with_plugin(Careless, node("n"), pod("old", on="n"), pod("first"), pod("second", cpu=1), kind=Faulty)
    assert (world.placed().keys(), world.stages) == ({"old", "second"}, ["plugin"])


def test_nor_can_it_with_a_write_that_numpy_lets_past_the_flag():
    class Careless(Plugin):
        def pre_filter(self, cycle):
            with contextlib.suppress(ValueError):
                np.subtract.at(cycle.cluster.resources.free("cpu"), [0], 10**6)

    assert with_plugin(Careless, node("n"), pod("p", cpu=1)).node_of("p")


@pytest.mark.parametrize("retry_after", [None, timedelta(seconds=1), 0, -1, math.nan])
def test_a_reason_with_an_unusable_delay_stops_no_other_pod(retry_after):
    class Refusing(Plugin):
        def filter(self, cycle):
            if cycle.pod.name == "first":
                yield Reason("no", retry_after=retry_after), cycle.cluster.nodes.present

    assert with_plugin(Refusing, node("n"), pod("first"), pod("second"), kind=Faulty).wait(2).placed() == {
        "second": "n"
    }


def test_sort_keys_that_cannot_be_compared_stop_no_pod():
    class Muddled(Plugin):
        def queue_sort(self, pod):
            return {"a": (None, 1), "b": (2, "x"), "c": ("y",), "d": ({},)}.get(pod.name) or (
                datetime(2027, 1, 1, tzinfo=UTC if pod.name == "e" else None),
            )

    world = with_plugin(Muddled, node("n"), *map(pod, "abcdef"), kind=Faulty)
    assert world.placed().keys() == set("abcef")
    assert "Plugin Muddled failed at queue_sort" in world.diagnosis("d").message


def test_the_simulator_carries_out_permit_and_pre_bind_for_every_member_before_any_is_bound():
    class Slow(Plugin):
        def permit(self, cycle, node):
            for waiting in cycle.waiting.values() if cycle.pod.name == "key" else ():
                waiting.allow(self.name)
            return Wait(60) if cycle.pod.name == "g-0" else None

        def pre_bind(self, cycle, node):
            yield Patch(PODS.path(cycle.pod.name, "default"), {"metadata": {"annotations": {"prepared": "yes"}}})
            yield Until(lambda: cycle.pod.name != "g-1" or ready, "its turn", 60)

    ready = []
    world = with_plugin(Slow, node("n"), *gang("g", 2))
    assert not world.wait(5).add(pod("key")).wait(5).placed("g")
    ready.append(True)
    assert len(world.wait(1).placed("g")) == 2
    assert world.objects["Pod", "g-0"]["metadata"]["annotations"]["prepared"] == "yes"
