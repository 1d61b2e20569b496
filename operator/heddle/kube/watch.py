"""List, then watch: keeps one source of the engine equal to the API server."""

import asyncio
import random
import time
from collections.abc import Callable

import aiohttp
import msgspec
import structlog

from heddle.engine.sources import Source
from heddle.kube.client import Client
from heddle.model.errors import ApiError
from heddle.model.faults import Stage

log = structlog.get_logger()

# The server is asked to end each stream this soon. One that stays silent for longer is therefore dead.
STREAM_SECONDS = 20
_GRACE = 5
_LONGEST_PAUSE = 8.0
_LOOK_AGAIN = 5.0
_GONE = 410


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Versioned(msgspec.Struct):
    class Meta(msgspec.Struct, rename="camel"):
        resource_version: str

    metadata: Meta


class _Failure(msgspec.Struct):
    code: int = 500
    message: str = ""


_decode_events = msgspec.json.Decoder(_Event).decode_lines


class Watch:
    """Unless it is `broken`, its source has every object as of `_version`."""

    def __init__(self, client: Client, source: Source, on_change: Callable[[], None] = lambda: None) -> None:
        self._client, self._source, self._on_change = client, source, on_change
        self._resource, self._version = source.resource, ""
        self.listed = asyncio.Event()
        self.broken = True  # what it has delivered may be out of date
        self.active_at = time.monotonic()
        self.name = source.resource.plural
        self._streaming: asyncio.Task[None] | None = None
        self._caught_up: asyncio.Event | None = None

    @property
    def size(self) -> int:
        return len(self._source.keys)

    async def catch_up(self) -> None:
        """Returns when all that was written before the call has been delivered.

        A stream that is opened afresh and ends as asked has proved that. The one that is open might be dead.
        """
        self._caught_up = caught_up = asyncio.Event()
        if self._streaming:
            self._streaming.cancel()
        if self._version or not self._source.optional:
            await caught_up.wait()

    async def run(self) -> None:
        pause = 0.0
        while True:
            try:
                if not self._version:
                    await self.relist()
                await self._follow()
                pause = 0.0
            except ApiError as error:
                if error.status == 404 and self._source.optional:
                    await self._not_served()
                    continue
                if error.status in (401, 403) and not self.listed.is_set():
                    raise
                self.broken = True
                # A version that is too new comes from before the cluster was restored from a backup.
                if error.status == _GONE or "Too large resource version" in str(error):
                    self._version = ""
                log.warning("watch interrupted", resource=self.name, error=str(error))
                await asyncio.sleep(pause * random.uniform(0.5, 1))
                pause = min(max(2 * pause, 0.25), _LONGEST_PAUSE)
            except Exception as error:
                self._source.faults.record(Stage.LOOP, f"the watch of {self.name}", error)
                self.broken, self._version = True, ""
                await asyncio.sleep(_LONGEST_PAUSE)
            self.active_at = time.monotonic()

    async def relist(self) -> None:
        source = self._source
        missing = set(source.keys)
        async for page in self._client.pages(self._resource, source.field_selector):
            for raw in page.items or ():
                missing.discard(source.take(raw))
            self.active_at = time.monotonic()
        for key in missing:  # deleted while nobody was watching
            source.drop(key)
        self._version, self.broken = page.metadata.version, False
        self.listed.set()
        self._on_change()

    async def _not_served(self) -> None:
        """Go on to the next version. After the last, there are no such objects until their definition arrives."""
        versions, self._version = self._source.optional, ""
        self._resource = versions[(versions.index(self._resource) + 1) % len(versions)]
        if self._resource == versions[0]:
            for key in list(self._source.keys):
                self._source.drop(key)
            self.broken, self.active_at = False, time.monotonic()
            self.listed.set()
            await asyncio.sleep(_LOOK_AGAIN)

    async def _follow(self) -> None:
        caught_up = self._caught_up
        stream = self._streaming = asyncio.create_task(self._stream(1 if caught_up else STREAM_SECONDS))
        try:
            await asyncio.wait([stream])
        finally:
            stream.cancel()
        if not stream.cancelled():
            stream.result()
            if caught_up:
                caught_up.set()
                self._caught_up = None

    async def _stream(self, seconds: int) -> None:
        params = {
            "watch": "1",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "fieldSelector": self._source.field_selector,
            "timeoutSeconds": str(seconds),
        }
        timeout = aiohttp.ClientTimeout(connect=seconds + _GRACE, sock_read=seconds + _GRACE)
        url = self._client.url(self._resource.path())
        try:
            async with self._client.session.get(url, params=params, timeout=timeout) as response:
                if response.status != 200:
                    raise ApiError.from_reply(response.status, await response.read())
                self.broken, unfinished = False, b""
                self._on_change()
                while chunk := await response.content.read(2**19):
                    lines, _, unfinished = (unfinished + chunk).rpartition(b"\n")
                    self._handle(_decode_events(lines))
                    await asyncio.sleep(0)  # reading does not yield while the buffer has data
        except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError) as error:
            raise self._client.unreachable(error) from error

    def _handle(self, events: list[_Event]) -> None:
        for event in events:
            if event.type == "ERROR":
                failure = msgspec.json.decode(event.object, type=_Failure)
                raise ApiError(failure.code, failure.message)
        for event in events:
            if event.type != "BOOKMARK":
                self._source.take(event.object, deleted=event.type == "DELETED")
        if events:
            self._version = msgspec.json.decode(events[-1].object, type=_Versioned).metadata.resource_version
            self._on_change()


async def follow(watches: list[Watch], loops: asyncio.TaskGroup) -> None:
    """Starts them, the last only once the others have listed. Returns when it has too."""
    for stage in (watches[:-1], watches[-1:]):
        for watch in stage:
            loops.create_task(watch.run())
        for watch in stage:
            await watch.listed.wait()
