"""Times the core's decisions alone, with no API server: python -m benchmarks.decide WORKLOAD"""

import json
import sys
import time

from benchmarks.workloads import WORKLOADS
from heddle.api.config import Config
from heddle.api.kinds import KINDS
from heddle.engine import sources
from heddle.engine.engine import Engine
from heddle.model.resources import resource_of
from tests.builders import namespace


def loaded(workload):
    engine = Engine(Config())
    feeds = {source.resource: source for source in sources.all_sources(engine)}
    objects = [namespace("default"), *map(workload.node, range(workload.nodes)), *workload.others(workload.nodes)]
    objects += map(workload.waiting, range(workload.pods))
    for kind in KINDS:
        engine.declare(kind, [body for body in objects if body["kind"] == kind.name])
    for number, body in enumerate(objects):
        if source := feeds.get(resource_of(body)):
            body["metadata"]["uid"] = str(number)
            if "priorityClassName" in body.get("spec", {}):
                body["spec"]["priority"] = 10
            source.put(source.decode(json.dumps(body).encode()))
    engine.refresh(time.time())
    return engine


def seconds_to_decide(engine):
    started, now = time.perf_counter(), time.time()
    while engine.step(now):
        pass
    return time.perf_counter() - started


if __name__ == "__main__":
    for workload in WORKLOADS:
        if workload.name in sys.argv[1:]:
            print(f"{workload.name}: {1000 * seconds_to_decide(loaded(workload)) / workload.pods:.3f} ms a pod")
