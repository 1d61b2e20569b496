"""Leader election. The API server does no fencing, so the leader checks its own deadline before every write."""

import asyncio
import contextlib
import hashlib
import os
import socket
import time
from pathlib import Path

import msgspec
import structlog

from heddle.kube.client import Client
from heddle.model.errors import ApiError, PlainError
from heddle.model.names import HOME
from heddle.model.resources import LEASES
from heddle.model.wire import Json, timestamp

log = structlog.get_logger()

NAME = "heddle"
DURATION, RENEW_DEADLINE, RENEW_EVERY, POLL_EVERY = 15, 10.0, 2.0, 0.25
STUCK_AFTER = 60.0  # a leader whose main loop has stood still for this long stops renewing


class LeaseLostError(PlainError):
    pass


def _machine() -> str:
    """Processes that get the same answer see each other's process ids."""
    try:
        scope = Path("/proc/sys/kernel/random/boot_id").read_text() + str(Path("/proc/self/ns/pid").readlink())
    except OSError:
        scope = os.urandom(8).hex()
    return f"{socket.gethostname()}_{hashlib.sha256(scope.encode()).hexdigest()[:12]}"


async def live_holder(client: Client) -> str | None:
    """Who holds the Lease and is still renewing it."""
    before = await client.get(LEASES.path(NAME, HOME))
    if not (before and before["spec"].get("holderIdentity")):
        return None
    await asyncio.sleep(2 * RENEW_EVERY)
    after = await client.get(LEASES.path(NAME, HOME))
    return (after["spec"].get("holderIdentity") or None) if after and after["spec"] != before["spec"] else None


class Lease:
    """This process leads only until its own deadline, which passes before another may take over."""

    def __init__(self, client: Client) -> None:
        self._client, self._machine = client, _machine()
        self.identity = f"{self._machine}_{os.getpid()}"
        self._path = LEASES.path(NAME, HOME)
        client.fence = self.fence
        self._deadline = self._beat = 0.0
        self._seen: tuple[Json | None, float] = (None, 0.0)

    @property
    def held(self) -> bool:
        return time.monotonic() < self._deadline

    def fence(self) -> None:
        if not self.held:
            raise ApiError(403, "this process does not hold the Lease")

    async def try_acquire(self) -> bool:
        return await self._take_or_renew(self._client)

    async def acquire(self) -> None:
        while not await self._attempt(self._client):
            await asyncio.sleep(POLL_EVERY)

    async def keep(self) -> None:
        """Raises LeaseLostError once the deadline has passed. By then `fence` refuses every write.

        It renews from a thread of its own: one decision, as for a gang of thousands, can take many seconds.
        """
        self._beat = time.monotonic()
        with contextlib.closing(asyncio.new_event_loop()) as loop:
            renewing = loop.create_task(self._renew())
            thread = asyncio.create_task(asyncio.to_thread(loop.run_until_complete, asyncio.wait([renewing])))
            try:
                while not thread.done():
                    self._beat = time.monotonic()
                    await asyncio.wait([thread], timeout=RENEW_EVERY)
            finally:
                loop.call_soon_threadsafe(renewing.cancel)
                await thread
        renewing.result()
        raise LeaseLostError(f"could not renew the Lease {HOME}/{NAME} in time")

    async def release(self) -> None:
        if self.held:
            self._deadline = 0.0
            with contextlib.suppress(ApiError, TimeoutError):
                async with asyncio.timeout(RENEW_EVERY):
                    lease = await self._client.get(self._path)
                    if lease and lease["spec"].get("holderIdentity") == self.identity:
                        await self._write(self._client, lease, lease["spec"] | {"holderIdentity": ""})

    async def _renew(self) -> None:
        async with Client(self._client.credentials) as client:
            client.on_error = self._client.on_error
            while True:
                await asyncio.sleep(RENEW_EVERY)
                if not self.held or time.monotonic() > self._beat + STUCK_AFTER:
                    return
                await self._attempt(client)

    async def _attempt(self, client: Client) -> bool:
        try:
            async with asyncio.timeout(RENEW_DEADLINE / 2):
                return await self._take_or_renew(client)
        except (ApiError, TimeoutError) as error:
            log.warning("cannot reach the Lease", error=str(error) or "it timed out")
            await asyncio.sleep(0 if self.held else RENEW_EVERY)
            return False

    async def _take_or_renew(self, client: Client) -> bool:
        started = time.monotonic()
        lease = await client.get(self._path)
        spec = lease["spec"] if lease else {}
        # Expiry runs on this clock, from when the record was last seen to change: no other clock is trusted.
        if spec != self._seen[0]:
            self._seen = (spec, time.monotonic())
        holder = spec.get("holderIdentity")
        expired = time.monotonic() > self._seen[1] + spec.get("leaseDurationSeconds", DURATION)
        if holder and holder != self.identity and not (expired or self._died_here(holder)):
            return False
        now = timestamp(time.time(), "microseconds")
        spec = spec | {"holderIdentity": self.identity, "leaseDurationSeconds": DURATION, "renewTime": now}
        if holder != self.identity:
            spec |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        try:
            await self._write(client, lease, spec)
        except ApiError as error:
            if error.status in (409, 422):  # another process wrote it, or created it, first
                return False
            raise
        self._deadline = started + RENEW_DEADLINE
        return True

    async def _write(self, client: Client, lease: Json | None, spec: Json) -> None:
        # Without a resourceVersion this creates it, which unlike a POST can be allowed for one name alone.
        body = (lease or {"metadata": {"name": NAME}}) | {"spec": spec}
        stored = msgspec.json.decode(await client.request("PUT", self._path, body, fenced=False))
        self._seen = (stored["spec"], time.monotonic())

    def _died_here(self, holder: str) -> bool:
        """A holder that crashed on this machine need not be waited for."""
        machine, _, pid = holder.rpartition("_")
        return machine == self._machine and pid.isdecimal() and not Path("/proc", pid).exists()
