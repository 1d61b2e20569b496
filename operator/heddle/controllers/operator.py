"""The operator: lists the cluster, takes the Lease, and runs every loop. One thread owns the engine."""

import asyncio
import contextlib
import gc
import time
from collections.abc import Awaitable, Callable
from functools import partial

import structlog

from heddle.api.kinds import Kind
from heddle.controllers import metrics
from heddle.controllers.admission_config import AdmissionConfigController, Installation
from heddle.controllers.binder import Binder
from heddle.controllers.conditions import Conditions
from heddle.controllers.crd_watcher import CrdWatcher
from heddle.controllers.evictor import Evictor
from heddle.controllers.extender_client import ExtenderClient
from heddle.controllers.node_writer import NodeWriter
from heddle.controllers.probes import Health
from heddle.controllers.status_writer import StatusWriter
from heddle.controllers.supervision import supervise
from heddle.controllers.trigger import Trigger
from heddle.controllers.webhook import Webhook
from heddle.engine import sources
from heddle.engine.engine import Engine
from heddle.kube.client import ApiError, Client
from heddle.kube.events import Events
from heddle.kube.lease import Lease, LeaseLostError
from heddle.kube.watch import Watch, follow
from heddle.model.wire import Json

log = structlog.get_logger()

SLICE = 0.01  # the longest that deciding keeps the loop from watches, admission and the Lease
_BEAT = 1.0


async def operate(
    client: Client, new_engine: Callable[[], Engine], installation: Installation, lease: Lease | None, health: Health
) -> None:
    """Runs until cancelled. After losing the Lease it trusts nothing that it knew, and starts over as a standby."""
    client.on_error = lambda status: metrics.API_ERRORS.labels(status).inc()
    pause = 0.0
    while True:
        try:
            await Operator(client, new_engine(), installation, lease, health).run()
        except* (LeaseLostError, ApiError) as errors:
            if not (pause or errors.subgroup(LeaseLostError)):
                raise  # it has never worked, so somebody is there to read why
            log.warning("starting over", error=str(errors.exceptions[0]))
        pause = min(2 * pause + 0.25, 5)
        await asyncio.sleep(pause)


class Operator:
    def __init__(
        self, client: Client, engine: Engine, installation: Installation, lease: Lease | None, health: Health
    ) -> None:
        self._client, self._engine, self._installation = client, engine, installation
        self._lease, self._health = lease, health
        self._trigger = Trigger()
        self._crd_watcher = CrdWatcher(client, engine.catalog, self._declare)
        self._watches = [Watch(client, source, self._trigger.fire) for source in sources.all_sources(engine)]
        self._events = Events(client)
        self._consultant = ExtenderClient(client, engine, self._trigger)
        self._binder = Binder(client, engine.scheduler, self._events, self._trigger, self._consultant)
        self._node_writer = NodeWriter(client, engine)
        self._evictor = Evictor(client, engine, self._events, self._stale)
        self._webhook = Webhook(engine, engine.labeller.desired.partition_of)
        self._admission_config = AdmissionConfigController(client, engine, installation, self._webhook.use)

    async def run(self) -> None:
        await self._crd_watcher.load()
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(self._step_down)
            loops = await stack.enter_async_context(asyncio.TaskGroup())
            loops.create_task(self._measure_lag())
            if (lease := self._lease) and await lease.try_acquire():
                loops.create_task(lease.keep())
            await self._follow(loops)
            if lease and not lease.held:
                await self._stand_by(lease, loops)
            self._engine.advance(time.time())
            if url := self._installation.webhook_url:
                await stack.enter_async_context(self._webhook.serving(url.host, url.port or 443))
            await self._lead(loops)
            await supervise("scheduling", self._decide, self._engine.faults)

    async def _follow(self, loops: asyncio.TaskGroup) -> None:
        """Returns when every list is complete. Nothing may be decided or written before."""
        self._health.watches = self._watches
        await follow(self._watches, loops)
        follow_resources = partial(self._crd_watcher.run, self._busy)
        loops.create_task(supervise("Heddle's resources", follow_resources, self._engine.faults))
        gc.freeze()
        self._health.ready = True

    async def _stand_by(self, lease: Lease, loops: asyncio.TaskGroup) -> None:
        log.info("standing by")
        while not await lease.acquire(patience=60):
            self._engine.scheduler.backlog.wake_all()  # nobody takes turns here, so they would pile up
        loops.create_task(lease.keep())
        # The last leader's final writes may still be on their way here.
        await asyncio.gather(self._crd_watcher.load(), *(watch.catch_up() for watch in self._watches))

    async def _lead(self, loops: asyncio.TaskGroup) -> None:
        engine, turn = self._engine, self._binder.turn
        if not await self._admission_config.register():
            self._admission_config.trigger.fire()
        runs: dict[str, Callable[[], Awaitable[None]]] = {
            "admission's configuration": self._admission_config.run,
            "writing to nodes": self._node_writer.run,
            "evictions": self._evictor.run,
            "Events": partial(self._events.run, turn),
            "pods' conditions": Conditions(self._client, engine.scheduler, self._events, turn).run,
            "statuses": StatusWriter(self._client, engine, lambda: self._admission_config.covered, turn).run,
        }
        if engine.cluster.config.extenders:
            runs["the extenders"] = self._consultant.run
        for name, run in runs.items():
            loops.create_task(supervise(name, run, engine.faults))
        metrics.LEADER.set(1)
        metrics.CLUSTER.engine = engine
        log.info("running", nodes=len(engine.nodes), pods=len(engine.pods), profiles=list(engine.scheduler.profiles))
        if not self._installation.webhook_host:
            log.info("no webhook: only pods that set schedulerName reach Heddle; --webhook-url routes the others")

    async def _step_down(self) -> None:
        metrics.LEADER.set(0)
        metrics.CLUSTER.engine = None
        self._health.ready, self._health.watches, self._health.beats = False, [], {}
        await self._binder.drain(timeout=0.5)
        if self._lease:
            await self._lease.release()
        gc.unfreeze()

    async def _decide(self) -> None:
        engine, binder = self._engine, self._binder
        while True:
            now, started = time.time(), time.monotonic()
            self._health.beats["the scheduling loop"] = started
            engine.advance(now)
            while binder.has_room and time.monotonic() < started + SLICE and engine.step(now):
                pass
            binder.dispatch()
            if engine.scheduler.to_consult:
                self._consultant.trigger.fire()
            if engine.labeller.to_write:
                self._node_writer.trigger.fire()
            if engine.labeller.deadlines.pending or engine.cluster.disruptions.outbox:
                self._evictor.trigger.fire()
            await self._trigger.wait(min(engine.due - time.time(), 30) if binder.has_room else SLICE)

    async def _measure_lag(self) -> None:
        while True:
            due = time.monotonic() + _BEAT
            await asyncio.sleep(_BEAT)
            metrics.LOOP_LAG.observe(max(time.monotonic() - due, 0))

    def _declare(self, kind: Kind, bodies: list[Json]) -> None:
        if self._engine.declare(kind, bodies):
            self._trigger.fire()
            self._admission_config.trigger.fire()

    def _busy(self) -> bool:
        scheduler = self._engine.scheduler
        return bool(scheduler.in_flight) or scheduler.due <= time.time()

    def _stale(self) -> bool:
        return self._crd_watcher.broken or any(watch.broken for watch in self._watches)
