"""Whose turn it is: a partition, then queues by use over guarantee, then a job, then its first entry.

    root > PartitionNode > QueueNode > ... > QueueNode > [FailureClassNode >] JobNode > Entry

Each node keeps its children in a heap. When a child's key changes it is pushed again with a new generation, and the
old item is dropped when it surfaces.
"""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any

from heddle.cluster.state import Cluster
from heddle.policy.settings import ANYWHERE
from heddle.scheduler.queue.entries import Entry, FailureClass

# A queue's heap can have both, since pods may name a queue that has queues below it. They go after those queues.
_SUB_QUEUE, _JOB = 0, 1
_generations = itertools.count(1)


class _Item:
    """Something that has a place in its parent's heap, unless its generation is zero."""

    __slots__ = ("generation", "parent")

    def __init__(self, parent: "_Node") -> None:
        self.parent = parent
        self.generation = 0


class _Place(_Item):
    __slots__ = ("entry",)

    def __init__(self, parent: "_Node", entry: Entry) -> None:
        super().__init__(parent)
        self.entry = entry


class _Node(_Item):
    __slots__ = ("_heap", "_tidy_at", "children", "follows", "name")

    def __init__(self, parent: "_Node | None", name: Hashable, follows: Hashable = None) -> None:
        super().__init__(parent or self)
        self.name = name  # among its parent's children
        self.follows = follows  # the account or failure class whose changes change its key
        self.children: dict[Hashable, _Node] = {}
        self._heap: list[tuple[Any, int, _Item]] = []
        self._tidy_at = 64

    def key(self, cluster: Cluster) -> Any:
        """Lower goes first. None keeps it out of its parent's heap."""

    def descendants(self) -> Iterator["_Node"]:
        """But for those in a failure class, which can be very many."""
        for child in self.children.values():
            yield child
            if not isinstance(child, _FailureClassNode):
                yield from child.descendants()

    def top(self) -> tuple[Any, _Item] | None:
        heap = self._heap
        while heap and heap[0][1] != heap[0][2].generation:
            heapq.heappop(heap)
        return (heap[0][0], heap[0][2]) if heap else None

    def push(self, key: Any, child: _Item) -> None:
        if len(self._heap) > self._tidy_at:
            self._heap = [item for item in self._heap if item[1] == item[2].generation]
            heapq.heapify(self._heap)
            self._tidy_at = 64 + 2 * len(self._heap)
        child.generation = next(_generations)
        heapq.heappush(self._heap, (key, child.generation, child))


class _PartitionNode(_Node):
    __slots__ = ()

    def key(self, cluster: Cluster) -> Any:
        """A shared partition's own pods come before those that might borrow from it."""
        declared = cluster.catalog.partitions.valid.get(str(self.name))
        return self.name != ANYWHERE, not (declared and declared.shared)


class _QueueNode(_Node):
    __slots__ = ()
    follows: tuple[str, str]

    def key(self, cluster: Cluster) -> Any:
        partition, queue = self.follows
        return _SUB_QUEUE, cluster.usage.share_ratio(queue, partition)


class _FailureClassNode(_Node):
    """Its entries stay in line while the class is parked, and are passed over as one."""

    __slots__ = ()
    follows: FailureClass

    def key(self, cluster: Cluster) -> Any:
        top = self.top()
        return top[0] if top and not self.follows.parked else None


class _JobNode(_Node):
    __slots__ = ()
    follows: tuple[str, str, Any]

    def key(self, cluster: Cluster) -> Any:
        if not (top := self.top()):
            return None
        rank, place = top
        assert isinstance(place, _Place)
        partition, queue, name = self.follows
        share, since = 0.0, place.entry.first.pod.created
        if running := cluster.usage.apps.get((queue, name)):
            share, since = cluster.usage.dominant_share(running.used, partition), min(running.since, since)
        priority = rank[:1]
        return _JOB, priority, share, since, rank


