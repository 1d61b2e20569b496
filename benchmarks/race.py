"""One timed run: a fresh control plane that holds the workload, and one scheduler.

Times come from the API server's audit log, which costs both schedulers the same and needs no watching client.
"""

import asyncio
import contextlib
import itertools
import json
import math
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import uvloop

from heddle.kube.client import Client
from heddle.kube.credentials import Credentials
from heddle.model.effects import Patch
from heddle.sandbox.cluster import install_crds
from heddle.sandbox.control_plane import ControlPlane
from tests.builders import path_of


def recording(verb, group, *resources):
    """A rule for the audit log."""
    return {"level": "Metadata", "verbs": [verb], "resources": [{"group": group, "resources": list(resources)}]}


BINDINGS = recording("create", "", "pods/binding")
HEDDLES_CHORES = [
    recording(*rule) | {"users": ["heddle"]}
    for rule in (("update", "coordination.k8s.io"), ("patch", "", "pods/status"), ("patch", "heddle.dev"))
]
PATIENCE = 180  # seconds without a binding
LONGEST = 45  # seconds from the first binding; a scheduler that needs longer is judged by what it has bound
CHURN = 50  # requests a second


@dataclass
class Result:
    rate: float
    first_bind: float
    peak_mb: float
    cpu_ms_per_pod: float
    last_event: float  # seconds after the last binding
    statuses_per_second: float
    lease_gap: float  # the longest time between two renewals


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
def churning(plane, make):
    async def work(client):
        for number in itertools.count():
            if await asyncio.to_thread(done.wait, begun + number / CHURN - time.time()):
                return
            method, path, body = make(number)
            await (client.send(Patch(path, body, "strategic-merge")) if body else client.request(method, path))

    done, begun = threading.Event(), time.time()
    with ThreadPoolExecutor() as pool:
        sending = make and pool.submit(with_client, plane, work)
        try:
            yield
        finally:
            done.set()
    if sending:
        sending.result()


@contextlib.contextmanager
def prepared(binaries, workload):
    """An etcd folder that holds the workload, for each run to copy."""
    with ControlPlane(binaries) as plane:
        install_crds(plane)
        create_all(plane, map(workload.node, range(workload.nodes)))
        for _, group in itertools.groupby(workload.others(workload.nodes), key=lambda body: body["kind"]):
            create_all(plane, group)
        if workload.settles:
            plane.start_heddle("--no-leader-elect")
            wait_until_quiet(plane, "heddle", seconds=3)
            plane.stop("heddle")
        create_all(plane, map(workload.waiting, range(workload.pods)))
        plane.stop("kube-apiserver")
        plane.children.pop("etcd").stop(signal.SIGTERM)
        yield plane.folder / "etcd"


def start(plane, scheduler, *heddles_flags):
    """`scheduler` is "heddle", "kube-scheduler", or the folder of another checkout of Heddle."""
    if scheduler == "heddle":
        return plane.start_heddle(*heddles_flags)
    if isinstance(scheduler, Path):
        return plane.start_heddle(*heddles_flags, env=os.environ | {"PYTHONPATH": str(scheduler / "operator")})
    return plane.start_scheduler({"profiles": [{"schedulerName": "heddle"}]})


def cpu_seconds(child):
    fields = Path(f"/proc/{child.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mb(child):
    lines = Path(f"/proc/{child.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def wait_until_quiet(plane, program="kube-apiserver", seconds=0.5):
    """A new API server fills its caches first. That should not be on either scheduler's clock."""
    child, before = plane.children[program], -1.0
    while (now := cpu_seconds(child)) - before > 0.1:
        before = now
        time.sleep(seconds)


def audited(plane, count, what="binding", progress=lambda done: None, longest=math.inf):
    """The first `count` successful requests for this resource or subresource, as they happen."""
    entries, unfinished, heard = [], "", time.monotonic()
    until = heard + longest
    with plane.audit_log.open() as log:
        while len(entries) < count and time.monotonic() < until:
            time.sleep(0.25)
            plane.check()
            *lines, unfinished = (unfinished + log.read()).split("\n")
            fresh = [line for line in lines if '"code":20' in line and f'resource":"{what}"' in line]
            entries += fresh
            progress(len(entries))
            heard = time.monotonic() if fresh else heard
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


def so_far(plane, what):
    return [moment(entry) for entry in audited(plane, sys.maxsize, what, longest=0.1)]


def race(binaries, data, workload, scheduler, progress):
    with ControlPlane(binaries, audit=[BINDINGS, *HEDDLES_CHORES], data=data) as plane:
        wait_until_quiet(plane)
        with churning(plane, workload.churn):
            started = time.time()
            child = start(plane, scheduler)
            audited(plane, 1)
            cpu_before = 0 if workload.from_start else cpu_seconds(child)
            times = sorted(map(moment, audited(plane, workload.pods, progress=progress, longest=LONGEST)))
            cpu = cpu_seconds(child) - cpu_before
        seconds = times[-1] - (started if workload.from_start else times[0])
        return Result(
            (len(times) - 1) / seconds,
            times[0] - started,
            peak_mb(child),
            1000 * cpu / len(times),
            last_event(plane, workload.pods) - times[-1] if workload.awaits_events and scheduler == "heddle" else 0,
            sum(times[0] <= each <= times[-1] for each in so_far(plane, "status")) / seconds,
            max((later - earlier for earlier, later in itertools.pairwise(so_far(plane, "leases"))), default=0),
        )
