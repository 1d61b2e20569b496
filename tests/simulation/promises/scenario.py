"""One seeded run on a cluster that is small enough to search by brute force."""

import itertools
import random
from collections import Counter
from functools import partial

from heddle.model.effects import Binding, Evicted, Lane, Post
from heddle.model.errors import ApiError
from heddle.model.resources import PODS, parse_path
from heddle.simulator.jobs import JobController, pod_of
from heddle.simulator.kubelet import Kubelet
from heddle.simulator.simulator import Delivery
from tests.builders import (
    GPU,
    HOST,
    PARTITION,
    QUEUE,
    RACK,
    attribute,
    budget,
    job_of,
    node,
    partition,
    pod,
    policy,
    queue,
)
from tests.simulation.promises.model import FALSE_SIZE, LONG_GRACE, MIN_RUNTIME, total
from tests.simulation.promises.oracle import Oracle
from tests.unit.world import World

STEPS, MOST_JOBS = 60, 9
QUIET_SECONDS, MOST_QUIET_SPELLS = 65, 12
STREAM_ROUNDS = 120
CONFIG = {"gangs": {"completeSeconds": 20}, "eviction": {"settleSeconds": 20}}
GANG, GANG_SIZE, POD_GROUP = "heddle.dev/gang", "heddle.dev/gang-size", "scheduling.x-k8s.io/pod-group"


