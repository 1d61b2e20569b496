"""Reads the cluster once, for the read-only commands."""

import asyncio
import time
from collections.abc import Callable

import msgspec

from heddle.api.config import Config
from heddle.engine.engine import Engine
from heddle.explain.snapshot import EXTRA_LISTS, FORMAT, Snapshot
from heddle.kube.client import Client
from heddle.kube.published import published_config
from heddle.model.errors import ApiError
from heddle.model.resources import PODS, Resource
from heddle.model.wire import Json


async def take_snapshot(client: Client, progress: Callable[[int], None]) -> Snapshot:
    """A kind that is not served has no list, so this works where Heddle is not installed."""
    lists: dict[str, list[msgspec.Raw]] = {}

    async def read(versions: tuple[Resource, ...], field_selector: str = "") -> None:
        for resource in versions:
            try:
                items: list[msgspec.Raw] = []
                async for page in client.pages(resource, field_selector):
                    items += page.items or ()
                    progress(len(page.items or ()))
            except ApiError as error:
                if error.status != 404:
                    raise
            else:
                lists[versions[0].path()] = items
                return

    config, taken = await published_config(client), time.time()
    async with asyncio.TaskGroup() as group:
        for source in Engine(Config()).sources():
            group.create_task(read(source.resources, source.field_selector))
        for resource in EXTRA_LISTS:
            group.create_task(read((resource,)))
    return Snapshot(FORMAT, taken, config.public(), lists)


async def read_pods(client: Client, namespace: str, wanted: list[str]) -> list[Json]:
    slots = asyncio.Semaphore(16)

    async def read(name: str) -> Json | None:
        async with slots:
            return await client.get(PODS.path(name, namespace))

    return list(filter(None, await asyncio.gather(*map(read, wanted))))
