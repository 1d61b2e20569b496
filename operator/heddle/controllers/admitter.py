"""`heddle webhook`: admission alone. It needs no Lease and writes nothing, so any number can run."""

import asyncio
from dataclasses import replace
from typing import NamedTuple

import msgspec
import structlog

from heddle.controllers.crd_watcher import CrdWatcher
from heddle.controllers.probes import Health
from heddle.controllers.supervision import supervise
from heddle.controllers.webhook import Webhook
from heddle.engine.engine import Engine
from heddle.engine.sources import Source
from heddle.kube.client import Client
from heddle.kube.keyring import SECRET, Keyring
from heddle.kube.watch import Watch, follow
from heddle.model import names, resources
from heddle.model.errors import ApiError
from heddle.model.wire import Object, decoder

log = structlog.get_logger()

RELOAD_EVERY = 10.0
_decode = decoder(Object)


class _Member(NamedTuple):
    key: str
    partition: str


def _memberships(partition_of: dict[str, str]) -> Source:
    def decode(raw: bytes | msgspec.Raw) -> _Member:
        meta = _decode(raw).metadata
        return _Member(meta.name, meta.labels.get(names.PARTITION, names.DEFAULT))

    return Source(
        resources.NODES, decode, lambda member: partition_of.update([member]), partition_of.__delitem__, partition_of
    )


async def admit(
    client: Client, engine: Engine, namespace: str, address: tuple[str | None, int], health: Health
) -> None:
    """Runs until cancelled."""
    partition_of: dict[str, str] = {}
    webhook = Webhook(engine, partition_of)
    crd_watcher = CrdWatcher(client, engine.catalog, engine.declare)
    nodes = replace(_memberships(partition_of), faults=engine.faults)
    health.watches = [Watch(client, source) for source in (*engine.admission_sources(), nodes)]

    async def load_certificate() -> bool:
        try:
            keys = Keyring.from_secret(await client.get(resources.SECRETS.path(SECRET, namespace))).current
        except ApiError as error:
            log.warning("cannot read the certificate", error=str(error))
            return False
        if keys.key:
            webhook.use(keys)
        return bool(keys.key)

    await crd_watcher.load()
    async with asyncio.TaskGroup() as loops:
        await follow(health.watches, loops)
        loops.create_task(supervise("Heddle's resources", crd_watcher.run, engine.faults))
        while not await load_certificate():  # the operator makes it
            await asyncio.sleep(0.5)
        async with webhook.serving(*address):
            health.ready = True
            log.info("running")
            while True:
                await asyncio.sleep(RELOAD_EVERY)
                await load_certificate()
