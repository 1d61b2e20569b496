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
from heddle.controllers.crd_watcher import CrdWatcher
from heddle.controllers.executor import Executor
from heddle.controllers.extender_client import ExtenderClient
from heddle.controllers.probes import Health
from heddle.controllers.status_writer import StatusWriter
from heddle.controllers.supervision import supervise
from heddle.controllers.trigger import Trigger
from heddle.controllers.webhook import Webhook
from heddle.engine.engine import Engine
from heddle.kube.client import Client
from heddle.kube.events import Events
from heddle.kube.lease import Lease, LeaseLostError
from heddle.kube.watch import Watch, follow
from heddle.model.effects import Outcome
from heddle.model.errors import ApiError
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
    """One term of one engine: from the first list, through standing by and leading, until the Lease is lost."""

    def __init__(
        self, client: Client, engine: Engine, installation: Installation, lease: Lease | None, health: Health
    ) -> None:
        self._client, self._engine, self._installation = client, engine, installation
        self._lease, self._health = lease, health
        self._trigger = Trigger()
        self._crd_watcher = CrdWatcher(client, engine.catalog, self._declare)
        self._watches = [Watch(client, source, self._trigger.fire) for source in engine.sources()]
        self._events = Events(client)
        self._extenders = ExtenderClient(client, engine.config.extenders)
        self._executor = Executor(client, self._extenders, self._events, self._report, self._stale)
        self._webhook = Webhook(engine)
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
            self._engine.catch_up(time.time())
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
        await lease.acquire()
        loops.create_task(lease.keep())
        # The last leader's final writes may still be on their way here.
        await asyncio.gather(self._crd_watcher.load(), *(watch.catch_up() for watch in self._watches))

    async def _lead(self, loops: asyncio.TaskGroup) -> None:
        engine, turn, admission = self._engine, self._executor.turn, self._admission_config
        if not await admission.register():
            admission.trigger.fire()
        runs: dict[str, Callable[[], Awaitable[None]]] = {
            "admission's configuration": admission.run,
            "Events": partial(self._events.run, turn),
            "statuses": StatusWriter(self._client, engine, lambda: admission.covered, turn).run,
        }
        if engine.config.extenders:
            runs["the extenders"] = self._extenders.run
        for name, run in runs.items():
            loops.create_task(supervise(name, run, engine.faults))
        metrics.LEADER.set(1)
        metrics.CLUSTER.engine = engine
        sizes = {watch.name: watch.size for watch in self._watches}
        log.info("running", nodes=sizes["nodes"], pods=sizes["pods"], profiles=engine.config.profile_names)
        if not self._installation.webhook_host:
            log.info("no webhook: only pods that set schedulerName reach Heddle; --webhook-url routes the others")

    async def _step_down(self) -> None:
        metrics.LEADER.set(0)
        metrics.CLUSTER.engine = None
        self._health.ready, self._health.watches, self._health.beats = False, [], {}
        await self._executor.drain(timeout=0.5)
        if self._lease:
            await self._lease.release()
        gc.unfreeze()

    async def _decide(self) -> None:
        engine = self._engine
        while True:
            now, started = time.time(), time.monotonic()
            self._health.beats["the scheduling loop"] = started
            while engine.due <= now and time.monotonic() < started + SLICE:
                self._executor.dispatch(engine.step(now))
            await self._trigger.wait(min(engine.due - time.time(), 30))

    def _report(self, outcome: Outcome) -> None:
        self._engine.report(outcome)
        self._trigger.fire()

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
        return self._executor.bindings > 0 or self._engine.due <= time.time()

    def _stale(self) -> bool:
        return self._crd_watcher.broken or any(watch.broken for watch in self._watches)
