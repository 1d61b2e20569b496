"""Reads YAML and JSON as kubectl does, and remembers which line each thing was on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from heddle.model.errors import PlainError
from heddle.model.wire import Json

MAX_DEPTH = 64
MAX_VALUES = 5_000_000  # in one file, with its aliases written out


class _Loader(yaml.CSafeLoader):
    """To Kubernetes, a date and a lone equals sign are strings."""


for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", yaml.CSafeLoader.yaml_constructors["tag:yaml.org,2002:str"])


@dataclass(frozen=True)
class Document:
    file: str
    body: Json
    node: yaml.Node

    @property
    def kind(self) -> str:
        return str(self.body["kind"])

    @property
    def name(self) -> str:
        metadata = self.body.get("metadata")
        return str(metadata.get("name") or metadata.get("generateName") or "") if isinstance(metadata, dict) else ""

    def where(self, path: Sequence[str | int] = ()) -> str:
        """FILE:LINE of a field, or of the nearest one above it that is there."""
        node, line = self.node, self.node.start_mark.line
        for step in path:
            if not (found := _child(node, step)):
                break
            line, node = found[0].start_mark.line, found[1]
        return f"{self.file}:{line + 1}"


def read_documents(file: str, data: bytes) -> list[Document]:
    """Empty documents are skipped, and Lists unpacked."""
    try:
        _check_size(file, data)
        loader, documents = _Loader(data), list[Document]()
        while loader.check_node():
            node: Any = loader.get_node()
            _check_keys(file, node, set())
            documents += _unpacked(file, loader.construct_document(node), node)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise PlainError(f"{file}:{line}: this is not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise PlainError(f"{file}: this is not valid YAML: {' '.join(str(error).split())}") from None
    return documents


def _child(node: yaml.Node, step: str | int) -> tuple[yaml.Node, yaml.Node] | None:
    if isinstance(node, yaml.MappingNode):
        return next((pair for pair in node.value if pair[0].value == step), None)
    if isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
        return node.value[step], node.value[step]
    return None


def _unpacked(file: str, body: Any, node: yaml.Node) -> Iterator[Document]:
    if body is None:
        return
    if not (isinstance(body, dict) and isinstance(body.get("kind"), str) and isinstance(body.get("apiVersion"), str)):
        raise PlainError(
            f"{file}:{node.start_mark.line + 1}: expected a Kubernetes object, with an apiVersion and a kind"
        )
    if not (body["kind"].endswith("List") and (items := _child(node, "items"))):
        yield Document(file, body, node)
    elif isinstance(body["items"], list):
        for item, item_node in zip(body["items"], items[1].value, strict=True):
            yield from _unpacked(file, item, item_node)


def _check_size(file: str, data: bytes) -> None:
    """Before anything recurses into it."""
    total, anchors, opened = 0, dict[str | None, int](), list[tuple[str | None, int]]()
    for event in yaml.parse(data, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            anchors[event.anchor] = MAX_VALUES  # until it is closed, an alias to it would never end
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            anchors[anchor] = total - start
        total += anchors.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(opened) > MAX_DEPTH or total > MAX_VALUES:
            raise PlainError(f"{file}: it has more than {MAX_DEPTH} levels or {MAX_VALUES:,} values")


def _check_keys(file: str, node: yaml.Node, visited: set[int]) -> None:
    """A key given twice is most often a missing `---`, and would silently lose an object."""
    if isinstance(node, yaml.ScalarNode) or id(node) in visited:
        return
    visited.add(id(node))
    keys = set()
    for key, child in node.value if isinstance(node, yaml.MappingNode) else ((None, each) for each in node.value):
        if isinstance(key, yaml.ScalarNode):
            if key.value in keys:
                raise PlainError(f'{file}:{key.start_mark.line + 1}: the key "{key.value}" is given twice')
            keys.add(key.value)
        _check_keys(file, child, visited)
