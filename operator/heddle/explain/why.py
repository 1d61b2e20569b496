"""Why a pod waits, or why it is where it is. The result is plain data, which is also what `-o json` prints."""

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
from heddle.explain.trial import foreign_task, run, trial
from heddle.framework import reasons
from heddle.framework.cycle import CycleState
from heddle.framework.diagnosis import Diagnosis, funnel
from heddle.model import names, quantity
from heddle.model.pod import Pod, decode_pod
from heddle.model.wire import Json
from heddle.policy.settings import Settings

NEAREST = 3


def gang_peers(engine: Engine, pod: Pod) -> list[Pod]:
    """The other waiting pods of its gang or batch."""
    task = engine.scheduler.backlog.tasks.get(pod.uid)
    return [each.pod for each in task.lot.tasks.values() if each is not task] if task and task.unit and task.lot else []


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
        answer["notes"] += _standing(engine, allocation, settings, now) if allocation else []
        return answer | {"state": "placed", "node": pod.node, "summary": _placed(engine, pod, allocation)}
    return answer | {"state": "waiting"} | _waiting(engine, pod, bodies, ours, now)


def _origins(engine: Engine, pod: Pod, settings: Settings) -> Iterator[Json]:
    def origin(label: str, field: Callable[[Policy], object], otherwise: str) -> str:
        policy = next((each for each in settings.policies if field(each) is not None), None)
        if policy and (policy.enforced or not pod.labels.get(label)):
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


def _standing(engine: Engine, allocation: Allocation, settings: Settings, now: float) -> list[str]:
    """What may evict it, and when."""
    pod, cluster, notes = allocation.pod, engine.cluster, []
    node = engine.nodes.get(pod.node)
    if pod.deleting or node is None:
        return ["It is being deleted."] * bool(pod.deleting)
    for eviction, moment in engine.labeller.deadlines.upcoming():
        if eviction.pod.uid == pod.uid:
            notes.append(f"It will be evicted in {max(moment - now, 0):.0f} s. {eviction.message}.")
    if allocation.non_evictable:
        return notes
    if any(taint.key == names.DRAIN for taint in node.taints):
        notes.append("It will be evicted when its node's turn in a drain comes.")
    partition = cluster.catalog.partitions.valid.get(node.partition)
    reclaims = bool(partition and partition.reclaim)
    if allocation.borrows(node.partition):
        notes.append(
            "It is a borrower there, and "
            + (
                "will be evicted when one of the partition's own pods needs the room."
                if reclaims
                else "stays until it ends."
            )
        )
    elif reclaims and cluster.usage.share_ratio(allocation.decision.queue, node.partition)[:2] > (False, 1):
        notes.append(
            "Its queue is above its guarantee, so it may be evicted when a queue within its own needs the room."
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
    unit = [with_device_requests(engine.cluster, decode_pod(msgspec.json.encode(body))) for body in bodies]
    # Room is held for some waiting pods. Trying those first brings their holds about again.
    holders = (task for task in engine.scheduler.backlog.tasks.values() if task.pod.nominated or _holds_room(task.pod))
    own = {each.uid for each in unit}
    rivals = [task.pod for task in holders if task.pod.uid not in own]
    with trial(engine) as scheduler:
        run(scheduler, rivals, now)
        task = scheduler.task(pod) if ours else foreign_task(scheduler, pod)
        cycle = scheduler.placer.imagine(task, now)
        found = scheduler.placer.feasible(task, cycle)
        details = {"funnel": _funnel(cycle), "nearest": _nearest(cycle)}
        if ours:
            run(scheduler, unit, now)
            waits = scheduler.backlog.tasks.get(pod.uid)
            diagnosis = waits.shown if waits else None
        else:
            diagnosis = found if isinstance(found, Diagnosis) else None
    if diagnosis is None:
        shown = f' Its status says: "{pod.unscheduled.message}"' if pod.unscheduled and pod.unscheduled.message else ""
        advice = (
            f'It fits now. If it still waits, check that the scheduler "{pod.spec.scheduler_name}" is running.{shown}'
        )
        return details | {"reason": "Fits", "summary": advice, "suggestions": []}
    suggestions = Adviser(engine, bodies[0], bodies[1:], rivals, now).suggestions()
    return details | {"reason": diagnosis.condition, "summary": diagnosis.message, "suggestions": suggestions}


def _holds_room(pod: Pod) -> bool:
    return pod.unscheduled is not None and reasons.ROOM_IS_HELD in pod.unscheduled.message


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
