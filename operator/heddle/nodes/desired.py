"""Works out what every node should carry, from the Partitions and NodeAttributes.

`recompute` looks at the whole cluster, and is needed only when one of its inputs changes. Drift, and the echo of
Heddle's own patches, are dealt with one node at a time.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import msgspec

from heddle.api.catalog import Catalog
from heddle.api.node_settings import NodeSettings
from heddle.api.partition import Partition
from heddle.match.index import Index
from heddle.model import names
from heddle.model.node import NODE_NAME, Node
from heddle.model.problem import Problem
from heddle.model.taints import NO_EXECUTE, Taint
from heddle.model.workloads import DaemonSet
from heddle.nodes import guards, membership, ownership
from heddle.nodes.guards import BlastRadius, Hit, PodsOn
from heddle.nodes.ownership import Clash, Edit, Want, Wanted, read_record

# What holds a taint back depends on pods, which change too often to plan for each.
WITHHELD_REVIEW = 2.0

Withheld = frozenset[tuple[NodeSettings, Taint]]


@dataclass(slots=True)
class _Entry:
    node: Node
    foreign: dict[str, str]
    choices: tuple[tuple[NodeSettings, ...], list[Partition]] | None = (
        None  # the attributes and partitions that select it
    )
    node_settings: tuple[NodeSettings, ...] = ()
    wanted: Wanted | None = None
    record_lost: bool = False


class DesiredNodes:
    """Unless it is `due`, its answers follow from the catalog and the nodes that it has been given."""

    def __init__(self, catalog: Catalog, pods_on: PodsOn, daemon_sets: Mapping[str, DaemonSet]) -> None:
        self._catalog, self._pods_on, self._daemon_sets = catalog, pods_on, daemon_sets
        self._entries: dict[str, _Entry] = {}
        self._attributes, self._partitions = Index[NodeSettings](), Index[Partition]()
        self._frozen: set[str] = set()
        self._wants: dict[tuple[tuple[NodeSettings, ...], Withheld], Wanted] = {}
        self.blast = BlastRadius()
        self.partition_of: dict[str, str] = {}
        self.chosen: dict[NodeSettings, list[str]] = {}
        self.matching: dict[Partition, list[Node]] = {}
        self.withheld: dict[NodeSettings, Problem] = {}
        self.due = 0.0

    def reload(self) -> None:
        """The Partitions or NodeAttributes have changed."""
        catalog = self._catalog
        self._attributes, self._partitions = Index(), Index()
        for attribute in catalog.attributes.valid.values():
            self._attributes.add(attribute.node_settings, attribute.node_settings.selects)
        for partition in catalog.partitions.valid.values():
            self._partitions.add(partition, partition.node_settings.selects)
        # A resource that cannot be read says nothing about what should go: its marks stay.
        stores = (catalog.partitions, catalog.attributes)
        self._frozen = {f"{store.kind.name}/{name}" for store in stores for name in store.broken()}
        for entry in self._entries.values():
            entry.choices = None
        self.due = 0.0

    def put(self, node: Node) -> None:
        entry = self._entries.get(node.name)
        if entry and entry.node.uid != node.uid:
            self.drop(node.name)
            entry = None
        if lost := bool(entry and not node.owned and ownership.settings_remain(entry.node, node)):
            # Someone removed the record. Without it Heddle's own marks would pass for theirs.
            node = msgspec.structs.replace(node, owned=self._entries[node.name].node.owned)
        foreign = ownership.foreign_labels(node)
        if entry is None or entry.foreign != foreign:
            self._entries[node.name] = _Entry(node, foreign)
            self.due = 0.0
        else:
            if entry.node.not_ready_since != node.not_ready_since or self._lost_no_execute(entry.node, node):
                entry.wanted, self.due = None, 0.0
            entry.node = node
        self._entries[node.name].record_lost = lost
        for owned in read_record(node.owned).taints.values():
            if owned.hit:
                self.blast.remember(node.name, Hit(owned.hit, owned.by))

    def drop(self, name: str) -> None:
        del self._entries[name]
        self.partition_of.pop(name, None)
        self.due = 0.0

    def edit(self, name: str, now: float) -> Edit | None:
        """None until the node has been planned for."""
        entry = self._entries.get(name)
        if entry is None or entry.wanted is None:
            return None
        hit = self.blast.hits.get(name)
        return ownership.edit(
            entry.node, entry.wanted, frozen=self._frozen, hit=hit.at if hit else None, lost=entry.record_lost, now=now
        )

    def evicting(self, name: str) -> list[Taint]:
        """The node's NoExecute taints that Heddle wrote, and that a resource still asks for."""
        entry = self._entries.get(name)
        if entry is None or entry.wanted is None:
            return []
        wanted = entry.wanted.taints
        return [
            taint
            for taint in entry.node.taints
            if taint.effect == NO_EXECUTE
            and taint.time_added
            and taint.identity in read_record(entry.node.owned).taints
            and taint.identity in wanted
            and wanted[taint.identity].value == taint.value
        ]

    def recompute(self, now: float) -> list[str]:
        """Returns the nodes for which something else is wanted than before."""
        review_at = self._assign(now)
        withheld = self._withhold(now)
        self.due = min(review_at, now + WITHHELD_REVIEW if self.withheld else math.inf)

        known, self._wants, changed = self._wants, {}, []
        for name, entry in self._entries.items():
            key = (entry.node_settings, frozenset(withheld.get(name, ())))
            if key not in self._wants:
                self._wants[key] = known.get(key) or _combine(*key)
            if entry.wanted is not self._wants[key]:
                entry.wanted = self._wants[key]
                changed.append(name)
        return changed

    def _choose(self, entry: _Entry) -> tuple[tuple[NodeSettings, ...], list[Partition]]:
        facts = entry.foreign | {NODE_NAME: entry.node.name}
        attributes = tuple(sorted(self._attributes.matching(facts), key=lambda node_settings: node_settings.owner))
        if attributes:
            wants = _combine(attributes, frozenset()).labels
            facts |= {
                key: want.value for key, want in wants.items() if key not in facts or want.node_settings.overwrite
            }
        return attributes, self._partitions.matching(facts)

    def _assign(self, now: float) -> float:
        partitions = self._catalog.partitions.valid
        self.matching = {partition: [] for partition in partitions.values()}
        current = {}
        for name, entry in self._entries.items():
            if entry.choices is None:
                entry.choices, entry.wanted = self._choose(entry), None
            current[name] = self.partition_of.get(name) or entry.node.partition
            if f"Partition/{current[name]}" not in self._frozen:
                for partition in entry.choices[1]:
                    self.matching[partition].append(entry.node)
        members = membership.assign(self.matching, current, self._load, now)

        self.chosen = defaultdict(list)
        for name, entry in self._entries.items():
            assert entry.choices is not None
            stays = f"Partition/{current[name]}" in self._frozen
            self.partition_of[name] = current[name] if stays else members.of.get(name, names.DEFAULT)
            entry.node_settings = entry.choices[0] + (
                (partitions[members.of[name]].node_settings,) if name in members.of else ()
            )
            for node_settings in entry.node_settings:
                self.chosen[node_settings].append(name)
        return members.review_at

    def _load(self, name: str) -> int:
        return sum(1 + pod.requests.gpus for pod in self._pods_on(name) if not (pod.daemon_set or pod.static))

    def _withhold(self, now: float) -> dict[str, list[tuple[NodeSettings, Taint]]]:
        """Which taints each node must not get yet. A taint that a node already has always stays."""
        self.withheld = {}
        withheld: dict[str, list[tuple[NodeSettings, Taint]]] = defaultdict(list)

        def withhold(node_settings: NodeSettings, taint: Taint, nodes: list[str], problem: Problem) -> None:
            self.withheld.setdefault(node_settings, problem)
            for name in nodes:
                withheld[name].append((node_settings, taint))

        for node_settings, nodes in sorted(self.chosen.items(), key=lambda pair: pair[0].owner):
            evicting: dict[Taint, list[str]] = {}
            for taint in node_settings.taints:
                lacking = self._lacking(taint, nodes) if taint.hard else []
                if len(lacking) == len(nodes) and (
                    problem := guards.shut_out(node_settings, taint, nodes, self._pods_on, self._daemon_sets)
                ):
                    withhold(node_settings, taint, lacking, problem)
                elif lacking and taint.effect == NO_EXECUTE:
                    evicting[taint] = lacking
            hit = {
                name
                for taint, lacking in evicting.items()
                for name in lacking
                if guards.would_evict(taint, self._pods_on(name))
            }
            if hit and (
                problem := self.blast.admit(
                    node_settings.owner, node_settings.max_evicted_nodes, hit, self.partition_of, now
                )
            ):
                for taint, lacking in evicting.items():
                    withhold(node_settings, taint, lacking, problem)
        return withheld

    def _lacking(self, taint: Taint, nodes: Iterable[str]) -> list[str]:
        diagnoses: dict[tuple[Taint, ...], bool] = {}
        lacking = []
        for name in nodes:
            taints = self._entries[name].node.taints
            if taints not in diagnoses:
                diagnoses[taints] = all(each.untimed() != taint for each in taints)
            if diagnoses[taints]:
                lacking.append(name)
        return lacking

    @staticmethod
    def _lost_no_execute(before: Node, after: Node) -> bool:
        """Putting such a taint back may evict anew, so it has to pass the guards again."""
        return any(taint.effect == NO_EXECUTE and taint not in after.taints for taint in before.taints)


def _combine(chosen: tuple[NodeSettings, ...], withheld: Withheld) -> Wanted:
    """Where resources disagree, NodeAttributes come before the Partition, and among them the first by name."""
    wanted = Wanted()
    for node_settings in chosen:
        taints = {
            taint.identity: taint.value for taint in node_settings.taints if (node_settings, taint) not in withheld
        }
        for what, wants, values in (("label", wanted.labels, node_settings.labels), ("taint", wanted.taints, taints)):
            for key, value in values.items():
                first = wants.setdefault(key, Want(value, node_settings))
                if first.value != value:
                    message = f'{first.node_settings.owner} sets {what} {key} to "{first.value}"'
                    wanted.clashes.append(Clash(node_settings.owner, message))
    return wanted
