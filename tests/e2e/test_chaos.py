"""Two operators run a mixed workload through seeded faults. By default each kind of fault comes once."""

import contextlib
import itertools
import os
import random
import signal
import time
from collections import Counter
from pathlib import Path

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
from tests.e2e.harness import eventually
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


class Chaos:
    def __init__(self, cluster, proxy, seed):
        self.cluster, self.plane, self.proxy, self.rng = cluster, cluster.plane, proxy, random.Random(seed)
        self._serial, self._extra = itertools.count(), []
        self._tokens = [self.plane.tokens["heddle"], self.plane.tokens["heddle-rotated"]]
        self._spoil = lambda request: None
        proxy.fault = lambda request: (
            401 if request.headers["Authorization"] != f"Bearer {self._tokens[0]}" else self._spoil(request)
        )
        cluster.create(
            *(self._node(f"n{number}") for number in range(6)), partition("gpu"), queue("a", gpu=60), queue("b", gpu=40)
        )
        cluster.create(
            attribute("maintenance", nodeNames=["n0"], taints=[taint("maintenance", "NoExecute")]),
            pod("sentinel", on="n0", **PATIENT),
        )
        for name in OPERATORS:
            self.start(name)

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
        name, labels = f"w{next(self._serial)}", {PARTITION: "gpu", QUEUE: self.rng.choice("ab")}
        brief = {"annotations": {RUN_SECONDS: str(self.rng.randint(1, 3))}, **PATIENT}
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
                gang(name, 4, labels=labels, gpus=4, **PATIENT),
            ]
        )
        self.cluster.create(*pods)
        self.finish_gangs()

    def finish_gangs(self):
        """Like real ones, these get their work done only once all their pods run."""
        running = "?labelSelector=heddle.dev/gang&fieldSelector=status.phase=Running"
        pods = [
            each["metadata"]["name"] for each in self.cluster.call("GET", self.cluster.path("Pod") + running)["items"]
        ]
        sizes = Counter(name.partition("-")[0] for name in pods)
        for name in pods:
            if sizes[name.partition("-")[0]] == 4:
                self.cluster.patch("Pod", f"{name}/status", {"status": {"phase": "Succeeded"}})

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
        with self._spoiling(
            lambda request: self.rng.choice(["lose-reply", "lose-request", None]) if request.method != "GET" else None
        ):
            self.work()

    def rotate_token(self):
        self.plane.write_kubeconfig("next", self._tokens[1], self.proxy.url).replace(self.proxy.kubeconfig)
        self._tokens.reverse()

    def churn(self):
        """A node goes only after a long cordon, as an autoscaler's would."""
        self._extra.append(f"extra-{next(self._serial)}")
        self.cluster.create(self._node(self._extra[-1]))
        if len(self._extra) > 1:
            self.cluster.patch("Node", self._extra[-2], {"spec": {"unschedulable": True}})
        if len(self._extra) > 8 and self._extra[0] not in self.cluster.running().values():
            self.cluster.delete("Node", self._extra.pop(0))

    def memory(self):
        statuses = (Path(f"/proc/{self.plane.children[name].process.pid}/status").read_text() for name in OPERATORS)
        return max(int(status.partition("VmRSS:")[2].split()[0]) for status in statuses)

    @staticmethod
    def _node(name):
        return node(name, {"pool": "gpu"}, gpus=8)

    @contextlib.contextmanager
    def _spoiling(self, spoil):
        self._spoil = spoil
        yield
        time.sleep(0.5)
        self._spoil = lambda request: None


def test_nothing_is_overfilled_evicted_split_or_forgotten(cluster, plane):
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

        def phases():
            chaos.finish_gangs()
            cluster.running()  # fails if a kubelet has rejected a pod
            return Counter(
                each["status"]["phase"] for each in cluster.list("Pod") if each["metadata"]["name"].startswith("w")
            )

        # Kubernetes collects the finished pods of deleted nodes, so not all are left. That Heddle took none is below.
        eventually(lambda: set(phases()) == {"Succeeded"} or time.sleep(1), 300)
        cluster.create(
            *(
                each
                for number in range(4)
                for each in gang(f"end-{number}", 3, labels={PARTITION: "gpu"}, gpus=8, **PATIENT)
            )
        )
        chaos.lose_replies()
        assert set(Counter(name[:5] for name in cluster.wait_running(6, "end", 60)).values()) == {3}
        assert "sentinel" in cluster.running()
        assert not [
            write
            for write in cluster.writes()[before:]
            if write.endswith("/eviction") or (write.startswith("delete") and "/pods/" in write)
        ]
        assert chaos.memory() < 1.25 * halfway
        print(f"{len(faults) - 1} faults; {halfway} kB halfway, {chaos.memory()} kB at the end")
        for name in OPERATORS:
            cluster.kill(name)
