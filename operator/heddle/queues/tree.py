"""The shape of the queue hierarchy, and which queue serves a namespace."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from heddle.api.queue import MAX_DEPTH, Queue
from heddle.match.expr import NEVER, Expr
from heddle.match.facts import namespace_facts
from heddle.match.index import Index
from heddle.model import names
from heddle.model.caches import Cache
from heddle.model.problem import Problem
from heddle.model.wire import Labels


@dataclass(eq=False)
class QueueNode:
    queue: Queue
    path: tuple["QueueNode", ...] = ()  # from the top down to itself
    children: list["QueueNode"] = field(default_factory=list)
    problem: Problem | None = None  # it is not attached to the tree, so its pods wait
    admits: Expr = NEVER
    default_partition: str | None = None

    @property
    def name(self) -> str:
        return self.queue.name


class Tree:
    """The queues of one moment. It never changes: an edit makes a new one. It always has the queue `default`."""

    def __init__(self, queues: Mapping[str, Queue]) -> None:
        self.default_declared = names.DEFAULT in queues
        self.nodes = {name: QueueNode(queue) for name, queue in {names.DEFAULT: Queue(names.DEFAULT), **queues}.items()}
        self.top: list[QueueNode] = []
        for queue_node in self.nodes.values():
            self._attach(queue_node)
        self._admitting = Index[QueueNode]()
        for queue_node in sorted(self.nodes.values(), key=lambda queue_node: len(queue_node.path)):
            queue, parent = queue_node.queue, queue_node.path[-2] if len(queue_node.path) > 1 else None
            queue_node.admits = queue.admits or (parent.admits if parent else NEVER)
            inherited = parent.default_partition if parent and parent.default_partition in queue.allowances else None
            queue_node.default_partition = queue.default_partition or inherited
            self._admitting.add(queue_node, queue_node.admits)
        self._serving = Cache[tuple[str, Labels], dict[str, None]](65_536)

    def admitting(self, namespace: str, labels: Labels) -> Collection[str]:
        """The queues that admit a namespace: those that take pods first, and then by name."""

        def build() -> dict[str, None]:
            found = self._admitting.matching(namespace_facts(namespace, labels))
            ordered = sorted(found, key=lambda queue_node: (bool(queue_node.children), queue_node.name))
            return dict.fromkeys([queue_node.name for queue_node in ordered] or [names.DEFAULT])

        return self._serving.fetch((namespace, labels), build)

    def path(self, name: str) -> tuple[QueueNode, ...]:
        return self.nodes[name].path if name in self.nodes else ()

    def is_fair(self, name: str) -> bool:
        return name in self.nodes and self.nodes[name].queue.fair

    def _attach(self, queue_node: QueueNode) -> None:
        line = [queue_node]
        while (parent := line[-1].queue.parent) and not queue_node.problem:
            if parent not in self.nodes:
                queue_node.problem = Problem("ParentNotFound", f'Queue "{parent}", which is above it, does not exist.')
            elif self.nodes[parent] in line:
                queue_node.problem = Problem(
                    "ParentCycle", f"Its parents form a cycle: {' > '.join(each.name for each in line)} > {parent}."
                )
            elif len(line) == MAX_DEPTH:
                queue_node.problem = Problem("TooDeep", f"Queues may be at most {MAX_DEPTH} levels deep.")
            else:
                line.append(self.nodes[parent])
        queue_node.path = (queue_node,) if queue_node.problem else tuple(reversed(line))
        if not queue_node.problem:
            (line[1].children if len(line) > 1 else self.top).append(queue_node)
