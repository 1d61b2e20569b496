"""Puts pods to the extenders, one at a time as kube-scheduler does. Pods that need none pass by."""

import asyncio
import time
from typing import NamedTuple

import aiohttp
import msgspec
import structlog

from heddle.controllers.trigger import Trigger
from heddle.engine.engine import Engine
from heddle.engine.sources import Source
from heddle.kube.client import ApiError, Client
from heddle.kube.extenders import Extender
from heddle.kube.watch import Watch
from heddle.model.effects import ExtenderBinding, ExtenderResult
from heddle.model.pod import Pod
from heddle.model.resources import NODES, PODS
from heddle.model.wire import Json, Object, decoder

log = structlog.get_logger()

# Besides failing to answer, an extender can answer with JSON of any shape.
_FAULTS = (ApiError, AttributeError, KeyError, TypeError, ValueError)
_decode_object = decoder(Object)


class _WholeNode(NamedTuple):
    key: str
    raw: msgspec.Raw


class ExtenderClient:
    def __init__(self, client: Client, engine: Engine, decide: Trigger) -> None:
        self._client, self._engine, self._scheduler, self._decide = client, engine, engine.scheduler, decide
        self._nodes: dict[str, msgspec.Raw] = {}
        self.trigger = Trigger()

    async def run(self) -> None:
        configs = self._scheduler.cluster.config.extenders
        async with aiohttp.ClientSession() as session, asyncio.TaskGroup() as group:
            self._extenders = [Extender(config, session, self._nodes) for config in configs]
            if not all(config.node_cache_capable for config in configs):
                watch = Watch(self._client, self._whole_nodes())
                group.create_task(watch.run())
                await watch.listed.wait()
            while True:
                await self._consult_next()

    async def bind(self, binding: ExtenderBinding) -> None:
        await next(each for each in self._extenders if each.config.bind_verb).bind(binding)

    async def _consult_next(self) -> None:
        scheduler = self._scheduler
        if not (lot := scheduler.next_to_consult()):
            await self.trigger.wait()
            return
        for task in [task for task in lot.tasks.values() if task.alone]:
            try:
                task.extender_result = await self._ask(task.pod, *scheduler.candidates(task, time.time()))
            except _FAULTS as error:
                log.warning("extender failed", pod=str(task.pod), error=str(error))
                task.extender_result = ExtenderResult(frozenset(), failure=f"An extender failed: {error}")
        if self._engine.advance(now := time.time()):  # otherwise resources have changed, and the lot is in line again
            scheduler.consulted(lot, now)
        self._decide.fire()
        await asyncio.sleep(0)

    async def _ask(self, pod: Pod, names: list[str], victims: dict[str, list[Pod]]) -> ExtenderResult:
        extender_result = ExtenderResult(frozenset(names))
        whole = await self._client.get(PODS.path(pod.name, pod.namespace)) if names or victims else None
        if whole is None:
            return ExtenderResult(frozenset())
        extenders = [each for each in self._extenders if each.config.wants(pod.requests)]
        for extender in extenders:
            try:
                if names and extender.config.filter_verb:
                    names = await extender.filter(whole, names, extender_result)
                if victims and extender.config.preempt_verb:
                    extender_result.victims = await extender.preempt(whole, await self._described(victims, extender))
                    victims = {node: self._pods(node, uids) for node, uids in extender_result.victims.items()}
            except _FAULTS as error:
                if not extender.config.ignorable:
                    raise
                log.warning("extender ignored", pod=str(pod), error=str(error))
        for extender in extenders:
            try:
                if len(names) > 1 and extender.config.prioritize_verb:
                    await extender.prioritize(whole, names, extender_result)
            except _FAULTS as error:
                log.warning("extender's scores ignored", pod=str(pod), error=str(error))
        return extender_result

    def _pods(self, node: str, uids: set[str]) -> list[Pod]:
        return [pod for pod in self._scheduler.cluster.pods_on(node) if pod.uid in uids]

    async def _described(self, victims: dict[str, list[Pod]], extender: Extender) -> dict[str, list[Json]]:
        if extender.config.node_cache_capable:
            return {node: [{"UID": pod.uid} for pod in pods] for node, pods in victims.items()}
        get = self._client.get
        return {
            node: [whole for pod in pods if (whole := await get(PODS.path(pod.name, pod.namespace)))]
            for node, pods in victims.items()
        }

    def _whole_nodes(self) -> Source:
        """The engine's records are too slim for an extender that keeps no nodes of its own."""

        def decode(raw: bytes | msgspec.Raw) -> _WholeNode:
            return _WholeNode(_decode_object(raw).key, msgspec.Raw(bytes(raw)))

        return Source(NODES, decode, lambda node: self._nodes.update([node]), self._nodes.__delitem__, self._nodes)
