"""One simulated kubelet for all nodes. It admits or rejects pods as a real one does, but runs no containers."""

import asyncio
import time
from collections import Counter, defaultdict
from typing import Any, NamedTuple

import msgspec

from heddle.engine.sources import Source
from heddle.kube.client import ApiError, Client
from heddle.kube.watch import Watch
from heddle.match.selectors import required_nodes
from heddle.model import resources
from heddle.model.node import Node, decode_node
from heddle.model.pod import Pod, decode_pod
from heddle.model.resources import PODS
from heddle.model.taints import NO_EXECUTE, tolerated
from heddle.model.wire import Json, timestamp

# A pod with this annotation succeeds after that many seconds.
RUN_SECONDS = "sandbox.heddle.dev/run-seconds"


class _Seen(NamedTuple):
    pod: Pod
    body: Json

    @property
    def key(self) -> str:
        return self.pod.uid


class Kubelet:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._pods: dict[str, Pod] = {}
        self._admitted: dict[str, dict[str, Pod]] = defaultdict(dict)  # by node
        self._ending: set[str] = set()
        self._slots = asyncio.Semaphore(8)

    async def run(self) -> None:
        def decode(raw: bytes | msgspec.Raw) -> _Seen:
            return _Seen(decode_pod(raw), msgspec.json.decode(raw))

        source = Source(PODS, decode, self._put, self._drop, self._pods, f"{resources.LIVE_PODS},spec.nodeName!=")
        async with asyncio.TaskGroup() as self._jobs:
            await Watch(self._client, source).run()

    def _put(self, seen: _Seen) -> None:
        pod, body = seen
        if pod.uid not in self._pods:
            self._pods[pod.uid] = pod
            self._jobs.create_task(self._start(pod, body))
        if pod.deleting and pod.uid not in self._ending:
            self._ending.add(pod.uid)
            self._jobs.create_task(self._end(pod, body["metadata"].get("deletionGracePeriodSeconds", 0)))

    def _drop(self, uid: str) -> None:
        self._admitted[self._pods.pop(uid).node].pop(uid, None)
        self._ending.discard(uid)

    async def _start(self, pod: Pod, body: Json) -> None:
        node = await self._call("GET", resources.NODES.path(pod.node))
        if node is None or pod.uid not in self._pods:
            return
        if body["status"]["phase"] == "Pending" and (reason := self._objection(pod, decode_node(node))):
            await self._report(pod, {"phase": "Failed", "reason": reason, "message": f"Pod was rejected: {reason}"})
            return
        self._admitted[pod.node][pod.uid] = pod
        now = timestamp(time.time())
        kinds = ("Initialized", "ContainersReady", "Ready")
        conditions = [{"type": kind, "status": "True", "lastTransitionTime": now} for kind in kinds]
        await self._report(pod, {"phase": "Running", "startTime": now, "conditions": conditions})
        if (seconds := body["metadata"].get("annotations", {}).get(RUN_SECONDS, "")).isdecimal():
            await asyncio.sleep(int(seconds))
            await self._report(pod, {"phase": "Succeeded"})

    def _objection(self, pod: Pod, node: Node) -> str | None:
        neighbours = self._admitted[node.name].values()
        free = Counter(dict(node.allocatable))
        for neighbour in neighbours:
            free.subtract(dict(neighbour.requests.amounts))
        for resource, amount in pod.requests.amounts:
            if amount > free[resource]:
                return f"OutOf{resource}"
        if not required_nodes(pod.spec).matches(node):
            return "NodeAffinity"
        if any(
            port.clashes(taken)
            for each in neighbours
            for taken in each.footprint.host_ports
            for port in pod.footprint.host_ports
        ):
            return "NodePorts"
        if any(taint.effect == NO_EXECUTE and not tolerated(taint, pod.spec.tolerations) for taint in node.taints):
            return "TaintToleration"
        return None

    async def _end(self, pod: Pod, grace: int) -> None:
        await asyncio.sleep(grace)
        # A pod that a finalizer keeps, as a Job's does, still gives its room back.
        await self._report(pod, {"phase": "Failed"})
        await self._call(
            "DELETE", PODS.path(pod.name, pod.namespace), {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid}}
        )

    async def _report(self, pod: Pod, status: Json) -> None:
        headers = {"Content-Type": "application/strategic-merge-patch+json"}
        body = {"metadata": {"uid": pod.uid}, "status": status}
        await self._call("PATCH", PODS.path(pod.name, pod.namespace, "status"), body, headers=headers)

    async def _call(self, method: str, path: str, body: Json | None = None, **options: Any) -> bytes | None:
        """None if the object has gone. An outage is waited out."""
        while True:
            try:
                async with self._slots:
                    return await self._client.request(method, path, body, **options)
            except ApiError as error:
                if not error.undecided:
                    return None
                await asyncio.sleep(0.5)
