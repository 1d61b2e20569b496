"""Puts pods to the HTTP extenders."""

import asyncio
from typing import NamedTuple

import aiohttp
import msgspec
import structlog

from heddle.api.config import ExtenderConfig
from heddle.engine.sources import Source
from heddle.kube.client import Client
from heddle.kube.extenders import Extender
from heddle.kube.watch import Watch
from heddle.model.effects import AskExtenders, ExtenderBinding, ExtenderResult
from heddle.model.errors import ApiError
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
    """Its calls wait until `run` has opened the connections."""

    def __init__(self, client: Client, configs: list[ExtenderConfig]) -> None:
        self._client, self._configs = client, configs
        self._extenders: list[Extender] = []
        self._nodes: dict[str, msgspec.Raw] = {}
        self._ready = asyncio.Event()

    async def run(self) -> None:
        async with aiohttp.ClientSession() as session, asyncio.TaskGroup() as group:
            self._extenders = [Extender(config, session, self._nodes) for config in self._configs]
            if not all(config.node_cache_capable for config in self._configs):
                watch = Watch(self._client, self._whole_nodes())
                group.create_task(watch.run())
                await watch.listed.wait()
            self._ready.set()
            await asyncio.Future()

    async def bind(self, binding: ExtenderBinding) -> None:
        await next(each for each in self._extenders if each.config.bind_verb).bind(binding)

    async def ask(self, question: AskExtenders) -> ExtenderResult:
        await self._ready.wait()
        pod, names, victims = question.pod, question.nodes, question.victims
        whole = await self._client.get(PODS.path(pod.name, pod.namespace)) if names or victims else None
        if whole is None:
            return ExtenderResult(frozenset())
        result = ExtenderResult(frozenset(names))
        extenders = [each for each in self._extenders if each.config.wants(pod.requests)]
        for extender in extenders:
            try:
                if names and extender.config.filter_verb:
                    names = await extender.filter(whole, names, result)
                if victims and extender.config.preempt_verb:
                    result.victims = await extender.preempt(whole, await self._described(victims, extender))
                    victims = {
                        node: [each for each in question.residents[node] if each.uid in uids]
                        for node, uids in result.victims.items()
                    }
            except _FAULTS as error:
                if not extender.config.ignorable:
                    raise
                log.warning("extender ignored", pod=str(pod), error=str(error))
        for extender in extenders:
            try:
                if len(names) > 1 and extender.config.prioritize_verb:
                    await extender.prioritize(whole, names, result)
            except _FAULTS as error:
                log.warning("extender's scores ignored", pod=str(pod), error=str(error))
        return result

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
