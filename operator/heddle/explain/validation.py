"""Checks Heddle's resources in files, with no cluster."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from heddle.api import kinds
from heddle.api.manifests import Document
from heddle.api.policy import Policy
from heddle.api.queue import Queue
from heddle.api.schema import faults, suggestion
from heddle.model import names
from heddle.queues.shares import divide
from heddle.queues.tree import Tree

_KINDS = {kind.name: kind for kind in kinds.KINDS}
_TOP_KEYS = ("apiVersion", "kind", "metadata", "spec", "status")
_PLENTY = 1e18  # how much a partition has is not known here


class Finding(NamedTuple):
    where: str
    resource: str
    message: str

    def __str__(self) -> str:
        return ": ".join(self)


class Validation:
    """`findings` are faults of single resources. `references` checks them against each other."""

    def __init__(self, documents: list[Document]) -> None:
        self.findings: list[Finding] = []
        self.documents: dict[kinds.Kind, dict[str, Document]] = defaultdict(dict)
        self.others = [document for document in documents if not _is_heddles(document)]
        self._compiled: dict[kinds.Kind, dict[str, Any]] = defaultdict(dict)
        for document in filter(_is_heddles, documents):
            self.findings += self._check(document)

    def references(self) -> Iterator[Finding]:
        queues: dict[str, Queue] = self._compiled[kinds.QUEUE]
        policies: dict[str, Policy] = self._compiled[kinds.POLICY]
        tree = Tree(queues)
        for name, policy in policies.items():
            document = self.documents[kinds.POLICY][name]
            yield from self._missing(document, ("spec", "partition"), kinds.PARTITION, policy.partition)
            yield from self._missing(document, ("spec", "queue"), kinds.QUEUE, policy.queue)
            if queue := queues.get(policy.queue or ""):
                if tree.nodes[queue.name].children:
                    yield _finding(
                        document,
                        ("spec", "queue"),
                        f'queue "{queue.name}" has queues below it, and pods run only in those',
                    )
                elif policy.partition not in (None, names.DEFAULT, *queue.allowances):
                    yield _finding(
                        document,
                        ("spec", "queue"),
                        f'queue "{queue.name}" has no access to partition "{policy.partition}"',
                    )
        parts = (
            part
            for queue in queues.values()
            for each in queue.allowances.values()
            for part in (each.capacity, each.maximum)
        )
        capacity = dict.fromkeys(
            ["cpu", *(resource for part in parts if not isinstance(part, float) for resource in part)], _PLENTY
        )
        shares = {
            partition: divide(tree, partition, capacity)
            for partition in {key for each in queues.values() for key in each.allowances}
        }
        for name, queue in queues.items():
            document, problem = self.documents[kinds.QUEUE][name], tree.nodes[name].problem
            yield from self._missing(document, ("spec", "parent"), kinds.QUEUE, queue.parent)
            if problem and problem.reason != "ParentNotFound":
                yield _finding(document, ("spec", "parent"), problem.message)
            for partition in queue.allowances:
                path, share = ("spec", "partitions", partition), shares[partition].get(name)
                yield from self._missing(document, path, kinds.PARTITION, partition)
                if not (share or problem):
                    yield _finding(document, path, f'the queues above it have no access to partition "{partition}"')
                elif share and share.cut:
                    yield _finding(
                        document,
                        path,
                        f'its capacity and its siblings\' add up to more than 100% in partition "{partition}"',
                    )

    def _check(self, document: Document) -> Iterator[Finding]:
        body, kind = document.body, _KINDS.get(document.kind)
        if body["apiVersion"] != names.API_VERSION:
            yield _finding(document, ("apiVersion",), f"the apiVersion must be {names.API_VERSION}")
        elif kind is None:
            yield _finding(document, ("kind",), f"there is no such kind{suggestion(document.kind, _KINDS)}")
        elif unknown := [key for key in body if key not in _TOP_KEYS]:
            yield _finding(document, unknown[:1], f'unknown key "{unknown[0]}"{suggestion(str(unknown[0]), _TOP_KEYS)}')
        elif not (re.fullmatch(names.SUBDOMAIN, document.name) and len(document.name) <= 253):
            yield _finding(
                document, ("metadata", "name"), "metadata.name must be lower-case letters, digits, dashes and dots"
            )
        elif (first := self.documents[kind].setdefault(document.name, document)).body.get("spec") != body.get("spec"):
            yield _finding(document, (), f"it is defined differently at {first.where()}")
        else:
            try:
                compiled = self._compiled[kind][document.name] = kind.compile(document.name, body.get("spec"))
            except ValueError as error:
                for path, text in faults(error):
                    yield _finding(document, ("spec", *path), text)
                return
            if isinstance(compiled, Policy) and compiled.fault:
                yield _finding(document, ("spec", compiled.fault.partition(":")[0]), compiled.fault)

    def _missing(
        self, document: Document, path: Sequence[str], kind: kinds.Kind, name: str | None
    ) -> Iterator[Finding]:
        if name and name != names.DEFAULT and name not in self.documents[kind]:
            yield _finding(
                document, path, f'these files have no {kind.name} "{name}"{suggestion(name, self.documents[kind])}'
            )


def _is_heddles(document: Document) -> bool:
    """Also where its group is misspelt. Volcano has a Queue of its own."""
    group = document.body["apiVersion"].partition("/")[0]
    ours = document.kind in _KINDS and (group.startswith("hed") or "." not in group)
    return bool(ours or (group == names.GROUP and document.kind != "HeddleConfiguration"))


def _finding(document: Document, path: Sequence[str | int], message: str) -> Finding:
    return Finding(document.where(path), f"{document.kind}/{document.name}", message)
