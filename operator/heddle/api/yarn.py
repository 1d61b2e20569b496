"""Turns the settings of YARN's capacity scheduler into Partitions and Queues."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from xml.etree import ElementTree

from heddle.api.kinds import PARTITION, QUEUE, Kind
from heddle.api.queue import MAX_DEPTH
from heddle.api.schema import explain
from heddle.model import names
from heddle.model.wire import Json

PREFIX = "yarn.scheduler.capacity."
NODE_LABEL = "yarn-label"
_SLACK = 0.05  # YARN lets a sum of percentages be off by this much
_LEGACY_MODE = f"{PREFIX}legacy-queue-mode.enabled"
_RESOURCES = {"memory": "memory", "memory-mb": "memory", "vcores": "cpu", "yarn.io/gpu": "nvidia.com/gpu"}

Portion = float | dict[str, str]


@dataclass
class _Queue:
    path: str
    parent: "_Queue | None"
    access: set[str]  # node labels, or "*"
    children: list["_Queue"] = field(default_factory=list)
    partitions: dict[str, Json] = field(default_factory=dict)  # by node label; YARN's DEFAULT is ""


def read_properties(xml: bytes) -> dict[str, str]:
    """As in Hadoop, the last value of a name counts."""
    try:
        root = ElementTree.fromstring(xml.lstrip())
    except ElementTree.ParseError as error:
        raise ValueError(f"it is not well-formed XML: {error}") from None
    if root.tag != "configuration":
        raise ValueError(f"expected a <configuration> element, found <{root.tag}>")
    if root.find(".//{http://www.w3.org/2001/XInclude}include") is not None:
        raise ValueError("it includes other files; merge them first, as with xmllint --xinclude")
    fields = (
        {key: each.findtext(key, each.get(key, "")).strip() for key in ("name", "value")}
        for each in root.iter("property")
    )
    return {each["name"]: each["value"] for each in fields}


def _listed(text: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))


def _object_name(text: str) -> str:
    return re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")


class Import:
    """Raises ValueError for a file that YARN would refuse too, or that cannot be carried over."""

    def __init__(self, properties: dict[str, str]) -> None:
        self._properties, self._read = properties, set[str]()
        self.notes: list[str] = []
        self._labels = sorted(
            {found[1] for key in properties if (found := re.search(r"\.accessible-node-labels\.([^.]+)\.", key))}
        )
        self._queues: list[_Queue] = []
        root = _Queue("root", None, {"*"}, partitions={label: {} for label in ("", *self._labels)})
        for key in properties:  # the root has all of everything, whatever it says
            if re.fullmatch(rf"{PREFIX}root\.(accessible-node-labels(\.[^.]+)?\.?)?((maximum-)?capacity)?", key):
                self._read.add(key)
        self._walk(root)
        if not self._queues:
            raise ValueError(f"it defines no queue: {PREFIX}root.queues is missing or empty")
        self._names = self._name_queues()
        self.resources = [*map(self._partition, self._labels), *map(self._queue, self._queues)]
        self.notes += [f"not carried over: {key}={value}" for key, value in properties.items() if key not in self._read]

    def _get(self, queue: _Queue, key: str, label: str = "") -> str | None:
        name = f"{PREFIX}{queue.path}.{f'accessible-node-labels.{label}.' if label else ''}{key}"
        self._read.add(name)
        return self._properties.get(name)

    def _inherited(self, queue: _Queue, key: str) -> str | None:
        own = self._get(queue, key)
        return self._inherited(queue.parent, key) if own is None and queue.parent else own

    def _walk(self, parent: _Queue) -> None:
        if parent.path.count(".") > MAX_DEPTH:
            raise ValueError(f"{parent.path} is more than {MAX_DEPTH} levels deep")
        for name in _listed(self._get(parent, "queues") or ""):
            child = _Queue(f"{parent.path}.{name}", parent, parent.access)
            if (access := self._get(child, "accessible-node-labels")) is not None:
                child.access = set(_listed(access))
            if "*" not in parent.access and not child.access <= parent.access:
                raise ValueError(f"{child.path} has access to node labels that {parent.path} has not")
            parent.children.append(child)
        for label in ("", *self._labels):
            self._divide(parent, label)
        for child in parent.children:
            self._queues.append(child)
            self._walk(child)

    def _divide(self, parent: _Queue, label: str) -> None:
        given = {}
        for child in parent.children:
            if label and not child.access & {"*", label}:
                continue
            capacity, maximum = self._get(child, "capacity", label), self._get(child, "maximum-capacity", label)
            # In YARN, access to a label without any figure for it leaves a queue a maximum of nothing.
            if capacity or maximum or not label:
                given[child.path] = capacity or "0"
                child.partitions[label] = {
                    "maxCapacity": _portion(child.path, "100" if maximum in (None, "", "-1") else maximum or "")
                }
        weights = {path: _number(path, text[:-1], math.inf) for path, text in given.items() if text.endswith("w")}
        portions = {path: _portion(path, text) for path, text in given.items() if path not in weights}
        total = sum(portion for portion in portions.values() if isinstance(portion, float))
        if parent.children:
            self._check_siblings(parent, label, list(portions.values()), weighted=bool(weights))
        portions |= {
            path: max(100 - total, 0) * weight / (sum(weights.values()) or 1) for path, weight in weights.items()
        }
        for child in parent.children:
            if child.path in portions:
                portion = portions[child.path]
                capacity_given = portion if isinstance(portion, dict) else portion * 100 / max(total, 100)
                child.partitions[label] = {"capacity": capacity_given} | child.partitions[label]

    def _check_siblings(self, parent: _Queue, label: str, portions: list[Portion], *, weighted: bool) -> None:
        """YARN's rules. A sum that falls short is refused too, since here the rest would go to the default queue."""
        subject = f"the capacities below {parent.path}{f' for label {label}' if label else ''}"
        total = sum(portion for portion in portions if isinstance(portion, float))
        absolute = any(isinstance(portion, dict) for portion in portions)
        self._read.add(_LEGACY_MODE)
        legacy = self._properties.get(_LEGACY_MODE, "").lower() != "false"
        if (weighted and absolute) or (legacy and total and (weighted or absolute)):
            raise ValueError(f"{subject} mix percentages, weights or absolute amounts")
        has_some = bool(parent.partitions.get(label, {}).get("capacity")) or not (parent.parent or label)
        lenient = (self._get(parent, "allow-zero-capacity-sum") or "").lower() == "true" or (
            label and not parent.parent
        )
        allowed = (0, 100) if lenient else (100 if has_some else 0,)
        exact = legacy and not (weighted or absolute)
        if total > 100 + _SLACK or (exact and all(abs(total - each) > _SLACK for each in allowed)):
            raise ValueError(f"{subject} add up to {total:g}, and not to {allowed[-1]}")

    def _name_queues(self) -> dict[str, str]:
        """A queue keeps its own name unless another has it too. Only a top-level leaf can be the default queue."""
        short = {queue.path: _object_name(queue.path.rpartition(".")[2]) for queue in self._queues}
        taken, chosen = Counter(short.values()), dict[str, str]()
        for queue in self._queues:
            name, top = short[queue.path], queue.path.count(".") == 1
            if name == names.DEFAULT and (queue.children or not top):
                name = _object_name(queue.path if top else queue.path.removeprefix("root."))
            elif taken[name] > 1:
                name = _object_name(queue.path.removeprefix("root."))
            if name in chosen.values():
                raise ValueError(f'two queues would both be named "{name}"; rename {queue.path}')
            chosen[queue.path] = name
        return chosen

    def _partition_name(self, label: str) -> str:
        name = _object_name(label)
        if label and (name == names.DEFAULT or sum(_object_name(each) == name for each in self._labels) > 1):
            raise ValueError(f'node label {label} cannot become Partition "{name}", since that name is taken')
        return name or names.DEFAULT

    def _partition(self, label: str) -> Json:
        name = self._partition_name(label)
        self.notes.append(
            f"Partition {name}: the file says neither which nodes have the label nor whether it is exclusive; "
            f"it is exclusive, and takes the nodes labelled {NODE_LABEL}={label}"
        )
        return _resource(PARTITION, name, {"nodeSelector": {"matchLabels": {NODE_LABEL: label}}})

    def _queue(self, queue: _Queue) -> Json:
        assert queue.parent is not None
        name, spec = self._names[queue.path], dict[str, object]()
        if queue.parent.parent:
            spec["parent"] = self._names[queue.parent.path]
        if not queue.children and name != names.DEFAULT:
            spec["namespaces"] = [name]
            self.notes.append(f"Queue {name}: users and groups have no equivalent; it admits the namespace {name}")
        spec["partitions"] = {
            self._partition_name(label): {
                key: _tidy(value) for key, value in figures.items() if (key, value) != ("maxCapacity", 100)
            }
            for label, figures in queue.partitions.items()
        }
        if label := self._inherited(queue, "default-node-label-expression"):
            if label in queue.partitions:
                spec["defaultPartition"] = self._partition_name(label)
            elif self._get(queue, "default-node-label-expression"):
                self.notes.append(
                    f"not carried over: the default label {label} of {queue.path}, which has no capacity for it"
                )
        if (self._get(queue, "ordering-policy") or "").lower() == "fair":
            spec["ordering"] = "Fair"
        elif (self._get(queue, "ordering-policy") or "fifo").lower() != "fifo":
            self._read.discard(f"{PREFIX}{queue.path}.ordering-policy")
        if most := self._get(queue, "max-parallel-apps"):
            spec["maxRunningApps"] = int(_number(queue.path, most, 2**31 - 1))
        top_stopped = not queue.parent.parent and (self._get(queue.parent, "state") or "").upper() == "STOPPED"
        if (self._get(queue, "state") or "").upper() == "STOPPED" or top_stopped:
            spec["stopped"] = True
        return _resource(QUEUE, name, spec)


