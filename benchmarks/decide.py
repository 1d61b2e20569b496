"""Times the core alone, on the simulator: python -m benchmarks.decide WORKLOAD"""

import sys
import time

from benchmarks.workloads import WORKLOADS
from heddle.api.config import Config
from heddle.engine.engine import Engine
from heddle.simulator.simulator import Simulator
from tests.builders import namespace


class TimedEngine(Engine):
    seconds = 0.0

    def step(self, now):
        started = time.perf_counter()
        effects = super().step(now)
        self.seconds += time.perf_counter() - started
        return effects


def seconds_to_decide(workload):
    """Spent in the engine's steps, until every pod that can be is bound."""
    simulator = Simulator(lambda: TimedEngine(Config()), time.time())
    objects = [namespace("default"), *map(workload.node, range(workload.nodes)), *workload.others(workload.nodes)]
    for body in (*objects, *map(workload.waiting, range(workload.pods))):
        if "priorityClassName" in body.get("spec", {}):
            body["spec"]["priority"] = 10
        simulator.api.apply(body)
    simulator.start()
    simulator.engine.refresh(simulator.clock.now)
    simulator.run(1)
    return simulator.engine.seconds


if __name__ == "__main__":
    for workload in WORKLOADS:
        if workload.name in sys.argv[1:]:
            print(f"{workload.name}: {1000 * seconds_to_decide(workload) / workload.pods:.3f} ms a pod")
