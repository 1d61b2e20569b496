"""One seeded run: a busy cluster in which everything happens, and goes wrong, at random."""

import itertools
import random
from collections import Counter

from heddle.model.effects import Bound, Evicted
from heddle.model.errors import ApiError
from heddle.model.resources import DISRUPTION_BUDGETS, PODS
from heddle.simulator.api_server import has_ended
from heddle.simulator.claims import ResourceClaimController
from heddle.simulator.jobs import JobController
from heddle.simulator.kubelet import Kubelet
from heddle.simulator.simulator import Delivery
from tests.builders import attribute, taint
from tests.simulation import workloads
from tests.simulation.judge import Judge, is_running
from tests.unit.world import World

BACKLOG = 120  # pods
STEPS, STEPS_BETWEEN_RESTS = 150, 50
QUIET_SECONDS, MOST_QUIET_SPELLS = 45, 40


class Scenario(World):
    def __init__(self, seed):
        self.rng, self._names = random.Random(seed), itertools.count()
        self.history, self.seen = [], Counter()
        self._mishaps = 0.0  # the share of requests that go wrong
        self.judge = Judge(self)
        delay = self.rng.choice([0, 0, 0.05])
        super().__init__(*workloads.cluster(self.rng), config=workloads.CONFIG, seed=seed, watch_delay=delay)
        for controller in (Kubelet, JobController, ResourceClaimController):
            controller(self.api, self.clock)
        self.api.watch(PODS, self._update_budgets_soon)
        self.api.watch(None, self.judge.heard)

    def play(self, steps=STEPS):
        actions = {
            self._arrive: 30,
            self._pass_time: 25,
            self._finish: 20,
            self._cancel: 3,
            self._edit: 4,
            self._change_node: 4,
            self._lose_node: 2,
            self._drain: 2,
            self._taint: 1,
            self._change_weather: 4,
            self._crash: 3,
        }
        for step in range(1, steps + 1):
            if step % STEPS_BETWEEN_RESTS == 1:
                self._mishaps = 0.05  # or a run might see none
            self.rng.choices(list(actions), list(actions.values()))[0]()
            self.settle()
            self.seen["longest backlog"] = max(self.seen["longest backlog"], len(self._pods(bound=False)))
            if step % STEPS_BETWEEN_RESTS == 0:
                self._come_to_rest()
                self.judge.at_rest()
        return self

    def deliver(self, request):
        if self.rng.random() >= self._mishaps:
            return Delivery()
        self.seen["spoilt requests"] += 1
        return self.rng.choice(
            [
                Delivery(delay=self.rng.uniform(0, 3)),
                Delivery(delay=self.rng.uniform(0, 3)),
                Delivery(error=ApiError(0, "the reply was lost")),
                Delivery(arrives=False, error=ApiError(self.rng.choice([0, 403, 429, 500]), "refused")),
            ]
        )

    def _heard(self, news):
        super()._heard(news)
        if isinstance(news, Bound):
            self.seen["bound"] += 1
            self.history.append((self.now, news.pod.name, news.node))
        elif isinstance(news, Evicted):
            assert news.reason != "Resized", "no pod is resized here"
            self.seen[news.reason] += 1
            self.history.append((self.now, news.pod.name, news.message))

    def _pods(self, *, bound):
        pods = (body for (kind, _), body in self.objects.items() if kind == "Pod" and not has_ended(body))
        return [body for body in pods if ("nodeName" in body["spec"]) == bound]

    def _come_to_rest(self):
        self._mishaps = 0
        for _ in range(MOST_QUIET_SPELLS):
            self._collect_orphans()
            events = len(self.history)
            if len(self.wait(QUIET_SECONDS).history) == events:
                return
        raise AssertionError(f"it does not come to rest: {self.history[-12:]}")

    def _arrive(self):
        for _ in range(8):
            if len(self._pods(bound=False)) < BACKLOG:
                self.add(*workloads.Arrival(f"j{next(self._names)}", self.rng).objects())

    def _pass_time(self):
        self.wait(self.rng.choice([0.1, 1, 1, 5, 20]))

    def _finish(self):
        """The pods of some jobs succeed. A gang gets its work done only while all of its pods run."""
        running = [body for body in self._pods(bound=True) if is_running(body)]
        for chosen in self.rng.sample(running, min(len(running), 3)):
            name = chosen["metadata"]["labels"]["id"]
            if workloads.GANG not in chosen["metadata"]["labels"]:
                self.api.patch(self.key("Pod", chosen["metadata"]["name"]), {"status": {"phase": "Succeeded"}})
            elif self.judge.is_whole(name):
                self._delete_job(name)

    def _cancel(self):
        if pods := self._pods(bound=self.rng.random() < 0.3):
            self._delete_job(self.rng.choice(pods)["metadata"]["labels"]["id"])

    def _delete_job(self, name):
        self.judge.forget(name)
        for kind, each in list(self.objects):
            if kind in ("Job", "PodDisruptionBudget") and each.partition("-")[0] == name:
                self.drop(kind, each)
        if ("Pod", name) in self.objects:
            self.api.terminate(self.key("Pod", name))

    def _edit(self):
        self.put(workloads.edit(self.rng))

    def _any_node(self):
        return self.rng.choice([name for kind, name in self.objects if kind == "Node" and name.startswith("n")])

    def _change_node(self):
        rng = self.rng
        labels = rng.choice([{"pool": rng.choice(["gpu", "gpu", "none"])}, {"disk": rng.choice(["ssd", "hdd"])}])
        patch = rng.choice([{"spec": {"unschedulable": rng.random() < 0.4}}, {"metadata": {"labels": labels}}])
        self.edit("Node", self._any_node(), patch)

    def _lose_node(self):
        """One goes with its pods, and another comes."""
        self.drop("Node", self._any_node())._collect_orphans()
        self.put(workloads.gpu_node(workloads.NODES + next(self._names)))

    def _collect_orphans(self):
        for body in self._pods(bound=True):
            if ("Node", body["spec"]["nodeName"]) not in self.objects:
                self.judge.excuse(body)
                self.drop("Pod", body["metadata"]["name"])

    def _drain(self):
        self._toggle("drain", drain={"maxNodes": 1})

    def _taint(self):
        self._toggle("repair", taints=[taint("repair", "NoExecute")], maxEvictedNodes=100)

    def _toggle(self, name, **spec):
        if ("NodeAttribute", name) in self.objects:
            self.drop("NodeAttribute", name)
        else:
            self.put(attribute(name, nodeNames=sorted({self._any_node(), self._any_node()}), **spec))

    def _change_weather(self):
        self._mishaps = self.rng.choice([0, 0.05, 0.05, 0.4])

    def _crash(self):
        """In the middle of whatever an arrival sets off."""
        self.put(*workloads.Arrival(f"j{next(self._names)}", self.rng).objects())
        for _ in range(self.rng.randrange(40)):
            if self.simulator.due <= self.now:
                self.simulator.step()
        self.seen["restarts"] += 1
        self.restart()

    def _update_budgets_soon(self, event):
        labels = event.body["metadata"]["labels"]
        for name in (labels.get("guarded"), labels["id"]):
            if ("PodDisruptionBudget", name) in self.objects:
                self.clock.after(0, lambda name=name: self._update_budget(name))

    def _update_budget(self, name):
        """As the disruption controller does. The shared budget leaves out the pods that wait."""
        if not (budget := self.objects.get(("PodDisruptionBudget", name))):
            return
        selector = budget["spec"]["selector"]["matchLabels"].items()
        pods = self._pods(bound=True) + (self._pods(bound=False) if name != "shared" else [])
        unavailable = sum(not is_running(body) for body in pods if selector <= body["metadata"]["labels"].items())
        status = {"disruptionsAllowed": max(budget["spec"]["maxUnavailable"] - unavailable, 0)}
        if status != budget["status"]:
            self.api.apply(budget | {"status": status}, DISRUPTION_BUDGETS)
