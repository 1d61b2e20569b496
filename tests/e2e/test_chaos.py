"""Two operators run a mixed workload through seeded faults. By default each kind of fault comes once.

Gangs of a low priority keep the partition full and queue `a` above its guarantee, so other work has to evict them.
"""

import contextlib
import itertools
import os
import random
import re
import signal
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pytest

from heddle.simulator.kubelet import RUN_SECONDS
from tests.builders import (
    HOST,
    PARTITION,
    QUEUE,
    apart,
    attribute,
    gang,
    member,
    node,
    partition,
    pod,
    queue,
    taint,
    tolerate,
)
from tests.e2e.harness import RefusedError, eventually
from tests.e2e.proxy import Proxy

OPERATORS = ("heddle", "heddle-2")
WEIGHTS = {
    "kill": 8,
    "freeze": 2,
    "restart_api": 2,
    "drop_watches": 10,
    "silence_watches": 3,
    "gone": 10,
    "throttle": 10,
    "fail": 10,
    "lose_replies": 15,
    "rotate_token": 8,
    "churn": 15,
}
PATIENT = {"tolerations": [tolerate("maintenance", 7200)]}
PRIORITIES = {"low": 1, "normal": 2, "high": 3}
GANG_SIZE = 4
FILLERS = 12  # gangs of one-GPU pods; at first all but one fit


class Job(NamedTuple):
    queue: str
    priority: int
    pods: set[str]
    is_gang: bool


def job_of(pod_name):
    return pod_name.partition("-")[0]


def wait_until_none(find, timeout):
    deadline = time.monotonic() + timeout
    while found := find():
        assert time.monotonic() < deadline, f"{find.__name__} after {timeout} s: {sorted(found)}"
        time.sleep(0.5)


@pytest.fixture(scope="module", autouse=True)
def _priority_classes(plane):
    for name, value in PRIORITIES.items():
        plane.kubectl("create", "priorityclass", name, f"--value={value}")
    yield
    plane.kubectl("delete", "priorityclass", *PRIORITIES)


