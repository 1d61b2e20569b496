import os
import subprocess
import sys

import pytest

from heddle.model.caches import verifying_hits
from tests.simulation.promises import scenario as promises
from tests.simulation.scenario import Scenario


@pytest.mark.parametrize("seed", range(24))
def test_the_five_promises_hold(seed):
    with verifying_hits():
        assert promises.Scenario(seed).play().history


@pytest.mark.parametrize("seed", range(2))
def test_nothing_raises_spins_overfills_splits_or_goes_stale(seed):
    with verifying_hits():
        seen = Scenario(seed).play().seen
    assert seen["longest backlog"] > 100
    assert all(seen[what] for what in ("bound", "Preempted", "spoilt requests", "restarts"))


def test_a_seed_gives_the_same_run_whatever_the_hash_seed():
    def history(hash_seed):
        script = "from tests.simulation.scenario import Scenario; print('history:', Scenario(7).play(steps=60).history)"
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        done = subprocess.run(
            [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True
        )
        return done.stdout.rpartition("history:")[2]

    first = history("1")
    assert "Evicted because" in first
    assert history("2") == history("3") == first
