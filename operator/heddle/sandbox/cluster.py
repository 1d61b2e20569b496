"""Puts the sandbox together."""

import asyncio
import contextlib
import json
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from heddle.api.crds import definition
from heddle.api.kinds import KINDS
from heddle.kube.client import Client
from heddle.kube.credentials import Credentials
from heddle.model.wire import Json
from heddle.sandbox.control_plane import ControlPlane
from heddle.sandbox.kubelet import Kubelet


def create(plane: ControlPlane, objects: Sequence[Json]) -> None:
    if objects:
        listed = {"apiVersion": "v1", "kind": "List", "items": objects}
        plane.kubectl("create", "--validate=false", "-f", "-", stdin=json.dumps(listed))


def install_crds(plane: ControlPlane) -> None:
    listed = {"apiVersion": "v1", "kind": "List", "items": [definition(kind) for kind in KINDS]}
    plane.kubectl("apply", "-f", "-", stdin=json.dumps(listed))
    plane.kubectl("wait", "--for=condition=Established", "crd", "--all")
    plane.kubectl("api-resources")  # refreshes kubectl's cache, which alone knows the category `heddle`


@contextlib.contextmanager
def kubelet(plane: ControlPlane) -> Iterator[None]:
    """Runs the simulated kubelet in the background."""

    async def run() -> None:
        async with Client(Credentials(str(plane.kubeconfig))) as client:
            await Kubelet(client).run()

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        task = loop.create_task(run())
        thread = threading.Thread(target=lambda: loop.run_until_complete(asyncio.wait([task])), daemon=True)
        thread.start()
        try:
            yield
        finally:
            loop.call_soon_threadsafe(task.cancel)
            thread.join()


@contextlib.contextmanager
def sandbox(
    binaries: Path, nodes: Sequence[Json], *, taint_eviction: bool = True, audit: Sequence[Json] = ()
) -> Iterator[ControlPlane]:
    """A whole cluster with Heddle's CRDs, but not the operator."""
    with ControlPlane(binaries, audit=audit) as plane:
        plane.start_controller_manager(taint_eviction=taint_eviction)
        plane.start_scheduler()
        create(plane, nodes)
        install_crds(plane)
        with kubelet(plane):
            yield plane