class Chaos:
    def __init__(self, cluster, proxy, seed):
        self.cluster, self.plane, self.proxy, self.rng = cluster, cluster.plane, proxy, random.Random(seed)
        self._serial, self._extra, self._queues = itertools.count(), [], itertools.cycle("bba")
        self._tokens = [self.plane.tokens["heddle"], self.plane.tokens["heddle-rotated"]]
        self._spoil = lambda request: None
        self.jobs, self.succeeded, self.asked_to_evict = {}, set(), set()
        proxy.fault = self._fault
        cluster.create(*(self._node(f"n{number}") for number in range(6)), partition("gpu", reclaim=True))
        cluster.create(queue("a", gpu=50), queue("b", gpu=40), queue("c", gpu=10))
        cluster.create(
            attribute("maintenance", nodeNames=["n0"], taints=[taint("maintenance", "NoExecute")]),
            pod("sentinel", on="n0", **PATIENT),
        )
        for name in OPERATORS:
            self.start(name)
        # It has the lowest priority of all, but is alone in a queue that stays within its guarantee.
        cluster.create(pod("modest", {PARTITION: "gpu", QUEUE: "c"}, gpus=2, **PATIENT))
        cluster.wait_running(1, "modest")
        self._fill()
        cluster.wait_running((FILLERS - 1) * GANG_SIZE, "f")

    def start(self, name):
        self.plane.start_heddle("--kubeconfig", self.proxy.kubeconfig, name=name)
        eventually(
            lambda: self.plane.check() or self.plane.children[name].log.read_text().rpartition("\n")[0].endswith("}")
        )

    def leader(self):
        lease = self.cluster.call("GET", "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/heddle")
        holder = lease["spec"]["holderIdentity"].rpartition("_")[2]
        return next((name for name in OPERATORS if str(self.plane.children[name].process.pid) == holder), OPERATORS[0])

    def work(self):
        self._fill()
        name, labels = f"w{next(self._serial)}", {PARTITION: "gpu", QUEUE: next(self._queues)}
        spec = {"priorityClassName": self.rng.choice(["normal", "high"]), **PATIENT}
        brief = {"annotations": {RUN_SECONDS: str(self.rng.randint(1, 3))}, **spec}
        pods = self.rng.choice(
            [
                [pod(f"{name}-{number}", labels, gpus=self.rng.choice([1, 2, 4]), **brief) for number in range(5)],
                [
                    pod(f"{name}-{number}", labels | {"set": name}, gpus=1, affinity=apart(HOST, set=name), **brief)
                    for number in range(4)
                ],
                [
                    member(f"{name}-{number}", name, "w", "CARDINALITY,NODE,w,0,1", labels, gpus=1, **brief)
                    for number in range(5)
                ],
                gang(name, GANG_SIZE, labels=labels, gpus=4, **spec),
            ]
        )
        self._submit(name, pods)
        self.finish_gangs("w")

    def finish_gangs(self, prefix=""):
        """Like real ones, these get their work done only once all their pods run."""
        running = self._pods("status.phase=Running")
        for name, job in self.jobs.items():
            if job.is_gang and name.startswith(prefix) and job.pods <= running:
                for each in job.pods:
                    self._finish(each)

    def note_successes(self):
        self.succeeded |= self._pods("status.phase=Succeeded")

    def evicted(self):
        """The pods that went before they were seen to succeed, and whose eviction reached the API server."""
        present = self._pods()
        return self.asked_to_evict - present - self.succeeded

    def split_gangs(self):
        evicted, running = self.evicted(), self._pods("status.phase=Running")
        return [name for name, job in self.jobs.items() if job.is_gang and job.pods & evicted and job.pods & running]

    def unsettled(self):
        """The pods that have neither succeeded nor been evicted.

        A gang may be evicted while it is bound only in part. Nobody replaces those pods, so the rest rightly wait.
        """
        self.note_successes()
        evicted, unbound = self.evicted(), self._pods("spec.nodeName=")
        return {
            each
            for job in self.jobs.values()
            if not (job.is_gang and job.pods & evicted and job.pods <= evicted | unbound)
            for each in job.pods - self.succeeded - evicted
        }

    def parties(self, reason):
        """The jobs of the victim and of the claimant, for each Event with this reason."""
        return [
            (self.jobs[job_of(victim)], self.jobs[re.search(r"\b[wf]\d+\b", message)[0]])
            for victim, message in self.cluster.events(reason).items()
        ]

    def kill(self):
        name = self.leader()
        time.sleep(self.rng.random() / 20)
        self.cluster.kill(name)
        (self.plane.folder / f"{name}.log").replace(self.plane.folder / f"heddle-killed-{next(self._serial)}.log")
        self.start(name)

    def freeze(self):
        process = self.plane.children[self.leader()].process
        process.send_signal(signal.SIGSTOP)
        for _ in range(6):
            self.work()
            time.sleep(3)
        process.send_signal(signal.SIGCONT)

    def restart_api(self):
        self.plane.start_api_server()

    def drop_watches(self):
        self.proxy.drop_watches()

    def silence_watches(self):
        self.proxy.silence_watches()

    def gone(self):
        with self._spoiling(lambda request: 410 if "watch" in request.query else None):
            self.proxy.drop_watches()

    def throttle(self):
        with self._spoiling(lambda request: self.rng.choice([429, None])):
            self.work()

    def fail(self):
        with self._spoiling(lambda request: self.rng.choice([500, 503, None])):
            self.work()

    def lose_replies(self):
        with self.losing_replies():
            self.work()

    def losing_replies(self):
        return self._spoiling(
            lambda request: self.rng.choice(["lose-reply", "lose-request", None]) if request.method != "GET" else None
        )

    def rotate_token(self):
        self.plane.write_kubeconfig("next", self._tokens[1], self.proxy.url).replace(self.proxy.kubeconfig)
        self._tokens.reverse()

    def churn(self):
        """A node goes only after a long cordon, as an autoscaler's would."""
        self._extra.append(f"extra-{next(self._serial)}")
        self.cluster.create(self._node(self._extra[-1]))
        if len(self._extra) > 1:
            self.cluster.patch("Node", self._extra[-2], {"spec": {"unschedulable": True}})
            self.finish_gangs()  # or fillers would stay on it for ever
        if len(self._extra) > 8 and self._extra[0] not in self.cluster.running().values():
            self.note_successes()  # Kubernetes collects the finished pods of a deleted node
            self.cluster.delete("Node", self._extra.pop(0))

    def memory(self):
        statuses = (Path(f"/proc/{self.plane.children[name].process.pid}/status").read_text() for name in OPERATORS)
        return max(int(status.partition("VmRSS:")[2].split()[0]) for status in statuses)

    def _fill(self):
        alive = {job_of(name) for name in self._pods() if name.startswith("f")}
        for _ in range(FILLERS - len(alive)):
            name, labels = f"f{next(self._serial)}", {PARTITION: "gpu", QUEUE: "a"}
            self._submit(name, gang(name, GANG_SIZE, labels=labels, gpus=1, priorityClassName="low", **PATIENT))

    def _submit(self, name, pods):
        stored = self.cluster.create(*pods)
        labels, names = stored["metadata"]["labels"], {each["metadata"]["name"] for each in pods}
        self.jobs[name] = Job(labels[QUEUE], stored["spec"]["priority"], names, "heddle.dev/gang" in labels)

    def _finish(self, name):
        try:
            self.cluster.patch("Pod", f"{name}/status", {"status": {"phase": "Succeeded"}})
        except RefusedError:
            if self.cluster.get("Pod", name):  # otherwise an eviction came first
                raise
        else:
            self.succeeded.add(name)

    def _pods(self, fields=""):
        listed = self.cluster.call("GET", f"{self.cluster.path('Pod')}?fieldSelector={fields}")
        return {each["metadata"]["name"] for each in listed["items"]}

    def _fault(self, request):
        """Evictions are noted here, since a killed API server may take the end of its audit log with it."""
        fault = 401 if request.headers["Authorization"] != f"Bearer {self._tokens[0]}" else self._spoil(request)
        if request.path.endswith("/eviction") and fault in (None, "lose-reply"):
            self.asked_to_evict.add(request.path.split("/")[-2])
        return fault

    @staticmethod
    def _node(name):
        return node(name, {"pool": "gpu"}, gpus=8)

    @contextlib.contextmanager
    def _spoiling(self, spoil):
        self._spoil = spoil
        yield
        time.sleep(0.5)
        self._spoil = lambda request: None


