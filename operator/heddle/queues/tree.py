"""The shape of the queue hierarchy, and which queue serves a namespace."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from heddle.api.queue import MAX_DEPTH, Queue
from heddle.match.expr import NEVER, Expr
from heddle.match.facts import namespace_facts
from heddle.match.index import Index
from heddle.model import names
from heddle.model.problem import Problem
from heddle.model.wire import Labels


@dataclass(eq=False)
class Branch:
    queue: Queue
    path: tuple["Branch", ...] = ()  # from the top down to itself
    children: list["Branch"] = field(default_factory=list)
    problem: Problem | None = None  # it is not attached to the tree, so its pods wait
    admits: Expr = NEVER
    default_partition: str | None = None

    @property
    def name(self) -> str:
        return self.queue.name


class Tree:
    def __init__(self, queues: Mapping[str, Queue]) -> None:
        self.default_declared = names.DEFAULT in queues
        self.branches = {name: Branch(queue) for name, queue in {names.DEFAULT: Queue(names.DEFAULT), **queues}.items()}
        self.top: list[Branch] = []
        for branch in self.branches.values():
            self._attach(branch)
        self._admitting = Index[Branch]()
        for branch in sorted(self.branches.values(), key=lambda branch: len(branch.path)):
            queue, parent = branch.queue, branch.path[-2] if len(branch.path) > 1 else None
            branch.admits = queue.admits or (parent.admits if parent else NEVER)
            inherited = parent.default_partition if parent and parent.default_partition in queue.allowances else None
            branch.default_partition = queue.default_partition or inherited
            self._admitting.add(branch, branch.admits)
        self._serving: dict[str, tuple[Labels, dict[str, None]]] = {}

    def admitting(self, namespace: str, labels: Labels) -> Collection[str]:
        """The queues that admit a namespace: those that take pods first, and then by name."""
        if namespace not in self._serving or self._serving[namespace][0] is not labels:
            found = self._admitting.matching(namespace_facts(namespace, labels))
            ordered = sorted(found, key=lambda branch: (bool(branch.children), branch.name))
            self._serving[namespace] = (labels, dict.fromkeys([branch.name for branch in ordered] or [names.DEFAULT]))
        return self._serving[namespace][1]

    def path(self, name: str) -> tuple[Branch, ...]:
        return self.branches[name].path if name in self.branches else ()

    def _attach(self, branch: Branch) -> None:
        line = [branch]
        while (parent := line[-1].queue.parent) and not branch.problem:
            if parent not in self.branches:
                branch.problem = Problem("ParentNotFound", f'Queue "{parent}", which is above it, does not exist.')
            elif self.branches[parent] in line:
                branch.problem = Problem(
                    "ParentCycle", f"Its parents form a cycle: {' > '.join(each.name for each in line)} > {parent}."
                )
            elif len(line) == MAX_DEPTH:
                branch.problem = Problem("TooDeep", f"Queues may be at most {MAX_DEPTH} levels deep.")
            else:
                line.append(self.branches[parent])
        branch.path = (branch,) if branch.problem else tuple(reversed(line))
        if not branch.problem:
            (line[1].children if len(line) > 1 else self.top).append(branch)