class FairShareOrder:
    """The entries that are in line.

    All work is put off until `pop`, so an engine that only follows the cluster pays nothing and leaks nothing.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._root = _Node(None, None)
        self._arriving: dict[Entry, None] = {}
        self._places: dict[Entry, _Place] = {}
        self._followers: dict[Hashable, dict[_Node, None]] = defaultdict(dict)
        self._moved: dict[_Node, None] = {}  # those whose key may have changed
        self._resized: dict[str, None] = {}  # partitions

    def __bool__(self) -> bool:
        """Whether `pop` may find an entry."""
        return bool(self._arriving or self._moved or self._root.top())

    def push(self, entry: Entry) -> None:
        self.remove(entry)
        self._arriving[entry] = None

    def remove(self, entry: Entry) -> None:
        self._arriving.pop(entry, None)
        if place := self._places.pop(entry, None):
            place.generation = 0
            self._moved[place.parent] = None

    def changed(self, followed: Hashable) -> None:
        """An account of `Usage` has changed, or a failure class has been parked or activated."""
        if followed in self._followers:
            self._moved.update(self._followers[followed])

    def resized(self, partition: str) -> None:
        """Its capacity has changed, and with it every share in it."""
        if partition in self._root.children:
            self._resized[partition] = None

    def pop(self) -> Entry | None:
        if not (first := self.first()):
            return None
        partition = self._places[first].parent
        while partition.parent is not self._root:
            partition = partition.parent
        self.remove(first)
        self._moved[partition] = None  # it goes behind the partitions that have the same key
        return first

    def first(self) -> Entry | None:
        self._catch_up()
        node = self._root
        while True:
            if top := node.top():
                _, child = top
                if isinstance(child, _Place):
                    return child.entry
                assert isinstance(child, _Node)
                node = child
            elif node is self._root:
                return None
            else:
                self._take_out(node)
                node = node.parent

    def _catch_up(self) -> None:
        arriving, self._arriving = self._arriving, {}
        for entry in arriving:
            job = self._job_node(entry)
            place = self._places[entry] = _Place(job, entry)
            job.push(entry.first.rank, place)
            self._moved[job] = None
        for partition in filter(self._root.children.__contains__, self._resized):
            self._moved.update(dict.fromkeys(self._root.children[partition].descendants()))
        self._resized.clear()
        moved, self._moved = self._moved, {}
        for node in moved:
            if node.parent.children.get(node.name) is node:
                self._reposition(node)

    def _job_node(self, entry: Entry) -> _Node:
        queued = entry.first
        pod, decision = queued.pod, queued.settings.decision
        partition, queue = queued.settings.partition, decision.queue
        job: Hashable = f"{pod.namespace}/{decision.app}" if decision.app else entry
        # A short gang's members leave GPUs idle. A pod that held room before a restart has yet to do so again.
        held_room = not entry.diagnosis and (pod.nominated or queued.shows_reservation)
        if held_room or self._cluster.gangs.is_short((pod.namespace, decision.gang)):
            partition, queue, job = ANYWHERE, "", entry  # first of all, with the exempt pods
        node = self._child(self._root, _PartitionNode, partition, None)
        for name in [each.name for each in self._cluster.usage.tree.path(queue)] or [queue]:
            node = self._child(node, _QueueNode, name, (partition, name))
        if entry.failure_class:
            node = self._child(node, _FailureClassNode, entry.failure_class, entry.failure_class)
        return self._child(node, _JobNode, job, (partition, queue, job))

    def _child(self, parent: _Node, kind: type[_Node], name: Hashable, follows: Hashable) -> _Node:
        if name not in parent.children:
            node = parent.children[name] = kind(parent, name, follows)
            self._followers[follows][node] = None
        return parent.children[name]

    def _reposition(self, node: _Node) -> None:
        parent, key = node.parent, node.key(self._cluster)
        if key is None:
            self._take_out(node)
        else:
            parent.push(key, node)
        key_follows_children = isinstance(parent, _FailureClassNode)
        newly_needed = key is not None and not parent.generation
        if parent is not self._root and (key_follows_children or newly_needed):
            self._reposition(parent)

    def _take_out(self, node: _Node) -> None:
        """Of its parent's heap. With nothing below it, it is forgotten too, and so is each parent left like that."""
        node.generation = 0
        while node is not self._root and not (node.children or node.top()):
            if node.parent.children.get(node.name) is not node:
                return
            node.generation = 0
            del node.parent.children[node.name], self._followers[node.follows][node]
            if not self._followers[node.follows]:
                del self._followers[node.follows]
            node = node.parent
