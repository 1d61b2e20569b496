"""The simulator's kubelet, in real time and against a real API server."""

import asyncio
import time
from collections import defaultdict
from typing import Any, NamedTuple

import msgspec

from heddle.engine.sources import Source
from heddle.kube.client import Client
from heddle.kube.watch import Watch
from heddle.model import resources
from heddle.model.errors import ApiError
from heddle.model.node import decode_node
from heddle.model.pod import Pod, decode_pod
from heddle.model.resources import PODS
from heddle.model.wire import Json
from heddle.simulator.kubelet import objection, rejected, run_seconds, running


class _Seen(NamedTuple):
    pod: Pod
    body: Json

    @property
    def key(self) -> str:
        return self.pod.uid


class Kubelet:
    """A pod takes its room from when it is admitted until it has ended."""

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
        neighbours = self._admitted[pod.node]
        if body["status"]["phase"] == "Pending" and (reason := objection(pod, decode_node(node), neighbours.values())):
            await self._report(pod, rejected(reason))
            return
        neighbours[pod.uid] = pod
        await self._report(pod, running(time.time()))
        if (seconds := run_seconds(body)) is not None:
            await asyncio.sleep(seconds)
            await self._report(pod, {"phase": "Succeeded"})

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
