"""Tries pods on the cluster as it is, with a scheduler of their own, and leaves no trace."""

import contextlib
import random
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from heddle.cluster.disruptions import Disruptions
from heddle.engine.engine import Engine
from heddle.model.pod import Pod
from heddle.policy.constraints import Gathered
from heddle.policy.settings import ANYWHERE
from heddle.scheduler.lots import Task
from heddle.scheduler.scheduler import GATHER_QUIET, Scheduler


@contextlib.contextmanager
def trial(engine: Engine) -> Iterator[Scheduler]:
    cluster, real = engine.cluster, engine.cluster.disruptions
    cluster.disruptions = Disruptions(cluster.stores.disruption_budgets)
    try:
        with cluster.transaction():
            yield Scheduler(cluster, engine.scheduler.profiles, random.Random(0), engine.faults)
    finally:
        cluster.disruptions = real


def run(scheduler: Scheduler, pods: Iterable[Pod], now: float) -> None:
    for pod in pods:
        scheduler.submit(pod)
    for moment in (now, now + GATHER_QUIET, now + 2 * GATHER_QUIET):  # units wait for more pods at first
        while scheduler.step(moment):
            pass


def foreign_task(scheduler: Scheduler, pod: Pod) -> Task:
    """A pod as kube-scheduler would see it: bound by Kubernetes' own rules alone."""
    task = scheduler.task(pod)
    task.decision = replace(task.decision, partition=ANYWHERE, queue="", gang="")
    task.settings = replace(
        task.settings,
        partition=ANYWHERE,
        lenders=frozenset(),
        granted=(),
        constraints=Gathered(),
        gang=None,
        decision=task.decision,
    )
    return task
