"""Why a pod waits, or why it is where it is. The result is plain data, which is also what `-o json` prints."""

import math
from collections.abc import Callable, Iterator

import msgspec
import numpy as np

from heddle.api.policy import Policy
from heddle.cluster.allocation import Allocation
from heddle.cluster.constraint_masks import satisfied
from heddle.engine.admission.routing import is_routed
from heddle.engine.device_counts import with_device_requests
from heddle.engine.engine import Engine
from heddle.explain.suggestions import Adviser
from heddle.explain.trial import as_foreign, attempt, restore_holds
from heddle.framework import reasons
from heddle.framework.cycle import CycleState
from heddle.framework.diagnosis import Diagnosis, funnel
from heddle.model import names, quantity
from heddle.model.pod import Pod, decode_pod
from heddle.model.wire import Json
from heddle.policy.settings import Settings, deciding_policy

NEAREST = 3


def gang_peers(engine: Engine, namespace: str, name: str) -> list[str]:
    """The names of the other waiting pods of a pod's gang or batch."""
    queue = engine.scheduler.queue
    for uid, queued in queue.pods.items():
        if queued.group and (queued.pod.namespace, queued.pod.name) == (namespace, name):
            return [each.pod.name for each in queue.entry_of(uid).pods.values() if each is not queued]
    return []


def why(engine: Engine, bodies: list[Json], now: float) -> Json:
    """`bodies` are the pod and then its `gang_peers`, whole."""
    pod = with_device_requests(engine.cluster, decode_pod(msgspec.json.encode(bodies[0])))
    settings = engine.scheduler.resolver.resolve(pod)
    ours = pod.spec.scheduler_name in engine.scheduler.profiles
    answer: Json = {
        "pod": str(pod),
        "scheduler": pod.spec.scheduler_name,
        "settings": list(_origins(engine, pod, settings)) if ours else [],
        "notes": [],
    }
    if not ours and is_routed(pod, settings):
        answer["notes"].append(
            "Heddle would route such a pod, but this one was created before its policy, or while no webhook ran."
        )
    phase = bodies[0].get("status", {}).get("phase")
    if phase in ("Succeeded", "Failed"):
        return answer | {"state": "ended", "summary": f"It has {phase.lower()}, and holds nothing."}
    if pod.node:
        allocation = engine.cluster.allocations.get(pod.uid)
        answer["notes"] += _threats(engine, allocation, settings, now) if allocation else []
        return answer | {"state": "placed", "node": pod.node, "summary": _placed(engine, pod, allocation)}
    return answer | {"state": "waiting"} | _waiting(engine, pod, bodies, ours, now)


def _origins(engine: Engine, pod: Pod, settings: Settings) -> Iterator[Json]:
    def origin(label: str, field: Callable[[Policy], object], otherwise: str) -> str:
        if policy := deciding_policy(settings.policies, field, pod_has_own=bool(pod.labels.get(label))):
            return f'policy "{policy.name}"' + (", enforced" if policy.enforced else "")
        return f"label {label}" if pod.labels.get(label) else otherwise

    decision = settings.decision
    by_queue = (
        f'the defaultPartition of queue "{decision.queue}"' if settings.partition != names.DEFAULT else "the default"
    )
    by_namespace = (
        "no queue admits its namespace" if decision.queue == names.DEFAULT else "the first that admits its namespace"
    )
    rows = [
        (
            "policies",
            ", ".join(policy.name for policy in settings.policies) or "none",
            "they select it" if settings.policies else "",
        ),
        (
            "partition",
            settings.partition or "any",
            origin(names.PARTITION, lambda policy: policy.partition, by_queue)
            if settings.partition
            else "it is exempt",
        ),
        (
            "queue",
            decision.queue or "none",
            origin(names.QUEUE, lambda policy: policy.queue, by_namespace) if decision.queue else "it is exempt",
        ),
        (
            "application",
            decision.app or pod.name,
            origin(names.APP, lambda policy: policy.app, "its gang or owner" if decision.app else "itself"),
        ),
    ]
    if decision.gang:
        rows.append(("gang", decision.gang, origin(names.GANG, lambda policy: policy.gang, "its pod group")))
    for each in settings.constraints.hard:
        rows.append(
            (
                "constraint",
                each.text,
                f'policy "{each.policy.name}"' if each.policy else f"annotation {names.PLACEMENT}",
            )
        )
    return ({"setting": setting, "value": value, "from": source} for setting, value, source in rows)


def _placed(engine: Engine, pod: Pod, allocation: Allocation | None) -> str:
    node = engine.nodes.get(pod.node)
    where = (
        f'It is on node {pod.node}, in partition "{node.partition}".'
        if node
        else f"It is bound to node {pod.node}, which does not exist."
    )
    if not (allocation and allocation.decision.partition):
        return f"{where} Heddle did not place it."
    decision = allocation.decision
    account = f'partition "{decision.partition}" and queue "{decision.queue}"'
    return f"{where} Heddle chose the best-scoring node that fitted it, for {account}."


