"""A cluster's state as a file: only the fields that the core reads, so no environment values and no commands."""

from collections.abc import Callable, Iterable

import msgspec

from heddle.api.config import Config
from heddle.api.kinds import KINDS
from heddle.engine.engine import Engine
from heddle.engine.profiles import build_profiles
from heddle.model import names, resources
from heddle.model.errors import PlainError
from heddle.model.resources import Resource, parse_path
from heddle.model.wire import Json, decoder
from heddle.simulator.simulator import Simulator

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
    wires = {source.resource.path(): source.wire for source in Engine(Config()).sources()}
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


def usable_here(config: Config) -> tuple[Config, str | None]:
    """With a remark, if an engine here cannot reason quite as the operator does."""
    try:
        build_profiles(config)
    except ValueError as error:
        plain = [type(profile).model_validate({"schedulerName": profile.scheduler_name}) for profile in config.profiles]
        remark = f"using the default plugins, since the operator's cannot be loaded here: {error}"
        return config.model_copy(update={"profiles": plain}), remark
    return config, None


def simulate(snapshot: Snapshot, config: Config, now: float) -> Simulator:
    """The cluster as it was. Nothing happens in it until it is run."""
    simulator = Simulator(lambda: Engine(config, seed=0, writes_conditions=False), now)
    for path, items in snapshot.lists.items():
        simulator.api.load(parse_path(path)[0], items)
    simulator.start()
    return simulator


EXTRA_LISTS = (*(kind.resource for kind in KINDS), resources.PRIORITY_CLASSES)
