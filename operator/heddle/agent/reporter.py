"""Keeps a node's node.heddle.dev/ labels equal to what its providers say."""

import asyncio
import random
import re
import time

import structlog

from heddle.agent.formats import ProviderError
from heddle.agent.providers import Provider
from heddle.kube.client import Client
from heddle.model.effects import Patch
from heddle.model.errors import ApiError
from heddle.model.events import Event, Subject
from heddle.model.names import REPORTED, VALUE_PATTERN
from heddle.model.resources import NODES

log = structlog.get_logger()

REPEAT_AFTER = 1800.0  # a fault that lasts is told again before its Event expires


class Reporter:
    """For one node. It writes no label outside that prefix."""

    def __init__(self, client: Client, node: str, providers: list[Provider], timeout: float) -> None:
        self._client, self._node, self._providers, self._timeout = client, node, providers, timeout
        self._told: dict[str, float] = {}

    async def run(self, interval: float) -> None:
        while True:
            try:
                await self.report()
            except ApiError as error:
                log.warning("cannot report", error=str(error))
            await asyncio.sleep(interval * random.uniform(0.9, 1.1))  # thousands of agents start together

    async def report(self) -> list[str]:
        """Returns the faults. The last good set is whatever the node has, so it outlives the agent."""
        found, faults, complete = await self._collect()
        node = await self._client.get(NODES.path(self._node))
        if node is None:
            raise ApiError(404, f'there is no node "{self._node}"')
        labels = {key: value for key, value in node["metadata"].get("labels", {}).items() if key.startswith(REPORTED)}
        changes: dict[str, str | None] = dict.fromkeys(
            labels.keys() - {REPORTED + name for name in found} if complete else ()
        )
        for name, value in found.items():
            if not re.fullmatch(VALUE_PATTERN, value):
                faults.append(
                    f"{name} is left as it was: {value[:80]!r} cannot be a label's value, which has up to 63 letters, "
                    "digits, dashes, dots and underscores, and a letter or digit at each end"
                )
            elif labels.get(REPORTED + name) != value:
                changes[REPORTED + name] = value
        if changes:
            await self._client.send(Patch(NODES.path(self._node), {"metadata": {"labels": changes}}))
            log.info("reported", changes=changes)
        await self._tell(faults, Subject("Node", self._node, node["metadata"]["uid"]))
        return faults

    async def _collect(self) -> tuple[dict[str, str], list[str], bool]:
        """A later provider's value wins. If any fails, the others may add and change, but nothing is removed."""
        found: dict[str, str] = {}
        faults = []
        for provider in self._providers:
            try:
                found |= await provider.attributes(self._timeout)
            except ProviderError as error:
                faults.append(f"{error}; its last good attributes stay")
        return found, faults, not faults

    async def _tell(self, faults: list[str], subject: Subject) -> None:
        now = time.time()
        self._told = {fault: at for fault, at in self._told.items() if fault in faults and at > now - REPEAT_AFTER}
        for fault in faults:
            if fault not in self._told:
                log.warning("provider failed", error=fault)
                await self._client.send(
                    Event(subject, "AttributeProviderFailed", "Reporting", fault, warning=True).write(now, self._node)
                )
                self._told[fault] = now
