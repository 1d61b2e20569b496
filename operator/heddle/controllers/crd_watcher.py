"""Kopf's part: keeps the catalog equal to the custom resources.

Kopf's handlers say which kind has changed, and that kind is then listed whole. Kopf gives no sign that a list is
complete and loses deletions across its own relists; this way the engine only ever sees complete lists.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from typing import Any

import structlog

from heddle.api.catalog import Catalog
from heddle.api.kinds import KINDS, Kind
from heddle.controllers.trigger import Trigger
from heddle.kube.client import Client
from heddle.model import names
from heddle.model.errors import ApiError, PlainError
from heddle.model.wire import Json

log = structlog.get_logger()

RELIST_EVERY = 30.0
_KOPF_WAITS_AT_MOST = 10  # seconds
_GATHER = 0.05  # `kubectl apply` sends its objects in a quick run


class NotInstalledError(PlainError):
    pass


async def read_kind(client: Client, kind: Kind) -> list[Json]:
    try:
        return await client.list(kind.resource)
    except ApiError as error:
        if error.status == 404:
            message = f"the cluster has no {kind.name} resource; install it with: heddle crds | kubectl apply -f -"
            raise NotInstalledError(message) from error
        raise


class CrdWatcher:
    """Unless it is `broken`, each kind has been listed since it last changed, or is about to be."""

    def __init__(self, client: Client, catalog: Catalog, declare: Callable[[Kind, list[Json]], object]) -> None:
        self._client, self._catalog, self._declare = client, catalog, declare
        self._changed: set[Kind] = set()
        self._trigger = Trigger()
        self.broken = False

    async def load(self) -> None:
        self._deliver(
            dict(zip(KINDS, await asyncio.gather(*(read_kind(self._client, kind) for kind in KINDS)), strict=True))
        )

    async def run(self, busy: Callable[[], bool] = lambda: False) -> None:
        """Starting Kopf takes a second of CPU, so while the operator is `busy` with a backlog, lists stand in."""
        stop = threading.Event()
        # Kopf cancels every task on its loop when it exits, and takes over signals on the main thread.
        kopf = threading.Thread(target=self._kopf, args=(asyncio.get_running_loop(), stop), name="kopf", daemon=True)
        for tick in range(1, _KOPF_WAITS_AT_MOST * 10):
            if not busy():
                break
            await asyncio.sleep(0.1)
            if not tick % 20:
                await self._list(set(KINDS))
        kopf.start()
        pause, relist_at = 6.0, time.monotonic() + 2  # short at first, to cover deletions before Kopf is watching
        try:
            while True:
                await self._trigger.wait(relist_at - time.monotonic())
                await asyncio.sleep(_GATHER)
                if time.monotonic() >= relist_at:
                    self._changed.update(KINDS)
                    relist_at, pause = time.monotonic() + pause, min(3 * pause, RELIST_EVERY)
                kinds, self._changed = self._changed, set()
                await self._list(kinds)
                if self.broken:
                    relist_at, pause = time.monotonic() + 1, 1
        finally:
            stop.set()

    async def _list(self, kinds: set[Kind]) -> None:
        try:
            self._deliver({kind: await read_kind(self._client, kind) for kind in kinds})
            self.broken = False
        except (ApiError, NotInstalledError) as error:
            log.warning("cannot list Heddle's resources", error=str(error))
            self.broken = True
            self._changed |= kinds

    def _deliver(self, lists: dict[Kind, list[Json]]) -> None:
        for kind, bodies in lists.items():
            self._declare(kind, bodies)

    def _heard(self, kind: Kind, name: str, state: tuple[str, int] | None) -> None:
        known = self._catalog.by_kind[kind].declared.get(name)
        if state != (known and (known.uid, known.generation)):  # else it is only a status that changed
            self._changed.add(kind)
            self._trigger.fire()

    def _kopf(self, main: asyncio.AbstractEventLoop, stop: threading.Event) -> None:
        import kopf  # here, so that the second it takes does not delay the start

        registry, settings = kopf.OperatorRegistry(), kopf.OperatorSettings()
        settings.posting.enabled = False
        settings.scanning.disabled = True
        settings.process.ultimate_exiting_timeout = None
        settings.watching.server_timeout, settings.watching.client_timeout = 60, 70
        settings.watching.connect_timeout = 10
        credentials = self._client.credentials

        @kopf.on.login(registry=registry)
        async def login(**_: Any) -> kopf.AiohttpSession:
            return kopf.AiohttpSession(server=credentials.server, aiohttp_session=credentials.session())

        def register(kind: Kind) -> None:
            # on.event is the one handler that writes no annotation or finalizer onto objects that Git owns.
            @kopf.on.event(names.API_VERSION, kind.plural, id=kind.plural, registry=registry)
            async def on_event(event: kopf.RawEvent, **_: Any) -> None:
                meta: Any = event["object"]["metadata"]
                state = None if event["type"] == "DELETED" else (meta["uid"], meta["generation"])
                if not stop.is_set():
                    main.call_soon_threadsafe(self._heard, kind, meta["name"], state)

        for kind in KINDS:
            register(kind)

        async def until_stopped() -> None:
            flag = asyncio.Event()

            async def relay() -> None:
                while not stop.is_set():
                    await asyncio.sleep(1)
                flag.set()

            relaying = asyncio.create_task(relay())  # Kopf spares the tasks that are older than itself
            # Left to itself Kopf would look its user's name up, and a container's user has none.
            identity: Any = names.SCHEDULER
            await kopf.operator(
                registry=registry,
                settings=settings,
                clusterwide=True,
                standalone=True,
                identity=identity,
                stop_flag=flag,
            )
            relaying.cancel()

        while not stop.is_set():
            try:
                asyncio.run(until_stopped())
            except (Exception, asyncio.CancelledError) as error:
                if not stop.is_set():
                    log.warning("Kopf stopped, and will be started again", error=repr(error))
            stop.wait(2)