def _threats(engine: Engine, allocation: Allocation, settings: Settings, now: float) -> list[str]:
    """What may evict it, and when."""
    pod, cluster, notes = allocation.pod, engine.cluster, []
    node = engine.nodes.get(pod.node)
    if pod.deleting or node is None:
        return ["It is being deleted."] if pod.deleting else []
    for eviction, moment in engine.labeller.deadlines.upcoming():
        if eviction.pod.uid == pod.uid:
            notes.append(f"It will be evicted in {max(moment - now, 0):.0f} s. {eviction.message}.")
    if allocation.non_evictable:
        return notes
    if node.draining:
        notes.append("It will be evicted when its node's turn in a drain comes.")
    partition = cluster.catalog.partitions.valid.get(node.partition)
    reclaims = bool(partition and partition.reclaim)
    if allocation.protection.lasting:
        notes.append("It is not preemptible, so preemption and reclaim leave it alone.")
    elif allocation.borrows(node.partition):
        notes.append(
            "It is a borrower there, and "
            + (
                "will be evicted when one of the partition's own pods needs the room."
                if reclaims
                else "stays until it ends."
            )
        )
    elif reclaims and cluster.usage.is_above_guarantee(
        allocation.decision.queue, node.partition, dict(pod.requests.amounts)
    ):
        notes.append(
            "Its queue is above its guarantee, so it may be evicted when a queue within its own needs the room."
        )
    if now < allocation.protected_until < math.inf:
        notes.append(
            f"Its minRuntime keeps preemption and reclaim off for {allocation.protected_until - now:.0f} s more."
        )
    broken = [
        each.text
        for each in settings.constraints.hard
        if not satisfied(cluster, each.expr, allocation, placed=True)[allocation.slot]
    ]
    if broken:
        fate = (
            f"It will be moved after {cluster.config.eviction.settle_seconds:.0f} s of that, if a replacement fits."
            if settings.evicts
            else "It stays all the same."
        )
        notes.append(f"{', '.join(broken)} no longer holds there. {fate}")
    return notes or ["Nothing is due to evict it."]


def _waiting(engine: Engine, pod: Pod, bodies: list[Json], ours: bool, now: float) -> Json:
    scheduler = engine.scheduler
    group = [with_device_requests(engine.cluster, decode_pod(msgspec.json.encode(body))) for body in bodies]
    with scheduler.dry_run(now) as dry_run:
        restore_holds(scheduler, dry_run, but_for={each.uid for each in group})
        cycle, feasible = dry_run.runner.filter(scheduler.queued_pod(pod) if ours else as_foreign(scheduler, pod))
        details = {"funnel": _funnel(cycle), "nearest": _nearest(cycle)}
        diagnosis = feasible if isinstance(feasible, Diagnosis) else None
        if ours:
            with scheduler.dry_run(now) as own:
                diagnosis = attempt(scheduler, own, group).get(pod.uid)
        if diagnosis:
            suggestions = Adviser(engine, bodies[0], bodies[1:], now).suggestions()
            return details | {"reason": diagnosis.condition, "summary": diagnosis.message, "suggestions": suggestions}
    shown = f' Its status says: "{pod.unscheduled.message}"' if pod.unscheduled and pod.unscheduled.message else ""
    advice = f'It fits now. If it still waits, check that the scheduler "{pod.spec.scheduler_name}" is running.{shown}'
    return details | {"reason": "Fits", "summary": advice, "suggestions": []}


def _funnel(cycle: CycleState) -> list[Json]:
    left = cycle.cluster.nodes.present
    steps = [{"rule": "", "text": "in the cluster", "lost": 0, "left": int(left.sum())}] if cycle.rejections else []
    for plugin, reason, nodes in funnel(cycle.rejections, left):
        left = left & ~nodes
        steps.append({"rule": plugin, "text": reason.text, "lost": int(nodes.sum()), "left": int(left.sum())})
    return steps


def _nearest(cycle: CycleState) -> list[Json]:
    """The nodes that fail on the fewest counts, and then lack the least."""
    table, free = cycle.cluster.nodes, cycle.cluster.resources.free
    if not cycle.rejections:
        return []
    failures = np.sum([each.nodes for each in cycle.rejections], axis=0)
    lack = np.sum(
        [np.clip(1 - free(resource) / amount, 0, None) for resource, amount in cycle.demand.items()] or [failures * 0],
        axis=0,
    )
    order = np.lexsort((lack, failures, ~cycle.reach))
    short = {reasons.shortage(resource): resource for resource in cycle.demand}
    misses = []
    for slot in order[(table.present & (failures > 0))[order]][:NEAREST]:
        failed = dict.fromkeys(each.reason for each in cycle.rejections if each.nodes[slot])
        has = {
            each: f"{quantity.rounded(short[each], max(int(free(short[each])[slot]), 0))} {short[each]}"
            for each in failed
            if each in short
        }
        texts = [
            f"has {has[each]} free, of {quantity.show(short[each], cycle.demand[short[each]])} needed"
            if each in has
            else each.text
            for each in failed
        ]
        misses.append({"node": table.names[slot], "why": texts})
    return misses
