"""One timed run: a fresh control plane that holds the workload, and one scheduler.

Times come from the API server's audit log, which costs both schedulers the same and needs no watching client.
"""

import asyncio
import contextlib
import itertools
import json
import os
import signal
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import uvloop

from heddle.kube.client import Client
from heddle.kube.credentials import Credentials
from heddle.sandbox.cluster import install_crds
from heddle.sandbox.control_plane import ControlPlane
from tests.builders import path_of

AUDIT = [
    {
        "level": "Metadata",
        "verbs": ["create"],
        "resources": [{"group": "", "resources": ["pods/binding"]}],
    }
]
PATIENCE = 120  # seconds without a binding


@dataclass
class Result:
    rate: float
    first_bind: float
    peak_mb: float
    cpu_ms_per_pod: float


def with_client(plane, work):
    async def run():
        async with Client(Credentials(str(plane.kubeconfig))) as client:
            return await work(client)

    return uvloop.run(run())


def create_all(plane, objects):
    async def work(client):
        for body in queue:
            await client.request("POST", path_of(body), body)

    queue = iter(objects)
    with_client(plane, lambda client: asyncio.gather(*(work(client) for _ in range(32))))


@contextlib.contextmanager
def prepared(binaries, workload):
    """An etcd folder that holds the workload, for each run to copy."""
    with ControlPlane(binaries) as plane:
        install_crds(plane)
        create_all(plane, map(workload.node, range(workload.nodes)))
        for _, group in itertools.groupby(workload.others(workload.nodes), key=lambda body: body["kind"]):
            create_all(plane, group)
        create_all(plane, map(workload.waiting, range(workload.pods)))
        plane.stop("kube-apiserver")
        plane.children.pop("etcd").stop(signal.SIGTERM)
        yield plane.folder / "etcd"


def start(plane, scheduler):
    if scheduler == "heddle":
        return plane.start_heddle()
    return plane.start_scheduler({"profiles": [{"schedulerName": "heddle"}]})


def cpu_seconds(child):
    fields = Path(f"/proc/{child.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mb(child):
    lines = Path(f"/proc/{child.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def wait_until_quiet(plane):
    """A new API server fills its caches first. That should not be on either scheduler's clock."""
    server, before = plane.children["kube-apiserver"], -1.0
    while (now := cpu_seconds(server)) - before > 0.1:
        before = now
        time.sleep(0.5)


def audited(plane, count, progress=lambda done: None):
    """The first `count` successful requests in the audit log, as they happen."""
    entries, unfinished, heard = [], "", time.monotonic()
    with plane.audit_log.open() as log:
        while len(entries) < count:
            time.sleep(0.25)
            plane.check()
            *lines, unfinished = (unfinished + log.read()).split("\n")
            entries += [line for line in lines if '"code":20' in line]
            progress(len(entries))
            heard = time.monotonic() if lines else heard
            if time.monotonic() > heard + PATIENCE:
                raise TimeoutError(f"stuck at {len(entries)} of {count}")
    return [json.loads(entry) for entry in entries[:count]]


def last_event(plane, count):
    """When there were this many, to the second."""
    deadline = time.time() + PATIENCE
    while time.time() < deadline:
        page = json.loads(plane.kubectl("get", "--raw", "/api/v1/namespaces/default/events?limit=1"))
        if page["metadata"].get("remainingItemCount", 0) + 1 >= count:
            return time.time()
        time.sleep(1)
    raise TimeoutError("some Events were never written")


def moment(entry):
    return datetime.fromisoformat(entry["stageTimestamp"]).timestamp()


def race(binaries, data, workload, scheduler, progress):
    with ControlPlane(binaries, audit=AUDIT, data=data) as plane:
        wait_until_quiet(plane)
        started = time.time()
        child = start(plane, scheduler)
        audited(plane, 1)
        cpu_before = 0 if workload.from_start else cpu_seconds(child)
        times = sorted(map(moment, audited(plane, workload.pods, progress)))
        cpu = cpu_seconds(child) - cpu_before
        if workload.awaits_events and scheduler == "heddle":
            delay = last_event(plane, workload.pods) - times[-1]
            print(f"{workload.name}: the last Event came {delay:.0f} s after the last binding")
        return Result(
            (len(times) - 1) / (times[-1] - (started if workload.from_start else times[0])),
            times[0] - started,
            peak_mb(child),
            1000 * cpu / len(times),
        )
