"""Sends the patches that take nodes to their planned labels and taints."""

import asyncio
import time

import structlog

from heddle.controllers.trigger import Trigger
from heddle.engine.engine import Engine
from heddle.kube.client import ApiError, Client
from heddle.model.effects import Patch
from heddle.model.resources import NODES
from heddle.model.wire import Json

log = structlog.get_logger()

CONCURRENCY = 32
RETRY_AFTER = 2.0


class NodeWriter:
    def __init__(self, client: Client, engine: Engine) -> None:
        self._client, self._engine, self._labeller = client, engine, engine.labeller
        self._slots = asyncio.Semaphore(CONCURRENCY)
        self.trigger = Trigger()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                await self._slots.acquire()
                while not (work := self._labeller.next_patch(time.time())):
                    await self.trigger.wait()
                group.create_task(self._write(*work))

    async def _write(self, name: str, patch: Json) -> None:
        try:
            await self._client.send(Patch(NODES.path(name), patch))
            log.debug("node updated", node=name)
        except ApiError as error:
            if error.status not in (404, 409):  # for those, the watch brings the news and another try
                log.warning("cannot update a node", node=name, error=str(error))
                self._labeller.refusals[name] = str(error)
                self._engine.revision += 1
                asyncio.get_running_loop().call_later(RETRY_AFTER, self._retry, name)
        finally:
            self._slots.release()

    def _retry(self, name: str) -> None:
        self._labeller.retry(name)
        self.trigger.fire()
