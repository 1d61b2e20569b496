"""A cluster's state as a file: only the fields that the core reads, so no environment values and no commands."""

from collections.abc import Callable, Iterable

import msgspec

from heddle.api.config import Config
from heddle.api.kinds import KINDS
from heddle.engine.engine import Engine
from heddle.engine.sources import all_sources
from heddle.model import names, resources
from heddle.model.errors import PlainError
from heddle.model.resources import Resource
from heddle.model.wire import Json, decoder

FORMAT = 1
# Any other can hold anything, as kubectl's last-applied-configuration does.
_ANNOTATIONS = (
    f"{names.GROUP}/",
    names.MIRROR,
    *names.VOLCANO_GROUP,
    "kueue.x-k8s.io/pod",
    "pv.kubernetes.io/",
    "volume.kubernetes.io/",
    "volume.beta.kubernetes.io/",
)


class Snapshot(msgspec.Struct):
    v: int
    taken: float
    config: Json
    lists: dict[str, list[msgspec.Raw]]  # by API path

    def bodies(self, resource: Resource) -> list[Json]:
        return [msgspec.json.decode(raw) for raw in self.lists.get(resource.path(), ())]


def read_snapshot(name: str, data: bytes) -> Snapshot:
    try:
        snapshot = msgspec.json.decode(data.decode("utf-8-sig"), type=Snapshot)
    except ValueError as error:
        raise PlainError(f"{name} is not a file from `heddle snapshot`: {error}") from None
    if snapshot.v > FORMAT:
        raise PlainError(f"{name} is from a newer Heddle")
    return snapshot


def slimmed(snapshot: Snapshot) -> Snapshot:
    wires = {source.resource.path(): source.wire for source in all_sources(Engine(Config()))}
    lists = {path: list(map(msgspec.Raw, _slim(wires.get(path), items))) for path, items in snapshot.lists.items()}
    return msgspec.structs.replace(snapshot, lists=lists)


def _slim(wire: type | None, items: Iterable[msgspec.Raw]) -> Iterable[bytes]:
    decode: Callable[[msgspec.Raw], object] = decoder(wire or Json)
    for raw in items:
        body = msgspec.to_builtins(decode(raw))
        metadata = {
            key: value for key, value in body["metadata"].items() if key not in ("managedFields", "annotations")
        }
        if kept := {
            key: text for key, text in body["metadata"].get("annotations", {}).items() if key.startswith(_ANNOTATIONS)
        }:
            metadata["annotations"] = kept
        yield msgspec.json.encode(body | {"metadata": metadata})


def offline_engine(config: Config) -> tuple[Engine, str | None]:
    """With a remark, if it cannot reason quite as the operator does."""
    try:
        return Engine(config, seed=0), None
    except ValueError as error:
        plain = [type(profile).model_validate({"schedulerName": profile.scheduler_name}) for profile in config.profiles]
        return Engine(
            config.model_copy(update={"profiles": plain}), seed=0
        ), f"using the default plugins, since the operator's cannot be loaded here: {error}"


def fill(engine: Engine, snapshot: Snapshot) -> None:
    for kind in KINDS:
        engine.declare(kind, snapshot.bodies(kind.resource))
    for source in all_sources(engine):
        for raw in snapshot.lists.get(source.resource.path(), ()):
            source.take(raw)


EXTRA_LISTS = (*(kind.resource for kind in KINDS), resources.PRIORITY_CLASSES)