def _resource(kind: Kind, name: str, spec: Json) -> Json:
    try:
        kind.compile(name, spec)
    except ValueError as error:
        raise ValueError(f"{kind.name} {name} would not be valid: {explain(error)}") from None
    return {"apiVersion": names.API_VERSION, "kind": kind.name, "metadata": {"name": name}, "spec": spec}


def _number(path: str, text: str, most: float) -> float:
    if not (re.fullmatch(r"[0-9]+(\.[0-9]*)?", text.strip()) and float(text) <= most):
        raise ValueError(f'{path} has "{text}" where a number{" from 0 to 100" if most == 100 else ""} is expected')
    return float(text)


def _portion(path: str, text: str) -> Portion:
    if not (text.startswith("[") and text.endswith("]")):
        return _number(path, text.removesuffix("%"), 100)
    pairs = [tuple(map(str.strip, item.partition("="))) for item in _listed(text[1:-1])]
    if len(relative := {value for _, _, value in pairs}) == 1 and (value := relative.pop()).endswith("%"):
        return _portion(path, value)
    amounts = {}
    for key, _, value in pairs:
        if not re.fullmatch("[0-9]+([KMGTP]i|[kMGTP])?", value):
            raise ValueError(
                f'{path} has "{text}": only amounts, or one percentage for every resource, can be carried over'
            )
        resource = _RESOURCES.get(key, key)
        amounts[resource] = f"{value}Mi" if resource == "memory" and value.isdecimal() else value
    return amounts


def _tidy(portion: Portion) -> object:
    """Rounded down, so that siblings never add up to more than 100."""
    if isinstance(portion, dict):
        return {resource: int(amount) if amount.isdecimal() else amount for resource, amount in portion.items()}
    rounded = math.floor(round(portion * 1e8, 3)) / 1e8
    return int(rounded) if rounded.is_integer() else rounded
