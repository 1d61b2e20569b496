"""Which gang a pod belongs to. Each convention that workload operators emit has a small adapter."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from heddle.api.policy import MAX_GANG, Policy
from heddle.model import groups, names
from heddle.model.pod import Pod
from heddle.model.resources import Resource
from heddle.model.wire import Record
from heddle.policy import identity


class GangSpec(Record, frozen=True):
    """What a pod's labels and policies say about its gang."""

    name: str
    size: int | None = None  # without one, its PodGroup or its pods' owners say
    group: tuple[tuple[Resource, ...], str, str] | None = None  # a convention, a PodGroup's name, and a part of it
    make_up: tuple[tuple[str, int], ...] = ()  # how many pods it needs with each tag
    within: str | None = None
    prefer_within: str | None = None
    fault: str = ""


def _sized(name: str, key: str, text: str | None) -> GangSpec:
    if text is not None and not (re.fullmatch("[0-9]{1,6}", text) and 1 <= int(text) <= MAX_GANG):
        return GangSpec(name, fault=f"{key} must be a whole number from 1 to {MAX_GANG}, not {text[:80]!r}")
    return GangSpec(name, None if text is None else int(text))


def _own(pod: Pod) -> GangSpec | None:
    name = pod.labels.get(names.GANG)
    return _sized(name, names.GANG_SIZE, pod.labels.get(names.GANG_SIZE)) if name else None


def _coscheduling(pod: Pod) -> GangSpec | None:
    name = pod.labels.get("scheduling.x-k8s.io/pod-group")
    return GangSpec(name, group=(groups.COSCHEDULING, name, "")) if name else None


def _old_coscheduling(pod: Pod) -> GangSpec | None:
    key = "pod-group.scheduling.sigs.k8s.io"
    if name := pod.labels.get(f"{key}/name"):
        return _sized(name, f"{key}/min-available", pod.labels.get(f"{key}/min-available"))
    return GangSpec(name, group=(groups.OLD_COSCHEDULING, name, "")) if (name := pod.labels.get(key)) else None


def _volcano(pod: Pod) -> GangSpec | None:
    name = next(filter(None, map(pod.annotations.get, names.VOLCANO_GROUP)), None)
    return GangSpec(name, group=(groups.VOLCANO, name, "")) if name else None


def _kueue(pod: Pod) -> GangSpec | None:
    key, noted = "kueue.x-k8s.io/pod-group-", pod.annotations
    if not (name := pod.labels.get(f"{key}name") or noted.get(f"{key}name")):
        return None
    within, preferred = (noted.get(f"kueue.x-k8s.io/podset-{kind}-topology") for kind in ("required", "preferred"))
    return replace(
        _sized(name, f"{key}total-count", noted.get(f"{key}total-count")), within=within, prefer_within=preferred
    )


def _native(pod: Pod) -> GangSpec | None:
    if group := pod.spec.scheduling_group:
        return GangSpec(group.pod_group_name, group=(groups.NATIVE, group.pod_group_name, ""))
    if ref := pod.spec.workload_ref:
        name = ".".join(filter(None, (ref.name, ref.pod_group, ref.pod_group_replica_key)))
        return GangSpec(name, group=(groups.NATIVE_WORKLOADS, ref.name, ref.pod_group))
    return None


_ADAPTERS: tuple[Callable[[Pod], GangSpec | None], ...] = (
    _own,
    _coscheduling,
    _old_coscheduling,
    _volcano,
    _kueue,
    _native,
)


def declared_gang(pod: Pod) -> GangSpec | None:
    for adapter in _ADAPTERS:
        if gang := adapter(pod):
            return gang
    return None


def gang_of(pod: Pod, declared: GangSpec | None, policies: tuple[Policy, ...], app: str | None) -> GangSpec | None:
    """`app` is the application that a label or a policy names, if any."""
    policy = next((each for each in policies if each.gang), None)
    size = pod.labels.get(names.GANG_SIZE)
    if declared is None and (policy or size):
        # A Deployment's old and new pods are different gangs, so the owner itself names it.
        name = (
            app or identity.labelled_app(pod) or (pod.owner.name if pod.owner else policy.name if policy else pod.name)
        )
        declared = _sized(name, names.GANG_SIZE, size)
    if not (declared and policy and policy.gang):
        return declared
    rule = policy.gang
    make_up = tuple((entry.tag, entry.pods) for entry in policy.placement if entry.tag)
    given = GangSpec(
        declared.name,
        rule.size or sum(count for _, count in make_up) or None,
        None,
        make_up,
        rule.within,
        rule.prefer_within,
    )
    first, second = (given, declared) if policy.enforced else (declared, given)
    sizing = first if first.size or first.group or first.fault else second
    topology = first if first.within or first.prefer_within else second
    return replace(sizing, within=topology.within, prefer_within=topology.prefer_within)
