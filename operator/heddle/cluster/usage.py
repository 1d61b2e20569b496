"""What each queue uses of each partition. Capacity and use are counted over the same nodes: the healthy ones."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from heddle.cluster.allocation import Allocation, State
from heddle.cluster.nodes import Nodes
from heddle.model import names
from heddle.model.caches import Cache
from heddle.model.node import Node
from heddle.queues.settling import Settling
from heddle.queues.shares import TOLERANCE, Figures, Share, divide, exceeds
from heddle.queues.tree import QueueNode, Tree

Account = defaultdict[str, int]  # by resource
Demand = Iterable[tuple[str, int]]

# The kinds of account. A namespace's name is one too, for all that the namespace has or holds.
COMMITTED = ":committed"  # what runs and is not on its way out, and what victims are making room for
NOMINATED = ":nominated"  # the second of those
RESERVED = ":reserved"
TERMINATING = ":terminating"
PROTECTED = ":protected"  # the part of all these that is not preemptible
BORROWED = ":borrowed"  # no part of any other

_CHARGED = (COMMITTED, RESERVED, TERMINATING)  # against a maximum
_KINDS = {
    State.RESERVED: (RESERVED,),
    State.NOMINATED: (COMMITTED, NOMINATED),
    State.ASSUMED: (COMMITTED,),
    State.BOUND: (COMMITTED,),
    State.TERMINATING: (TERMINATING,),
}


@dataclass(slots=True)
class App:
    since: float
    pods: int = 0
    used: Account = field(default_factory=lambda: defaultdict(int))  # only where its queue is Fair


class Excess(NamedTuple):
    queue: str
    resource: str
    limit: float
    kind: str  # of the account, if the limit is for just one: a namespace's, or PROTECTED
    over: float  # by how much
    alone: bool  # the demand would exceed the limit by itself


class ShareRatio(NamedTuple):
    """Where a queue stands. The lower goes first, so those without a guarantee go last."""

    of_guarantee: float  # its use over its guarantee; infinite if it has none
    of_capacity: float  # its dominant share, if it has no guarantee
    negated_guarantee: float  # as a share of the capacity, so that of two idle queues the larger goes first


class Usage:
    """A ledger: a queue's accounts are the sums over its allocations and those of the queues below it."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self.capacity: dict[str, Account] = defaultdict(lambda: defaultdict(int))  # by partition
        # Told of each (partition, queue) and (partition, queue, application) whose use has changed.
        self.on_change: Callable[[Hashable], None] = lambda _: None
        self.on_resize: Callable[[str], None] = lambda _: None  # and of each partition whose capacity has
        self.tree = Tree({})
        self._accounts: dict[tuple[str, str, str], Account] = defaultdict(lambda: defaultdict(int))
        self._visited: dict[str, set[str]] = defaultdict(set)  # by queue: the partitions that it has had pods in
        self._shares = Cache[str, dict[str, Share]](4096)  # by partition; follows `tree` and `capacity`
        self.settling = Settling(self.shares)
        self.held: dict[str, Account] = defaultdict(lambda: defaultdict(int))  # by partition
        self.apps: dict[tuple[str, str], App] = {}  # by queue and application; none for a pod that is one by itself
        self.running_apps = Counter[str]()  # by queue, those below it and those that are nominated included
        self.priorities: dict[str, Counter[int]] = defaultdict(Counter)  # by queue

    def rearranged(self, tree: Tree) -> set[str]:
        """The queues whose pods this tree charges to other accounts."""
        return {name for name, _ in _layout(tree).items() ^ _layout(self.tree).items()}

    def adopt(self, tree: Tree) -> None:
        """The pods of rearranged queues must not be charged meanwhile."""
        if gone := self.tree.nodes.keys() - tree.nodes.keys():
            for key in [key for key in self._accounts if key[1] in gone]:
                del self._accounts[key]
            for name in gone:
                for ledger in (self._visited, self.running_apps, self.priorities):
                    ledger.pop(name, None)
        self.tree = tree
        self._shares.clear()

    def account(self, kind: str, queue: str, partition: str) -> Account:
        return self._accounts[kind, queue, partition]

    def peek(self, kind: str, queue: str, partition: str) -> dict[str, int]:
        """What an account holds, without the pods' count and without opening it."""
        account: Mapping[str, int] = self._accounts.get((kind, queue, partition), {})
        return {resource: amount for resource, amount in account.items() if amount and resource != "pods"}

    def used(self, queue: str, partition: str) -> dict[str, int]:
        """What runs."""
        committed, nominated, terminating = (
            Counter(self.peek(kind, queue, partition)) for kind in (COMMITTED, NOMINATED, TERMINATING)
        )
        return committed - nominated + terminating

    def held_for(self, queue: str, partition: str) -> dict[str, int]:
        return Counter(self.peek(NOMINATED, queue, partition)) + Counter(self.peek(RESERVED, queue, partition))

    def partitions_of(self, queue: str) -> Iterable[str]:
        """Those in which it may have a share or pods."""
        if queue == names.DEFAULT:
            return list(self.capacity)
        return self.capacity.keys() & {
            names.DEFAULT,
            *self.tree.nodes[queue].queue.allowances,
            *self._visited[queue],
        }

    def shares(self, partition: str) -> dict[str, Share]:
        def build() -> dict[str, Share]:
            offered = self.capacity[partition].items()
            return divide(self.tree, partition, {name: total for name, total in offered if total and name != "pods"})

        return self._shares.fetch(partition, build)

    def share_ratio(self, queue: str, partition: str) -> ShareRatio:
        share = self.shares(partition).get(queue)
        used = self.account(COMMITTED, queue, partition)
        capacity = self.capacity[partition]
        promised = [(resource, figure) for resource, figure in share.guarantee.items() if figure] if share else []
        # Percentages that have given way can leave a queue its CPUs, and none of the GPUs that it is there for.
        lost_its_gpus = share and share.cut == 1 and share.overdraft and share.overdraft.resource in names.GPUS
        if promised and not lost_its_gpus:
            size = max(figure / (capacity[resource] or 1) for resource, figure in promised)
            return ShareRatio(max(used[resource] / figure for resource, figure in promised), 0, -size)
        return ShareRatio(math.inf, self.dominant_share(used, partition), 0)

    def dominant_share(self, used: Account, partition: str) -> float:
        capacity = self.capacity[partition]
        return max(
            (
                amount / capacity[resource]
                for resource, amount in used.items()
                if resource != "pods" and capacity[resource]
            ),
            default=0,
        )

    def excess(
        self, queue: str, partition: str, namespace: str, demand: Demand, kinds: tuple[str, ...] = _CHARGED
    ) -> Excess | None:
        """The first maximum that this further demand would break, on top of these kinds of account."""
        shares = self.shares(partition)
        for queue_node in reversed(self.tree.path(queue)):
            name, portion = queue_node.name, queue_node.queue.namespace_limit
            checks: list[tuple[tuple[str, ...], Figures]] = []
            if shares[name].limits:
                checks.append((kinds, shares[name].limits))
            if portion < 1:
                checks.append(((namespace,), {key: figure * portion for key, figure in shares[name].maximum.items()}))
            for counted, limits in checks:
                for resource, amount in demand:
                    if resource not in limits:
                        continue
                    limit = limits[resource]
                    total = amount + sum(self.account(kind, name, partition)[resource] for kind in counted)
                    if exceeds(total, limit):
                        return _excess(name, resource, limit, namespace * (counted == (namespace,)), amount, total)
        return None

    def unguaranteed(self, queue: str, partition: str, demand: Demand) -> Excess | None:
        """Where the queue's non-preemptible work, with this demand, would pass its guarantee."""
        share, used = self.shares(partition).get(queue), self.account(PROTECTED, queue, partition)
        guarantee = share.guarantee if share else {}
        for resource, amount in sorted(demand, key=lambda pair: pair[0] not in names.GPUS):
            is_measured = resource in guarantee or resource in names.GPUS
            if is_measured and exceeds(used[resource] + amount, guarantee.get(resource, 0)):
                return _excess(queue, resource, guarantee.get(resource, 0), PROTECTED, amount, used[resource] + amount)
        return None

    def is_above_guarantee(self, queue: str, partition: str, resources: Iterable[str]) -> bool:
        """In one of these resources; among GPUs and others, in the GPUs."""
        share, used = self.shares(partition).get(queue), self.account(COMMITTED, queue, partition)
        guarantee, asked = share.guarantee if share else {}, list(resources)
        measured = [each for each in asked if each in names.GPUS] or [each for each in asked if each in guarantee]
        return any(exceeds(used[resource], guarantee.get(resource, 0)) for resource in measured)

    def offer(self, node: Node | None, sign: int) -> None:
        if node and node.healthy:
            for resource, amount in node.allocatable:
                self.capacity[node.partition][resource] += sign * amount
            self._shares.pop(node.partition, None)
            self.on_resize(node.partition)

    def charge(self, allocation: Allocation, sign: int) -> None:
        pod, decision, node = allocation.pod, allocation.decision, self._nodes.records[allocation.slot]
        partition = node.partition if node and node.healthy else None
        accounts = [self.held[partition]] if partition and allocation.held else []
        path = self.tree.path(decision.queue)
        if path and allocation.state is not State.RESERVED:
            priorities = self.priorities[decision.queue]
            priorities[pod.spec.priority] += sign
            if not priorities[pod.spec.priority]:
                del priorities[pod.spec.priority]
            accounts += self._charge_app(allocation, sign)
        if partition:
            for queue_node in path:
                kinds = _kinds(allocation, partition, queue_node)
                accounts += [self._accounts[kind, queue_node.name, partition] for kind in kinds]
                self.on_change((partition, queue_node.name))
                self._visited[queue_node.name].add(partition)
        for account in accounts:
            for resource, amount in pod.requests.amounts:
                account[resource] += sign * amount

    def _charge_app(self, allocation: Allocation, sign: int) -> list[Account]:
        """Returns the application's own account, if it has one."""
        decision = allocation.decision
        path = self.tree.path(decision.queue)
        accounts: list[Account] = []
        starts_or_ends = True  # as for a pod that is an application by itself
        if decision.app:
            key = (decision.queue, allocation.app)
            app = self.apps.get(key) or self.apps.setdefault(key, App(allocation.pod.created))
            ran_before = app.pods > 0
            app.pods += sign
            app.since = min(app.since, allocation.pod.created)
            starts_or_ends = ran_before != (app.pods > 0)
            if not app.pods:
                del self.apps[key]
            if path[-1].queue.fair:
                accounts.append(app.used)
            if accounts or starts_or_ends:
                self.on_change((decision.partition, *key))
        if starts_or_ends:
            for queue_node in path:
                self.running_apps[queue_node.name] += sign
        return accounts


def _excess(queue: str, resource: str, limit: float, kind: str, amount: int, total: int) -> Excess:
    return Excess(queue, resource, limit, kind, total - limit * (1 + TOLERANCE), exceeds(amount, limit))


def _kinds(allocation: Allocation, partition: str, queue_node: QueueNode) -> tuple[str, ...]:
    if allocation.decision.borrowed and partition != names.DEFAULT:
        return () if allocation.held else (BORROWED,)
    kinds: tuple[str, ...] = _KINDS[allocation.state]
    if allocation.protection.lasting:
        kinds += (PROTECTED,)
    if queue_node.queue.namespace_limit < 1:
        kinds += (allocation.pod.namespace,)
    return kinds


def _layout(tree: Tree) -> dict[str, Hashable]:
    return {
        name: (queue_node.queue.fair, *((each.name, each.queue.namespace_limit < 1) for each in queue_node.path))
        for name, queue_node in tree.nodes.items()
    }
