"""The status that each resource should show."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from heddle.api import kinds
from heddle.api.attribute import NodeAttribute
from heddle.api.catalog import Declared
from heddle.api.node_settings import NodeSettings
from heddle.api.partition import Partition
from heddle.api.policy import Policy
from heddle.cluster.arrays import exact_sum
from heddle.cluster.state import Cluster
from heddle.engine.admission import tenancy
from heddle.engine.engine import Engine
from heddle.engine.queue_status import queue_report, starting_by_queue, waiting_by_queue
from heddle.model import names, quantity
from heddle.model.problem import Problem, listing
from heddle.model.wire import Json, timestamp

_LISTED = 20

Report = tuple[Json, Problem | None]


def amounts(cluster: Cluster, partition: str) -> tuple[dict[str, int], dict[str, int]]:
    """Capacity and use, over the same nodes."""
    nodes, resources = cluster.nodes, cluster.resources
    rows = np.flatnonzero(nodes.members(partition) & nodes.healthy)
    capacity = {name: total for name in resources.names if (total := exact_sum(resources.allocatable(name)[rows]))}
    held = cluster.usage.held[partition]
    return capacity, {name: exact_sum(resources.used(name, rows)) - held[name] for name in capacity}


def held_in(cluster: Cluster, partition: str) -> dict[str, int]:
    return {name: amount for name, amount in cluster.usage.held[partition].items() if amount and name != "pods"}


class Statuses:
    """A view of one moment. `covered` has the policies and partitions that admission enforces, if that is known."""

    def __init__(self, engine: Engine, covered: set[object] | None = None) -> None:
        self._engine, self._labeller, self._covered = engine, engine.labeller, covered
        self._guarded = tenancy.guarded(engine.catalog)
        self._sizes = Counter(engine.labeller.desired.partition_of.values())
        self._clashes: dict[str, dict[str, str]] = defaultdict(dict)
        for node, clashes in engine.labeller.clashes.items():
            for clash in clashes:
                self._clashes[clash.owner][node] = clash.message
        self._waiting = waiting_by_queue(engine) if engine.catalog.queues.valid else Counter()
        self._starting = starting_by_queue(engine)
        self._pods = self._count_pods() if engine.catalog.policies.valid else {}

    def changes(self, now: float) -> Iterator[tuple[kinds.Kind, str, Declared, Json]]:
        """Each resource whose status is not what it should be, with the right one."""
        for kind, store in self._engine.catalog.by_kind.items():
            for name, declared in store.declared.items():
                fields, problem = self.report(kind, name)
                status = fields | {
                    "observedGeneration": declared.generation,
                    "conditions": _conditions(declared, problem, now),
                }
                if status != declared.status:
                    yield kind, name, declared, status

    def report(self, kind: kinds.Kind, name: str) -> Report:
        store = self._engine.catalog.by_kind[kind]
        if name not in store.valid:
            return {}, Problem("InvalidSpec", store.declared[name].fault)
        resource: Any = store.valid[name]
        if kind is kinds.PARTITION:
            return self._partition(resource)
        if kind is kinds.POLICY:
            return self._policy(resource)
        if kind is kinds.QUEUE:
            return queue_report(self._engine, name, self._waiting[name], self._starting[name])
        return self._attribute(resource)

    def _partition(self, partition: Partition) -> Report:
        capacity, used = amounts(self._engine.cluster, partition.name)
        members = self._sizes[partition.name]
        fields: Json = {"nodes": members}
        if capacity:
            fields |= {"capacity": quantity.show_all(capacity), "used": quantity.show_all(used)}
        if held := held_in(self._engine.cluster, partition.name):
            fields["held"] = quantity.show_all(held)
        if gpus := sum(capacity.get(name, 0) for name in names.GPUS):
            fields["gpus"] = f"{sum(used.get(name, 0) for name in names.GPUS)}/{gpus}"
        if trespassers := [
            str(each.pod) for each in self._engine.cluster.tenants.trespassers(partition) if each.pod.node
        ]:
            fields["trespassers"] = {"count": len(trespassers), "pods": heapq.nsmallest(_LISTED, trespassers)}
        problem = self._node_problem(partition.node_settings)
        if not problem and self._covered is not None and partition.name in self._guarded.keys() - self._covered:
            problem = Problem("Progressing", "Admission does not keep other tenants out yet.")
        problem = problem or self._lost_nodes(partition)
        matching = len(self._labeller.desired.matching.get(partition, ()))
        if not problem and partition.size is not None and members < (room := partition.room(matching)):
            taken = f", and other partitions hold {matching - members} of them" if matching > members else ""
            problem = Problem("TooFewNodes", f"It has {members} of {room} nodes: {matching} match{taken}.")
        return fields, problem

    def _lost_nodes(self, partition: Partition) -> Problem | None:
        """Whoever names a node expects to get it."""
        partition_of = self._labeller.desired.partition_of
        lost = [
            name
            for name in partition.node_settings.node_names
            if partition_of.get(name, names.DEFAULT) not in (names.DEFAULT, partition.name)
        ]
        if not lost or partition.size is not None:
            return None
        others = f" ({len(lost)} nodes clash)" if len(lost) > 1 else ""
        return Problem(
            "Conflict",
            f'Node {min(lost)} is in nodeNames, but stays in partition "{partition_of[min(lost)]}"{others}. '
            "Give this partition a higher priority, or take the node out of that one.",
        )

    def _attribute(self, attribute: NodeAttribute) -> Report:
        count, problem = len(self._chosen(attribute.node_settings)), self._node_problem(attribute.node_settings)
        if not (progress := self._engine.drainer.progress.get(attribute)):
            return {"nodes": count}, problem
        drain = {
            "drained": progress.drained,
            "draining": progress.draining[:_LISTED],
            "blockers": progress.blockers[:_LISTED],
        }
        if not problem and progress.drained < count:
            blocked = f" It waits for {progress.blockers[0]}." if progress.blockers else ""
            problem = Problem(
                "DrainBlocked" if blocked else "Draining", f"{progress.drained} of {count} nodes are empty.{blocked}"
            )
        return {"nodes": count, "drain": drain}, problem

    def _chosen(self, node_settings: NodeSettings) -> list[str]:
        return self._labeller.desired.chosen.get(node_settings, [])

    def _node_problem(self, node_settings: NodeSettings) -> Problem | None:
        labeller = self._labeller
        if held := labeller.desired.withheld.get(node_settings):
            return held
        if clashes := self._clashes.get(node_settings.owner):
            others = f" ({len(clashes)} nodes clash)" if len(clashes) > 1 else ""
            return Problem("Conflict", f"On node {min(clashes)}, {clashes[min(clashes)]}{others}.")
        pending = labeller.outdated.intersection(self._chosen(node_settings))
        if refused := pending & labeller.refusals.keys():
            return Problem(
                "NodeUpdateFailed", f"Node {min(refused)} cannot be updated: {labeller.refusals[min(refused)]}"
            )
        if pending:
            return Problem("Progressing", f"{len(pending)} nodes are still being updated.")
        if missing := [name for name in node_settings.node_names if name not in self._engine.nodes]:
            return Problem("NodeNotFound", f"No such node: {listing(missing)}.")
        return None

    def _count_pods(self) -> dict[Policy, Counter[str]]:
        scheduler = self._engine.scheduler
        alike: dict[object, list[Any]] = {}
        for pod in self._engine.pods.values():
            key = (pod.namespace, id(pod.labels), id(pod.requests), pod.spec.scheduler_name, not pod.node)
            alike.setdefault(key, [pod, 0])[1] += 1
        counts: dict[Policy, Counter[str]] = defaultdict(Counter)
        for pod, number in alike.values():
            ours = pod.spec.scheduler_name in scheduler.profiles
            for policy in scheduler.resolver.selecting(pod):
                counts[policy]["pods"] += number
                counts[policy]["waiting"] += number * (ours and not pod.node)
                counts[policy]["unrouted"] += number * (not ours)
        return counts

    def _policy(self, policy: Policy) -> Report:
        counts = self._pods.get(policy, Counter())
        fields = {key: counts[key] for key in ("pods", "waiting", "unrouted")}
        if policy.fault:
            return fields, Problem("InvalidConstraint", f"{policy.fault}. Its pods wait.")
        if (
            policy.partition not in (None, names.DEFAULT)
            and policy.partition not in self._engine.catalog.partitions.declared
        ):
            return fields, Problem(
                "PartitionNotFound", f'Partition "{policy.partition}" does not exist: its pods wait.'
            )
        if policy.queue not in (None, names.DEFAULT) and policy.queue not in self._engine.catalog.queues.declared:
            return fields, Problem("QueueNotFound", f'Queue "{policy.queue}" does not exist: its pods wait.')
        if policy.profile not in (None, *self._engine.scheduler.profiles):
            return fields, Problem("ProfileNotFound", f'Heddle has no profile "{policy.profile}": its pods wait.')
        if self._covered is not None and policy not in self._covered:
            return fields, Problem("Progressing", "The webhook's configuration does not cover this policy yet.")
        return fields, None


def _conditions(declared: Declared, problem: Problem | None, now: float) -> list[Json]:
    status = "False" if problem else "True"
    before = next((each for each in declared.status.get("conditions", ()) if each["type"] == "Ready"), None)
    ready = {
        "type": "Ready",
        "status": status,
        "reason": problem.reason if problem else "Applied",
        "message": problem.message if problem else "The cluster is as the spec asks.",
        "observedGeneration": declared.generation,
        "lastTransitionTime": before["lastTransitionTime"] if before and before["status"] == status else timestamp(now),
    }
    # As kstatus has it: a resource that will get there by itself is Reconciling, and one that cannot is Stalled.
    further = problem and ("Stalled" if problem.reason.startswith("Invalid") else "Reconciling")
    return [ready, ready | {"type": further, "status": "True"}] if further else [ready]


def not_ready(engine: Engine, *, as_stored: bool) -> list[Json]:
    """By what the operator last wrote, or else by what it would write."""
    statuses, found = None if as_stored else Statuses(engine), []
    for kind, store in engine.catalog.by_kind.items():
        for name, declared in store.declared.items():
            if problem := statuses.report(kind, name)[1] if statuses else _stored_problem(declared):
                found.append({"kind": kind.name, "name": name, "reason": problem.reason, "message": problem.message})
    return found


def _stored_problem(declared: Declared) -> Problem | None:
    if declared.status.get("observedGeneration") != declared.generation:
        return Problem("NotSeen", "The operator has not acted on it yet. Is one running?")
    return next(
        (
            Problem(each["reason"], each["message"])
            for each in declared.status["conditions"]
            if each["status"] != "True"
        ),
        None,
    )
