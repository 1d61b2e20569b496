"""The operator: lists the cluster, takes the Lease, and runs every loop. One thread owns the engine."""

import asyncio
import gc
import time

import structlog
from yarl import URL

from heddle.api.kinds import Kind
from heddle.controllers.bell import Bell
from heddle.controllers.binder import Binder
from heddle.controllers.conditions import Conditions
from heddle.controllers.consultant import Consultant
from heddle.controllers.declarations import Declarations
from heddle.controllers.evictor import Evictor
from heddle.controllers.node_writer import NodeWriter
from heddle.controllers.status_writer import StatusWriter
from heddle.controllers.webhook import Webhook
from heddle.engine import sources
from heddle.engine.engine import Engine
from heddle.kube.client import Client
from heddle.kube.events import Events
from heddle.kube.lease import Lease
from heddle.kube.watch import Watch
from heddle.model.wire import Json

log = structlog.get_logger()

SLICE = 0.01  # the longest that deciding keeps the loop from watches, admission and the Lease


class Operator:
    def __init__(self, client: Client, engine: Engine, *, webhook_url: URL | None, elect: bool) -> None:
        self._client, self._engine = client, engine
        self._bell = Bell()
        self._lease = Lease(client) if elect else None
        self._declarations = Declarations(client, engine.catalog, self._declare)
        self._surroundings = [Watch(client, source, self._bell.ring) for source in sources.surroundings(engine)]
        self._pods = Watch(client, sources.pods(engine), self._bell.ring)
        self._events = Events(client)
        self._consultant = Consultant(client, engine.scheduler, self._bell)
        self._binder = Binder(client, engine.scheduler, self._events, self._bell, self._consultant)
        self._node_writer = NodeWriter(client, engine)
        self._evictor = Evictor(client, engine, self._events, self._stale)
        self._webhook = Webhook(client, engine, webhook_url) if webhook_url else None

    async def run(self) -> None:
        """Runs until cancelled."""
        await self._declarations.load()
        try:
            async with asyncio.TaskGroup() as loops:
                if lease := self._lease:
                    self._client.fence = lease.fence
                    if not await lease.try_acquire():
                        log.info("waiting for the Lease")
                        await lease.acquire()
                    loops.create_task(lease.keep())
                await self._follow(loops)
                await self._lead(loops)
        finally:
            await self._binder.drain(timeout=1)
            if self._lease:
                await self._lease.release()

    async def _follow(self, loops: asyncio.TaskGroup) -> None:
        """Returns when every list is complete. Nothing may be decided or written before."""
        loops.create_task(self._declarations.run())
        # Pods come last, since what is charged for each depends on the rest.
        for watches in (self._surroundings, [self._pods]):
            for watch in watches:
                loops.create_task(watch.run())
            for watch in watches:
                await watch.listed.wait()
        gc.freeze()

    async def _lead(self, loops: asyncio.TaskGroup) -> None:
        engine, webhook, turn = self._engine, self._webhook, self._binder.turn
        if webhook:
            await webhook.serve()
            loops.create_task(webhook.keep_registered())
        if engine.cluster.config.extenders:
            loops.create_task(self._consultant.run())
        loops.create_task(self._decide())
        loops.create_task(self._node_writer.run())
        loops.create_task(self._evictor.run())
        loops.create_task(self._events.run(turn))
        loops.create_task(Conditions(self._client, engine.scheduler, self._events, turn).run())
        loops.create_task(StatusWriter(self._client, engine, lambda: webhook.routed if webhook else None, turn).run())
        log.info("running", nodes=len(engine.nodes), pods=len(engine.pods), profiles=list(engine.scheduler.profiles))
        if not webhook:
            log.info("no webhook: only pods that set schedulerName reach Heddle; --webhook-url routes the others")

    async def _decide(self) -> None:
        engine, binder = self._engine, self._binder
        while True:
            now, until = time.time(), time.monotonic() + SLICE
            engine.refresh(now)
            while binder.has_room and time.monotonic() < until and engine.step(now):
                pass
            binder.dispatch()
            if engine.scheduler.to_consult:
                self._consultant.bell.ring()
            if engine.labeller.to_write:
                self._node_writer.bell.ring()
            if engine.labeller.deadlines.pending or engine.cluster.disruptions.outbox:
                self._evictor.bell.ring()
            await self._bell.wait(engine.due - time.time() if binder.has_room else SLICE)

    def _declare(self, kind: Kind, bodies: list[Json]) -> None:
        if self._engine.declare(kind, bodies):
            self._bell.ring()
            if self._webhook:
                self._webhook.bell.ring()

    def _stale(self) -> bool:
        return self._declarations.broken or self._pods.broken or any(watch.broken for watch in self._surroundings)
