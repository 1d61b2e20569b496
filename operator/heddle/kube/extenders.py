"""kube-scheduler's HTTP extender protocol."""

import base64
import ssl
from collections.abc import Mapping
from typing import Any

import aiohttp
import msgspec

from heddle.api.config import ExtenderConfig
from heddle.kube import certificates
from heddle.kube.certificates import KeyPair
from heddle.model.effects import ExtenderBinding, ExtenderResult
from heddle.model.errors import ApiError
from heddle.model.wire import Json

_SCALE = 10  # extenders score from 0 to 10
_MAX_WHY = 200


def _tls(config: ExtenderConfig) -> ssl.SSLContext:
    given = config.tls_config
    authority = base64.b64decode(given.ca_data).decode()
    tls = ssl.create_default_context(cafile=given.ca_file or None, cadata=authority or None)
    if given.insecure or (config.enable_https and not (given.ca_file or authority)):  # as in kube-scheduler
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if given.cert_data:
        certificates.load(tls, KeyPair(base64.b64decode(given.cert_data), base64.b64decode(given.key_data)))
    elif given.cert_file:
        tls.load_cert_chain(given.cert_file, given.key_file or None)
    return tls


def _field(reply: Any, name: str) -> Any:
    """Go reads keys in any case, so extenders write them in any."""
    return next((value for key, value in (reply or {}).items() if key.lower() == name.lower()), None)


class Extender:
    def __init__(
        self, config: ExtenderConfig, session: aiohttp.ClientSession, nodes: Mapping[str, msgspec.Raw]
    ) -> None:
        self.config, self._session, self._nodes, self._tls = config, session, nodes, _tls(config)

    async def filter(self, pod: Json, names: list[str], result: ExtenderResult) -> list[str]:
        """Returns the nodes that pass, and notes the objections to the others."""
        reply = await self._call(self.config.filter_verb, self._arguments(pod, names))
        passed = _field(reply, "NodeNames") if self.config.node_cache_capable else None
        if passed is None:
            passed = [node["metadata"]["name"] for node in _field(_field(reply, "Nodes"), "items") or ()]
        resolvable, final = _field(reply, "FailedNodes") or {}, _field(reply, "FailedAndUnresolvableNodes") or {}
        for name in set(names).difference(passed):
            why = final.get(name) or resolvable.get(name) or "no reason given"
            result.objections[name] = (str(why)[:_MAX_WHY], name not in final)
        return [name for name in names if name not in result.objections]

    async def prioritize(self, pod: Json, names: list[str], result: ExtenderResult) -> None:
        for entry in await self._call(self.config.prioritize_verb, self._arguments(pod, names)) or ():
            name = _field(entry, "Host")
            result.scores[name] = (
                result.scores.get(name, 0) + int(_field(entry, "Score") or 0) * self.config.weight * _SCALE
            )

    async def preempt(self, pod: Json, victims: dict[str, list[Json]]) -> dict[str, set[str]]:
        """Returns the nodes that it accepts, each with the uids of its victims."""
        listed = {node: {"Pods": pods, "NumPDBViolations": 0} for node, pods in victims.items()}
        key = "NodeNameToMetaVictims" if self.config.node_cache_capable else "NodeNameToVictims"
        body = {"Pod": pod, "NodeNameToVictims": None, "NodeNameToMetaVictims": None, key: listed}
        chosen = _field(await self._call(self.config.preempt_verb, body), "NodeNameToMetaVictims") or {}
        return {
            node: {_field(each, "UID") for each in _field(chosen[node], "Pods") or ()}
            for node in chosen.keys() & victims.keys()
        }

    async def bind(self, binding: ExtenderBinding) -> None:
        pod = binding.pod
        body = {"PodName": pod.name, "PodNamespace": pod.namespace, "PodUID": pod.uid, "Node": binding.node}
        await self._call(self.config.bind_verb, body)

    def _arguments(self, pod: Json, names: list[str]) -> Json:
        if self.config.node_cache_capable:
            return {"Pod": pod, "Nodes": None, "NodeNames": names}
        nodes = [self._nodes[name] for name in names if name in self._nodes]
        return {"Pod": pod, "Nodes": {"metadata": {}, "items": nodes}, "NodeNames": None}

    async def _call(self, verb: str, body: Json) -> Any:
        url = f"{self.config.url_prefix.rstrip('/')}/{verb}"
        try:
            async with self._session.post(
                url,
                data=msgspec.json.encode(body),
                headers={"Content-Type": "application/json"},
                ssl=self._tls,
                server_hostname=self.config.tls_config.server_name or None,
                timeout=aiohttp.ClientTimeout(total=self.config.timeout),
            ) as response:
                if response.status != 200:
                    raise ApiError(500, f"extender {url} answered HTTP {response.status}")
                reply = msgspec.json.decode(await response.read())
        except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError) as error:
            raise ApiError(0, f"extender {url}: {str(error) or 'it timed out'}") from error
        if isinstance(reply, dict) and (complaint := _field(reply, "Error")):
            raise ApiError(409, f"extender {url}: {complaint}")
        return reply
