"""A plugin that takes part in every extension point, and does what each pod's annotations tell it to."""

import numpy as np

from heddle.framework import Patch, Plugin, Post, Reason, Wait


def note(cycle, key, value):
    pod = cycle.pod
    return Patch(f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}", {"metadata": {"labels": {key: value}}})


class Obedient(Plugin):
    def __init__(self, args):
        self.released = []

    def _asked(self, pod, point):
        if pod.annotations.get("raise") == point:
            raise RuntimeError("as asked")
        return Reason(f"Refused at {point}.", condition="Refused") if pod.annotations.get("refuse") == point else None

    def pre_enqueue(self, pod):
        return self._asked(pod, "pre_enqueue")

    def queue_sort(self, pod):
        self._asked(pod, "queue_sort")
        return (int(pod.annotations.get("order", 0)),)

    def pre_filter(self, cycle):
        return self._asked(cycle.pod, "pre_filter")

    def filter(self, cycle):
        if reason := self._asked(cycle.pod, "filter"):
            yield reason, cycle.cluster.nodes.present

    def post_filter(self, cycle):
        self._asked(cycle.pod, "post_filter")
        return [] if "helped" in cycle.pod.labels else [note(cycle, "helped", "yes")]

    def pre_score(self, cycle, nodes):
        self._asked(cycle.pod, "pre_score")
        cycle.state[self.name] = cycle.pod.annotations.get("prefer")

    def score(self, cycle, nodes):
        self._asked(cycle.pod, "score")
        return np.array([100.0 * (cycle.cluster.nodes.names[slot] == cycle.state[self.name]) for slot in nodes])

    def reserve(self, cycle, node):
        return self._asked(cycle.pod, "reserve")

    def unreserve(self, cycle, node):
        self.released.append(cycle.pod.name)

    def permit(self, cycle, node):
        told = cycle.pod.annotations
        for waiting in cycle.waiting.values():
            if waiting.pod.name == told.get("allow"):
                waiting.allow(self.name)
            if waiting.pod.name == told.get("reject"):
                waiting.reject(Reason("Sent away.", condition="Refused"))
        return Wait(float(told["wait"])) if "wait" in told else self._asked(cycle.pod, "permit")

    def pre_bind(self, cycle, node):
        self._asked(cycle.pod, "pre_bind")
        yield note(cycle, "released", ".".join(sorted(set(self.released)))[:63].strip(".-"))

    def bind(self, cycle, node):
        self._asked(cycle.pod, "bind")
        if "bind" not in cycle.pod.annotations:
            return None
        binding = {
            "metadata": {"name": cycle.pod.name, "annotations": {"bound-by": self.name}},
            "target": {"name": node},
        }
        return Post(f"/api/v1/namespaces/{cycle.pod.namespace}/pods/{cycle.pod.name}/binding", binding)

    def post_bind(self, cycle, node):
        self._asked(cycle.pod, "post_bind")
        yield note(cycle, "landed-on", node)
