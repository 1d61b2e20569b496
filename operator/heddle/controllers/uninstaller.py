"""Takes away everything that the operator has written outside its own resources."""

import asyncio
import time
from collections.abc import AsyncIterator

import msgspec

from heddle.engine.admission import tenancy
from heddle.kube import lease
from heddle.kube.client import Client
from heddle.kube.keyring import SECRET
from heddle.kube.published import published_config
from heddle.model import names, resources
from heddle.model.effects import Patch
from heddle.model.errors import ApiError, PlainError
from heddle.model.node import Node, decode_node
from heddle.model.pod import decode_pod
from heddle.nodes import ownership

_CONCURRENCY = 32


async def uninstall(client: Client, *, dry_run: bool) -> AsyncIterator[str]:
    """Yields a line for each thing that it does, or would do."""
    if not dry_run and (holder := await lease.live_holder(client)):
        raise PlainError(f"an operator is still running ({holder}); stop it first, or it would put everything back")
    config = await published_config(client)
    webhooks = await client.get(resources.MUTATING_WEBHOOKS.path(names.SCHEDULER)) or {}
    namespace = next(
        (each["clientConfig"].get("service", {}).get("namespace") for each in webhooks.get("webhooks", ())), None
    )
    # The webhooks go first: with nobody to serve them, they would block new pods.
    objects = [
        (resource, names.SCHEDULER, "") for resource in (resources.MUTATING_WEBHOOKS, resources.VALIDATING_WEBHOOKS)
    ]
    objects += [
        (resource, name, "")
        for name in tenancy.POLICIES
        for resource in (resources.ADMISSION_BINDINGS, resources.ADMISSION_POLICIES)
    ]
    objects += [
        (resources.SECRETS, SECRET, namespace or names.HOME),
        (resources.CONFIG_MAPS, names.SCHEDULER, names.HOME),
        (resources.LEASES, lease.NAME, names.HOME),
    ]
    for resource, name, space in objects:
        if await client.get(resource.path(name, space)):
            if not dry_run:
                await client.request("DELETE", resource.path(name, space))
            yield f"{resource.plural}/{name} deleted"

    slots = asyncio.Semaphore(_CONCURRENCY)
    async for page in client.pages(resources.NODES):
        nodes = list(map(decode_node, page.items or ()))
        for node, changed in zip(
            nodes, await asyncio.gather(*(_restore(client, node, slots, dry_run) for node in nodes)), strict=True
        ):
            if changed:
                yield f"node/{node.name} restored"

    async for page in client.pages(resources.PODS, f"spec.nodeName=,{resources.LIVE_PODS}"):
        for pod in map(decode_pod, page.items or ()):
            if pod.spec.scheduler_name in config.profile_names:
                yield f"pod {pod} is stranded: it waits for Heddle, so delete it and let it be created anew"


async def _restore(client: Client, node: Node, slots: asyncio.Semaphore, dry_run: bool) -> bool:
    patch = ownership.edit(node, ownership.Wanted(), frozen=(), hit=None, lost=False, now=time.time()).patch
    if patch and not dry_run:
        try:
            async with slots:
                await client.send(Patch(resources.NODES.path(node.name), patch))
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            current = await client.get(resources.NODES.path(node.name))
            return current is not None and await _restore(
                client, decode_node(msgspec.json.encode(current)), slots, dry_run
            )
    return patch is not None
