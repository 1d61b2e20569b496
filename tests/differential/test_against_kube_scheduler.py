"""Both schedulers get the same random clusters and pods, and must agree on every node's verdict and score."""

import json
import os
import random
import time

import numpy as np
import pytest

from heddle.api.config import Config
from heddle.engine.engine import Engine
from heddle.framework.diagnosis import Diagnosis
from heddle.model.pod import decode_pod
from heddle.model.resources import resource_of
from heddle.plugins.registry import DEFAULTS
from heddle.sandbox import binaries
from heddle.scheduler.cycle import CycleRunner
from heddle.simulator.simulator import Simulator
from tests.differential.generate import Generator
from tests.differential.judge import Judge, Opinion, profiles

CASES = int(os.environ.get("DIFFERENTIAL_CASES", "600"))
PODS_PER_CLUSTER = 25
HEDDLES_OWN = ["GpuPacking", "TimedToleration", "PlacementPreference"]
STOCK = [default.plugin for default in DEFAULTS if not default.required and default.plugin.name not in HEDDLES_OWN]


class Heddle:
    def __init__(self, objects, **disabled):
        config = Config.model_validate({"profiles": profiles(multiPoint=HEDDLES_OWN, **disabled)})
        simulator = Simulator(lambda: Engine(config), now=0)
        for resource in dict.fromkeys(map(resource_of, objects)):
            simulator.api.load(
                resource, (json.dumps(each).encode() for each in objects if resource_of(each) == resource)
            )
        simulator.start()
        self.engine = simulator.engine
        self.engine.refresh(0)

    def ask(self, body):
        scheduler, names = self.engine.scheduler, self.engine.cluster.nodes.names
        queued = scheduler.queued_pod(decode_pod(json.dumps(body).encode()))
        runner = CycleRunner(self.engine.cluster, random.Random(0), now=0)
        cycle, feasible = runner.filter(queued)
        slots = [] if isinstance(feasible, Diagnosis) else np.flatnonzero(feasible)
        nodes = [names[slot] for slot in slots]
        scores = dict(zip(nodes, queued.profile.run_score(cycle, slots), strict=True)) if len(slots) > 1 else {}
        opinion = Opinion.of(nodes, scores)
        if scores:
            assert opinion.behind[names[runner.select(queued, cycle, feasible)]] == 0
        return opinion


@pytest.fixture(scope="module")
def cases():
    """For each cluster: its objects, and each pod with kube-scheduler's opinion."""
    found = []
    with Judge.start(binaries.find()) as judge:
        for seed in range(CASES // PODS_PER_CLUSTER):
            generator = Generator(seed)
            objects = judge.build(generator.cluster())
            heddle, asked = Heddle(objects), []
            for number in range(PODS_PER_CLUSTER):
                probe = generator.probe(f"probe-{seed}-{number}")
                stored, opinion = judge.ask(probe)
                if heddle.ask(stored) != opinion:  # kube-scheduler's caches may have lagged; a real difference stays
                    time.sleep(0.3)
                    stored, opinion = judge.ask(
                        probe | {"metadata": probe["metadata"] | {"name": f"again-{seed}-{number}"}}
                    )
                asked.append((stored, opinion))
            found.append((objects, asked))
    return found


def differences(cases, **disabled):
    for objects, asked in cases:
        heddle = Heddle(objects, **disabled)
        for body, theirs in asked:
            if (ours := heddle.ask(body)) != theirs:
                yield f"{body['metadata']['name']}: Heddle {ours}, kube-scheduler {theirs}, {json.dumps(body['spec'])}"


def test_the_schedulers_agree(cases):
    if found := list(differences(cases)):
        pytest.fail("\n".join([f"{len(found)} differences:", *found[:10]]), pytrace=False)


def test_the_cases_have_pods_that_fit_nowhere_on_one_node_and_on_several(cases):
    sizes = [min(len(opinion.feasible), 2) for _, asked in cases for _, opinion in asked]
    assert all(sizes.count(size) > CASES / 12 for size in range(3))


@pytest.mark.parametrize(
    ("point", "plugin"), [(point, each.name) for point in ("filter", "score") for each in STOCK if hasattr(each, point)]
)
def test_breaking_any_one_rule_is_noticed(cases, point, plugin):
    assert any(differences(cases, **{point: [plugin]}))
