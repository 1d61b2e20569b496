"""One kubelet for all nodes. It admits or rejects pods as a real one does, but runs no containers."""

from collections import Counter, defaultdict
from collections.abc import Collection
from functools import partial

import msgspec

from heddle.match.selectors import required_nodes
from heddle.model.node import Node, decode_node
from heddle.model.pod import Pod, decode_pod
from heddle.model.resources import NODES, PODS
from heddle.model.taints import NO_EXECUTE, tolerated
from heddle.model.wire import Json, timestamp
from heddle.simulator.api_server import ApiServer, Key, WatchEvent, has_ended
from heddle.simulator.clock import Clock

# A pod with this annotation succeeds after that many seconds.
RUN_SECONDS = "sandbox.heddle.dev/run-seconds"


def objection(pod: Pod, node: Node, neighbours: Collection[Pod]) -> str | None:
    """The reason for which a kubelet would reject a pod."""
    free = Counter(dict(node.allocatable))
    for neighbour in neighbours:
        free.subtract(dict(neighbour.requests.amounts))
    for resource, amount in pod.requests.amounts:
        if amount > free[resource]:
            return f"OutOf{resource}"
    if not required_nodes(pod.spec).matches(node):
        return "NodeAffinity"
    taken = [port for each in neighbours for port in each.footprint.host_ports]
    if any(port.clashes(other) for port in pod.footprint.host_ports for other in taken):
        return "NodePorts"
    if any(taint.effect == NO_EXECUTE and not tolerated(taint, pod.spec.tolerations) for taint in node.taints):
        return "TaintToleration"
    return None


def rejected(reason: str) -> Json:
    return {"phase": "Failed", "reason": reason, "message": f"Pod was rejected: {reason}"}


def running(now: float) -> Json:
    kinds = ("Initialized", "ContainersReady", "Ready")
    conditions = [{"type": kind, "status": "True", "lastTransitionTime": timestamp(now)} for kind in kinds]
    return {"phase": "Running", "startTime": timestamp(now), "conditions": conditions}


def run_seconds(body: Json) -> int | None:
    text = body["metadata"].get("annotations", {}).get(RUN_SECONDS, "")
    return int(text) if text.isdecimal() else None


class Kubelet:
    """A pod takes its room from when it is admitted until it has ended. A terminating one uses all of its grace."""

    def __init__(self, api: ApiServer, clock: Clock) -> None:
        self._api, self._clock = api, clock
        self._admitted: dict[str, dict[str, Pod]] = defaultdict(dict)  # by node, then by uid
        self._started: set[str] = set()
        self._terminating: set[str] = set()
        api.watch(PODS, self._heard)

    def _heard(self, event: WatchEvent) -> None:
        metadata, node = event.body["metadata"], event.body["spec"].get("nodeName")
        uid = metadata["uid"]
        if not node:
            return
        if event.deleted or has_ended(event.body):
            self._admitted[node].pop(uid, None)
            self._started.discard(uid)
        elif uid not in self._started:
            self._started.add(uid)
            self._clock.after(0, partial(self._start, event))
        if event.deleted:
            self._terminating.discard(uid)
        elif "deletionTimestamp" in metadata and uid not in self._terminating:
            self._terminating.add(uid)
            self._clock.after(metadata.get("deletionGracePeriodSeconds", 0), partial(self._remove, event.key, uid))

    def _start(self, event: WatchEvent) -> None:
        pod = decode_pod(event.raw)
        node = self._api.get(Key(NODES, pod.node))
        if node is None or pod.uid not in self._started:
            return
        if reason := objection(pod, decode_node(msgspec.json.encode(node)), self._admitted[pod.node].values()):
            self._report(event.key, pod.uid, rejected(reason))
            return
        self._admitted[pod.node][pod.uid] = pod
        self._report(event.key, pod.uid, running(self._clock.now))
        if (seconds := run_seconds(event.body)) is not None:
            self._clock.after(seconds, partial(self._succeed, event.key, pod.uid))

    def _succeed(self, key: Key, uid: str) -> None:
        if uid not in self._terminating:
            self._report(key, uid, {"phase": "Succeeded"})

    def _report(self, key: Key, uid: str, status: Json) -> None:
        if uid in self._started:
            self._api.patch(key, {"status": status}, strategic=True)

    def _remove(self, key: Key, uid: str) -> None:
        if uid in self._terminating:
            self._api.delete(key)