def test_nothing_is_overfilled_wrongly_evicted_split_or_forgotten(cluster, plane):
    with Proxy(plane) as proxy:
        before = len(cluster.writes())
        chaos = Chaos(cluster, proxy, seed=int(os.environ.get("CHAOS_SEED", "1")))
        faults = [
            *WEIGHTS,
            *chaos.rng.choices(list(WEIGHTS), list(WEIGHTS.values()), k=int(os.environ.get("CHAOS_FAULTS", "0"))),
        ]
        chaos.rng.shuffle(faults)
        # Only processes that live on can show a leak, so the second half kills none.
        half = len(faults) // 2
        faults = (
            faults[:half]
            + [each for each in faults[half:] if each == "kill"]
            + ["mark"]
            + [each for each in faults[half:] if each != "kill"]
        )
        for fault in faults:
            chaos.work()
            if fault == "mark":
                time.sleep(3)
                halfway = chaos.memory()
            else:
                getattr(chaos, fault)()
                time.sleep(0.3)
                # This cannot wait for the end: further work would evict the survivors, and so hide a split.
                wait_until_none(chaos.split_gangs, 120)

        def unsettled():
            cluster.running()  # fails if a kubelet has rejected a pod
            chaos.finish_gangs()
            return chaos.unsettled()

        wait_until_none(unsettled, 300)
        with chaos.losing_replies():
            for number in range(4):
                cluster.create(*gang(f"end-{number}", 3, labels={PARTITION: "gpu"}, gpus=8, **PATIENT))
        assert set(Counter(name[:5] for name in cluster.wait_running(6, "end", 60)).values()) == {3}

        evicted = chaos.evicted()
        assert cluster.running().keys() >= {"sentinel", "modest"}
        assert {job_of(name) for name in chaos.asked_to_evict} <= chaos.jobs.keys()
        assert not [write for write in cluster.writes()[before:] if write.startswith("delete") and "/pods/" in write]
        preemptions, reclaims = chaos.parties("Preempted"), chaos.parties("Reclaimed")
        for victim, claimant in preemptions:
            assert victim.queue == claimant.queue
            assert victim.priority < claimant.priority
        for victim, claimant in reclaims:
            assert victim.queue != claimant.queue
        assert any(victim.pods & evicted for victim, _ in preemptions)
        assert any(victim.pods & evicted for victim, _ in reclaims)

        assert chaos.memory() < 1.25 * halfway
        print(f"{len(chaos.succeeded)} pods succeeded, and {len(evicted)} were evicted")
        print(f"{len(preemptions)} Events of preemption, and {len(reclaims)} of reclaim")
        print(f"{len(faults) - 1} faults; {halfway} kB halfway, {chaos.memory()} kB at the end")
        for name in OPERATORS:
            cluster.kill(name)