class Scenario(World):
    def __init__(self, seed):
        rng = self.rng = random.Random(seed)
        self._names, self.history, self.oracle = itertools.count(), [], Oracle(self)
        self.seen = self.oracle.seen
        self.jobs = {}  # by name: the template of a service, or None
        self.cursed, self.bereaved = set(), set()  # the jobs that cannot be bound, and that have lost a member
        self.own_failures = Counter()
        self.node_came_at = None
        sizes = [rng.choice([4, 4, 8]) for _ in range(rng.randint(2, 5))]
        nodes = [self._node(number, gpus) for number, gpus in enumerate(sizes)]
        override = {"overrideBudgetsAfter": "30s"} if rng.random() < 0.3 else {}
        rules = [
            partition("gpu", reclaim=rng.random() < 0.8, **override),
            policy("rack", gang={"within": "rack"}),
            policy("protected", preemptible=False),
            policy("young", minRuntime=f"{MIN_RUNTIME}s"),
        ]
        super().__init__(*nodes, *rules, config=CONFIG, seed=seed)
        Kubelet(self.api, self.clock)
        JobController(self.api, self.clock)
        self.api.watch(PODS, self._replace_service_soon)
        self._teams = self._divide(sum(sizes))

    def _node(self, number, gpus):
        return node(f"n{number}", {"pool": "gpu", RACK: f"r{number % 2}"}, gpus=gpus, cpu=1000)

    def _divide(self, gpus):
        rng, teams = self.rng, "abc"[: self.rng.randint(1, 3)]
        edges = [0, *sorted(rng.randint(0, gpus) for _ in teams[1:]), gpus]
        queues = []
        for team, (low, high) in zip(teams, itertools.pairwise(edges), strict=True):
            share = {GPU: high - low} if rng.random() < 0.5 else 100 * (high - low) // gpus
            most = {GPU: rng.randint(max(high - low, 1), gpus)}
            queues.append(queue(team, gpu=(share, most) if rng.random() < 0.35 else share))
        return queues

    def play(self):
        if self.rng.random() < 0.3:  # before there is any Queue
            self.add(self._job("early", 1, pod("", {"id": "early", PARTITION: "gpu"}, gpus=1))).wait(1)
            self.jobs["early"] = None
        self.add(*self._teams)
        actions = {
            self._arrive: 40,
            self._finish: 18,
            self._fail_in_part: 4,
            self._lose_gpu: 2,
            self._lose_node: 4,
            self._drain: 2,
            self._restart: 3,
        }
        for _ in range(STEPS):
            (action,) = self.rng.choices(list(actions), list(actions.values()))
            self.oracle.disturbed(by_arrival=action == self._arrive and len(self.jobs) < MOST_JOBS)
            action()
            self.wait(self.rng.choice([0.5, 3]))
            if self.rng.random() < 0.6:
                self._come_to_rest()
                self.oracle.at_rest()
                self._grow_behind_a_budget()
        self._stream()
        return self

    def wait(self, seconds):
        super().wait(seconds)
        self.oracle.judge_evictions()
        return self

    def deliver(self, request):
        effect = request.effect
        if isinstance(effect, Post) and parse_path(effect.path)[3] == "binding":
            body = self.objects.get(("Pod", parse_path(effect.path)[1]))
            if body and body["metadata"]["labels"]["id"] in self.cursed:
                return Delivery(arrives=False, error=ApiError(403, "admission says no"))
            if body and isinstance(effect, Binding) and ("Queue", "a") in self.objects:
                self.clock.after(0, partial(self.oracle.binding, body["metadata"]["name"]))  # just before it lands
                self.history.append((self.now, body["metadata"]["name"], effect.body["target"]["name"]))
        return Delivery()

    def _sending(self, request):
        if request.lane is Lane.EVICTIONS:
            self.clock.after(0, partial(self.oracle.evicting, parse_path(request.effect.path)[1]))
        return self.deliver(request)

    def _heard(self, news):
        if isinstance(news, Evicted):
            self.seen[news.reason] += 1
            self.history.append((self.now, news.pod.name, news.message))
            self.oracle.evicted(news.pod.name, news.message)

    def _come_to_rest(self):
        for _ in range(MOST_QUIET_SPELLS):
            events = len(self.history)
            if len(self.wait(QUIET_SECONDS).history) == events:
                return
        raise AssertionError(f"it does not come to rest: {self.history[-12:]}")

    def _job(self, name, count, template):
        return job_of(name, template, parallelism=count, completions=count, backoffLimit=10**6)

    def _arrive(self):
        if len(self.jobs) >= MOST_JOBS:
            self._finish()
        rng, name = self.rng, f"j{next(self._names)}"
        labels = {"id": name, PARTITION: "gpu", QUEUE: rng.choice(self._teams)["metadata"]["name"]}
        fields = {
            "gpus": rng.choice([1, 1, 2, 2, 4, 4, 8]),
            "priority": rng.choice([0, 0, 0, 5]),
            "terminationGracePeriodSeconds": 86_400 if rng.random() < 0.04 else rng.choice([1, 20]),
        }
        count, others, self.jobs[name] = 1, [], None
        match rng.choices(["single", "replicas", "gang", "service", "hog", "liar"], [8, 3, 7, 2, 0.7, 1.5])[0]:
            case "single":
                labels["job"] = rng.choice(["none"] * 8 + ["protected", "young"])
                if rng.random() < 0.25:
                    fields["nodeSelector"] = {HOST: rng.choice(self._nodes())}
                if rng.random() < 0.03:
                    self.cursed.add(name)
                fields |= {"cpu": 1} if labels["job"] != "protected" and rng.random() < 0.3 else {}
            case "replicas":
                count, fields["gpus"] = rng.randint(2, 4), rng.choice([1, 2])
            case "gang":
                count, others = self._gang(name, labels, fields)
            case "service":
                self.jobs[name] = self._job(name, 1, pod("", labels, **fields)) | {"kind": "ReplicaSet"}
                self.jobs[name]["metadata"]["namespace"] = "default"
                self._replace_service(name)
                return
            case "liar":
                self._start_small_and_claim_to_be_large(name, labels, fields | {"gpus": 1})
                return
            case "hog" if not any(each.cpus > 1 for each in self.oracle.picture().pods):
                fields |= {"gpus": 0, "cpu": 900}
        if rng.random() < 0.15:
            labels["budget"] = name
            others.append(budget(name, 0, budget=name))
        self.put(*others, self._job(name, count, pod("", labels, **fields)))

    def _grow_behind_a_budget(self):
        for team in sorted(self.oracle.blocking):
            name = f"j{next(self._names)}"
            self.jobs[name] = None
            self.oracle.disturbed(by_arrival=True)
            self.add(self._job(name, 1, pod("", {"id": name, PARTITION: "gpu", QUEUE: team}, gpus=1))).wait(1)

    def _gang(self, name, labels, fields):
        rng = self.rng
        minimum, fields["gpus"] = rng.randint(2, 3), rng.choice([1, 2, 4])
        labels |= {"minimum": str(minimum), "job": rng.choice(["none", "rack"])}
        count = minimum + rng.choice([0, 0, 2])
        if rng.random() < 0.7:
            labels |= {GANG: name, GANG_SIZE: str(minimum)}
            return count, []
        labels[POD_GROUP] = name
        spec = {"minMember": minimum, "minResources": {GPU: minimum * fields["gpus"]}}
        return count, [
            {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "metadata": {"name": name}, "spec": spec}
        ]

    def _start_small_and_claim_to_be_large(self, name, labels, fields):
        def member(number, size):
            return pod(f"{name}-{number}", labels | {GANG: name, GANG_SIZE: str(size), "minimum": str(size)}, **fields)

        if self.put(member(0, 1)).wait(1).node_of(f"{name}-0"):
            self.oracle.disturbed()
            self.put(*(member(number, FALSE_SIZE) for number in range(1, 6)))

    def _replace_service_soon(self, event):
        name = event.body["metadata"]["labels"]["id"]
        if self.jobs.get(name) and (event.deleted or "deletionTimestamp" in event.body["metadata"]):
            self.clock.after(0, lambda: self._replace_service(name))

    def _replace_service(self, name):
        has_one = any(each.job == name and not each.ends for each in self.oracle.picture().pods)
        if self.jobs.get(name) and not has_one:
            self.api.apply(pod_of(self.jobs[name], "ReplicaSet", f"{name}-{next(self._names)}"))

    def _nodes(self):
        return [name for kind, name in self.objects if kind == "Node"]

    def _finish(self):
        if self.jobs:
            self._end(self.rng.choice(list(self.jobs)))

    def _end(self, name):
        del self.jobs[name]
        pods = [each for kind, each in self.objects if kind == "Pod" and each.partition("-")[0] == name]
        if ("Job", name) in self.objects:
            self.drop("Job", name)
        self.drop("Pod", *pods)

    def _fail_in_part(self):
        """All members of a gang succeed but one, which fails."""
        picture = self.oracle.picture()
        gangs = [
            members
            for name in self.jobs
            if ("Job", name) in self.objects and len(members := picture.members(name)) > 1 and members[0].is_member
        ]
        if whole := [
            each
            for each in gangs
            if len(each) == each[0].minimum == self.objects["Job", each[0].job]["spec"]["completions"]
        ]:
            failing, *succeeding = self.rng.choice(whole)
            self.own_failures[failing.job] += 1
            for each in (*succeeding, failing):
                phase = "Failed" if each is failing else "Succeeded"
                self.api.patch(self.key("Pod", each.name), {"status": {"phase": phase}})

    def _lose_gpu(self):
        picture = self.oracle.picture()
        idle = [
            name
            for name, gpus in picture.nodes.items()
            if total(each for each in picture.present if each.node == name) < gpus - 1
        ]
        if idle:
            name = self.rng.choice(idle)
            self.api.patch(self.key("Node", name), {"status": {"allocatable": {GPU: str(picture.nodes[name] - 1)}}})

    def _lose_node(self):
        """One goes with its pods, and another comes."""
        in_racks = [each.node for each in self.oracle.picture().running if each.rule == "rack"]
        name = self.rng.choice(in_racks or self._nodes())
        lost = [each for each in self.oracle.picture().pods if each.node == name]
        self.drop("Node", name).drop("Pod", *(each.name for each in lost))
        self.bereaved.update(each.job for each in lost)
        self.own_failures.update(each.job for each in lost)
        self.node_came_at = self.now
        self.put(self._node(100 + next(self._names), self.rng.choice([4, 8])))

    def _drain(self):
        if ("NodeAttribute", "drain") in self.objects:
            self.drop("NodeAttribute", "drain")
        else:
            self.put(attribute("drain", nodeNames=[self.rng.choice(self._nodes())], drain={}))

    def _restart(self):
        self.oracle.restarted()
        self.restart()

    def _stream(self):
        """Promise 2. Jobs end in turn, small pods of one queue keep coming, and that queue's jobs must all start."""
        rng, team = self.rng, self.rng.choice(self._teams)["metadata"]["name"]
        for name in [name for name, service in self.jobs.items() if service or name in self.cursed]:
            self._end(name)
        large = f"j{next(self._names)}"
        self.jobs[large] = None
        labels = {"id": large, PARTITION: "gpu", QUEUE: team}
        fields = {"gpus": 4, "terminationGracePeriodSeconds": 1}
        count, others = self._gang(large, labels, fields) if rng.random() < 0.5 else (1, [])
        for number in range(STREAM_ROUNDS):
            self.oracle.disturbed()
            if number == 8:
                self.put(*others, self._job(large, count, pod("", labels, **fields)))
            picture = self.oracle.picture()
            owed = [pods for pods in picture.waiting_jobs() if pods[0].queue == team and pods[0].job in self.jobs]
            owed = [
                pods for pods in owed if pods[0].gpus and picture.fits(pods, []) and not picture.members(pods[0].job)
            ]
            if number > 8 and not owed:
                return
            self.seen["rounds of the stream"] += bool(owed)
            for each in picture.pods:
                if each.ends > self.now + LONG_GRACE:
                    self.drop("Pod", each.name)
            started = sorted(
                (each for each in picture.pods if each.node and not each.ends), key=lambda each: each.bound_at
            )
            for each in started[:1] if number > 8 else ():
                if each.job in self.jobs:
                    self._end(each.job)
                else:
                    self.drop("Pod", each.name)
            for _ in range(4 - sum(each.job not in self.jobs for each in picture.waiting)):
                name = f"small{next(self._names)}"
                self.put(pod(name, {"id": name, PARTITION: "gpu", QUEUE: team}, gpus=1, preemptionPolicy="Never"))
            self.wait(61)
            self.oracle.figures_are_true(self.oracle.picture())
        raise AssertionError(f"{[pods[0].name for pods in owed]} starve: {owed[0][0].message}")
