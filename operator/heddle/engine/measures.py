"""The figures that the metrics show."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from heddle.engine.engine import Engine
from heddle.engine.queue_status import figures
from heddle.engine.status import amounts, held_in
from heddle.model import names, quantity

_RESOURCES = ("cpu", "memory", *names.GPUS)


class Sample(NamedTuple):
    labels: list[str]
    value: float


def waiting_pods(engine: Engine) -> Iterator[Sample]:
    queue = engine.scheduler.queue
    diagnoses = map(queue.diagnosis_of, queue.pods)
    for reason, count in Counter(each.condition if each else "Untried" for each in diagnoses).items():
        yield Sample([reason], count)


def resources_not_ready(engine: Engine) -> Iterator[Sample]:
    for kind, store in engine.catalog.by_kind.items():
        conditions = (each for declared in store.declared.values() for each in declared.status.get("conditions", ()))
        yield Sample([kind.name], sum(each["status"] != "True" for each in conditions))


def partition_resources(engine: Engine) -> Iterator[Sample]:
    for partition in {names.DEFAULT, *engine.catalog.partitions.valid}:
        capacity, used = amounts(engine.cluster, partition)
        yield from _samples([partition], "capacity", capacity)
        yield from _samples([partition], "used", used)
        yield from _samples([partition], "held", held_in(engine.cluster, partition))


def queue_resources(engine: Engine) -> Iterator[Sample]:
    for queue in engine.cluster.usage.tree.nodes:
        for partition, by_figure in figures(engine, queue).items():
            for figure, values in by_figure.items():
                yield from _samples([queue, partition], figure, values)


def _samples(labels: list[str], figure: str, values: Mapping[str, float]) -> Iterator[Sample]:
    for resource in values.keys() & _RESOURCES:
        yield Sample([*labels, resource, figure], quantity.in_units(resource, values[resource]))
