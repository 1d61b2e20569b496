"""Binds the pod, and stores the decision in the same write."""

from heddle.framework import Plugin
from heddle.framework.cycle import CycleState
from heddle.model import names
from heddle.model.decision import Decision, encode_decision
from heddle.model.effects import Binding
from heddle.model.pod import Pod
from heddle.model.resources import PODS


class DefaultBinder(Plugin):
    def bind(self, cycle: CycleState, node: str) -> Binding:
        return binding_of(cycle.pod, node, cycle.decision)


def binding_of(pod: Pod, node: str, decision: Decision) -> Binding:
    # Names get reused: the uid makes sure that it is this pod. The version stops a request that arrives late,
    # after this process has given the place up, or another has taken over and dealt with the pod.
    metadata = {
        "name": pod.name,
        "uid": pod.uid,
        "resourceVersion": pod.version,
        "annotations": {names.DECISION: encode_decision(decision)},
    }
    binding = {"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": {"kind": "Node", "name": node}}
    return Binding(PODS.path(pod.name, pod.namespace, "binding"), binding)
