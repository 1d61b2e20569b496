"""One partition of 8-GPU nodes, and teams that share it."""

import itertools
import random

from heddle.simulator.jobs import JobController
from heddle.simulator.kubelet import RUN_SECONDS, Kubelet
from tests.builders import GPU, HOST, PARTITION, QUEUE, RACK, job_of, node, partition, pod, queue
from tests.unit.world import World


def of(team=None, **labels):
    return {PARTITION: "gpu"} | ({QUEUE: team} if team else {}) | labels


def on(name):
    return {"nodeSelector": {HOST: name}}


def pods(team, count, prefix=None, labels=None, **fields):
    own = of(team) | (labels or {})
    return [pod(f"{prefix or team}-{number}", own, **{"gpus": 1} | fields) for number in range(count)]


def batch_job(name, count, labels, **fields):
    return job_of(name, pod("", labels, **fields), parallelism=count, completions=count)


def lasting(seconds):
    return {"annotations": {RUN_SECONDS: str(seconds)}}


class Lab(World):
    """Keywords are teams, each with its capacity, or with that and its maximum."""

    def __init__(self, nodes, *objects, per_rack=100, spec=None, config=None, live=False, **teams):
        """In a lab that is `live`, a kubelet ends pods and a controller replaces those of Jobs."""
        pool = (node(f"n{each}", {"pool": "gpu", RACK: f"r{each // per_rack}"}, gpus=8) for each in range(nodes))
        queues = (queue(name, gpu=share) for name, share in teams.items())
        super().__init__(*pool, partition("gpu", **{"reclaim": True} | (spec or {})), *queues, config=config)
        self._rng, self._serial = random.Random(0), itertools.count()
        if live:
            Kubelet(self.api, self.clock)
            JobController(self.api, self.clock)
        self.add(*objects).wait(2)

    def running(self, prefix=""):
        bodies = (self.objects["Pod", name] for name in self.placed(prefix))
        return [
            body["metadata"]["name"]
            for body in bodies
            if body.get("status", {}).get("phase") not in ("Succeeded", "Failed")
            and "deletionTimestamp" not in body["metadata"]
        ]

    def says(self, name):
        return self.diagnosis(name).message

    def figures(self, team):
        share = self.status("Queue", team)["partitions"]["gpu"]
        return {kind: int(amounts[GPU]) for kind, amounts in share.items() if GPU in amounts}

    def stream(self, team, durations, seconds, until=None):
        """Keeps 1-GPU pods waiting. Returns after how many seconds the pod `until` started, if it did."""
        began, tick = self.now, durations[0] // 10
        while self.now < began + seconds:
            ended = [key[1] for key, body in self.objects.items() if body.get("status", {}).get("phase") == "Succeeded"]
            self.drop("Pod", *ended)
            for _ in range(16 - len(self.engine.scheduler.queue.pods)):
                duration = lasting(self._rng.randint(*durations))
                self.put(pod(f"small-{next(self._serial)}", of(team), gpus=1, **duration))
            self.wait(tick)
            if until and self.node_of(until):
                return self.now - began
        return None
