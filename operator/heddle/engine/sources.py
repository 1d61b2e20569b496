"""The kinds of Kubernetes object that the engine is fed, and where each goes."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from heddle.engine.engine import Engine
from heddle.model import resources
from heddle.model.node import decode_node
from heddle.model.pod import decode_pod
from heddle.model.resources import Resource
from heddle.model.wire import Object, decoder
from heddle.model.workloads import DaemonSet

O = TypeVar("O", bound=Object)  # noqa: E741


@dataclass(frozen=True)
class Source:
    resource: Resource
    decode: Callable[[bytes | msgspec.Raw], Any]  # to a record with a `key`
    put: Callable[[Any], None]
    drop: Callable[[str], None]
    keys: Collection[str]  # a live view of what has been put
    field_selector: str = ""


def _stored(
    resource: Resource, kind: type[O], store: dict[str, O], changed: Callable[[], None] = lambda: None
) -> Source:
    def put(record: O) -> None:
        store[record.key] = record
        changed()

    def drop(key: str) -> None:
        del store[key]
        changed()

    return Source(resource, decoder(kind), put, drop, store)


def pods(engine: Engine) -> Source:
    return Source(resources.PODS, decode_pod, engine.put_pod, engine.drop_pod, engine.pods, resources.LIVE_PODS)


def namespaces(engine: Engine) -> Source:
    def put(namespace: Object) -> None:
        engine.put_namespace(namespace.key, namespace.metadata.labels)

    return Source(resources.NAMESPACES, decoder(Object), put, engine.drop_namespace, engine.cluster.namespaces)


def surroundings(engine: Engine) -> list[Source]:
    """Everything but the pods."""
    return [
        namespaces(engine),
        Source(resources.NODES, decode_node, engine.put_node, engine.drop_node, engine.nodes),
        _stored(resources.DAEMON_SETS, DaemonSet, engine.labeller.daemon_sets),
    ]
