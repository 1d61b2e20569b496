"""Heddle's record of what it wrote on a node, and the edit that takes a node to what is wanted.

Labels, taints and the record change in one patch under the node's resourceVersion, so the record never lies
and nobody else's taint is lost.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import msgspec

from heddle.api.node_settings import NodeSettings
from heddle.model import names
from heddle.model.node import Node
from heddle.model.taints import NO_EXECUTE, Taint
from heddle.model.wire import SHARING, Json, Record, timestamp


class Entry(Record, frozen=True):
    by: str  # Kind/name
    was: str | None = None  # someone else's value, which `overwrite` replaced
    hit: int | None = None  # when this NoExecute taint came to a node with a pod to evict


class Owned(Record, frozen=True):
    v: int  # the format's version
    labels: dict[str, Entry] = {}
    taints: dict[str, Entry] = {}  # by KEY:EFFECT


NOTHING = Owned(v=1)


@lru_cache(maxsize=SHARING)
def read_record(text: str) -> Owned:
    try:
        return msgspec.json.decode(text, type=Owned)
    except (msgspec.DecodeError, RecursionError):
        return NOTHING


def foreign_labels(node: Node) -> dict[str, str]:
    """The node's labels as they would be without Heddle."""
    owned = read_record(node.owned).labels
    labels = {key: value for key, value in node.labels.items() if key not in owned and key != names.PARTITION}
    return labels | {key: entry.was for key, entry in owned.items() if entry.was is not None}


def settings_remain(before: Node, after: Node) -> bool:
    """Whether any label or taint that Heddle had on the node is still there."""
    record = read_record(before.owned)
    return any(key in after.labels and after.labels[key] == before.labels.get(key) for key in record.labels) or any(
        taint in after.taints for taint in before.taints if taint.identity in record.taints
    )


class Want(NamedTuple):
    value: str
    node_settings: NodeSettings


class Clash(NamedTuple):
    owner: str
    message: str


@dataclass(eq=False)
class Wanted:
    labels: dict[str, Want] = field(default_factory=dict)
    taints: dict[str, Want] = field(default_factory=dict)  # by KEY:EFFECT
    clashes: list[Clash] = field(default_factory=list)  # between resources


def taint_values(node: Node) -> dict[str, str]:
    return {taint.identity: taint.value for taint in node.taints}


def may_write(key: str, want: Want, present: Mapping[str, str], owned: Mapping[str, Entry]) -> bool:
    """Whether the key is free, Heddle's already, or Heddle's to take."""
    if key not in present or key in owned or _always_ours(key):
        return True
    return want.node_settings.overwrite and present[key] != want.value


def _always_ours(key: str) -> bool:
    return key.partition(":")[0] == names.PARTITION


class _Merged(NamedTuple):
    values: dict[str, str]
    owned: dict[str, Entry]
    clashes: list[Clash]


def _merge(
    what: str,
    present: Mapping[str, str],
    owned: Mapping[str, Entry],
    wanted: Mapping[str, Want],
    frozen: Collection[str],
) -> _Merged:
    """Labels and taints follow the same rules, each as a map of values."""
    kept = {key: entry for key, entry in owned.items() if entry.by in frozen}
    values = {key: value for key, value in present.items() if key in kept or not (key in owned or _always_ours(key))}
    values |= {key: entry.was for key, entry in owned.items() if entry.was is not None and key not in kept}
    merged = _Merged(values, dict(kept), [])
    for key, want in wanted.items():
        if key in kept:
            continue
        if may_write(key, want, present, owned):
            unchanged = key in owned and present.get(key) == want.value
            merged.owned[key] = Entry(want.node_settings.owner, values.get(key), owned[key].hit if unchanged else None)
            values[key] = want.value
        elif present[key] != want.value:
            message = f'someone else set {what} {key} to "{present[key]}"; set overwrite: true to take it over'
            merged.clashes.append(Clash(want.node_settings.owner, message))
    return merged


class Edit(NamedTuple):
    patch: Json | None
    clashes: list[Clash]
    moves_pods: bool  # whether the patch changes which pods may come here


def edit(node: Node, wanted: Wanted, *, frozen: Collection[str], hit: float | None, lost: bool, now: float) -> Edit:
    """What `frozen` owners wrote stays as it is. `hit` is when the blast radius last counted this node, and `lost`
    says that its record is a remembered one, to be stored again."""
    record, present = read_record(node.owned), taint_values(node)
    labels = _merge("label", node.labels, record.labels, wanted.labels, frozen)
    taints = _merge("taint", present, record.taints, wanted.taints, frozen)

    before = {taint.identity: taint for taint in node.taints}
    after = []
    for identity in dict.fromkeys([*present, *taints.values]):
        if identity not in taints.values:
            continue
        key, _, effect = identity.partition(":")
        unchanged = present.get(identity) == taints.values[identity]
        taint = before[identity] if unchanged else Taint(key, effect, taints.values[identity])
        if (effect == NO_EXECUTE or key == names.DRAIN) and identity in taints.owned and not taint.time_added:
            # Timestamps hold whole seconds: rounding up means that no deadline comes early.
            taint = msgspec.structs.replace(taint, time_added=timestamp(math.ceil(now)))
            taints.owned[identity] = msgspec.structs.replace(
                taints.owned[identity], hit=math.ceil(hit) if hit and effect == NO_EXECUTE else None
            )
        after.append(taint)

    metadata: Json = {}
    if changes := {key: labels.values.get(key) for key, _ in labels.values.items() ^ node.labels.items()}:
        metadata["labels"] = changes
    owned = Owned(1, labels.owned, taints.owned)
    if lost or owned != record or (node.owned and owned == NOTHING):
        text = None if owned == NOTHING else msgspec.json.encode(owned, order="sorted").decode()
        metadata["annotations"] = {names.OWNED: text}
    spec = {} if tuple(after) == node.taints else {"spec": {"taints": after or None}}
    patch = {"metadata": metadata | {"resourceVersion": node.version}} | spec if metadata or spec else None
    return Edit(patch, wanted.clashes + labels.clashes + taints.clashes, bool(changes or spec))
