"""Keeps pods from getting around a partition's namespaces and queues.

The scheduler holds its own pods to them. Others get in only by tolerating the partition's taint, which the API server
can check by itself, or by naming a node, which takes the webhook.
"""

import json
from collections.abc import Collection, Mapping

from heddle.api.catalog import Catalog
from heddle.api.config import Config
from heddle.engine.admission import cel
from heddle.engine.admission.matching import not_exempt
from heddle.engine.admission.routing import from_daemon_set
from heddle.match.expr import ALWAYS, NEVER, Expr, one_of
from heddle.match.facts import PodFacts
from heddle.model import names
from heddle.model.pod import Pod
from heddle.model.wire import Json

POLICIES = ("heddle-decision", "heddle-bindings", "heddle-tenancy")
_ADVICE = f"Ask for it with the label {names.PARTITION} instead, so that Heddle can check the pod."


def guarded(catalog: Catalog) -> dict[str, Expr]:
    """Each partition that has tenants, with the namespaces whose pods may come in without Heddle."""
    queued = {name for queue in catalog.queues.valid.values() for name in queue.allowances}
    return {
        name: NEVER if name in queued else partition.admits
        for name, partition in catalog.partitions.valid.items()
        if name != names.DEFAULT
        and partition.node_settings.taints[0].hard
        and (name in queued or partition.admits != ALWAYS)
    }


def objection(
    pod: PodFacts, user: str, groups: Collection[str], guards: Mapping[str, Expr], partition_of: Mapping[str, str]
) -> str | None:
    """Why a pod may not be created on the node that it names."""
    if not guards or cel.NODES in groups or _node_agent(pod.pod, user):
        return None
    node = pod.pod.node
    if node not in partition_of:
        return f'There is no node "{node}", and it may yet join a partition that is closed to this pod.'
    if not guards.get(partition_of[node], ALWAYS).matches(pod):
        return f'Node "{node}" is in partition "{partition_of[node]}", which a pod may not enter by nodeName. {_ADVICE}'
    return None


def _node_agent(pod: Pod, user: str) -> bool:
    return from_daemon_set(pod, user) and not (pod.requests.gpus or pod.spec.resource_claims)


def webhook_entry(config: Config) -> Json:
    condition = f"!{cel.UNBOUND} && !{cel.FROM_NODE} && !{cel.NODE_AGENT}"
    return {
        "namespaceSelector": {"matchExpressions": not_exempt(config)},
        "matchConditions": [{"name": "pinned", "expression": condition}],
    }


def admission_policies(catalog: Catalog, config: Config, heddle: str) -> dict[str, Json | None]:
    """The spec of each ValidatingAdmissionPolicy, or None where it is not needed. `heddle` is its own user name."""
    guards, others = guarded(catalog), f"request.userInfo.username != {json.dumps(heddle)}"
    decision = f".metadata.?annotations[?'{names.DECISION}'].orValue('')"
    unchanged = f"object{decision} == (oldObject == null ? '' : oldObject{decision})"
    everywhere = "authorizer.group('').resource('pods').subresource('binding').check('create').allowed()"
    specs = (
        _policy(
            ["pods", "pods/status", "pods/binding", "bindings"],
            others,
            {"expression": unchanged, "message": f"Only Heddle may set or change {names.DECISION}."},
        ),
        _policy(
            ["pods/binding", "bindings"],
            others,
            {"expression": everywhere, "message": "Only a scheduler of the whole cluster may bind pods."},
            config,
        ),
        _tolerations(guards, config),
    )
    return {name: spec if guards or name == POLICIES[0] else None for name, spec in zip(POLICIES, specs, strict=True)}


def _tolerations(guards: Mapping[str, Expr], config: Config) -> Json:
    closed = ", ".join(f"({cel.cel(admits)} ? '' : {json.dumps(name)})" for name, admits in guards.items())

    def tolerates(pod: str) -> str:
        return (
            f"{pod}.spec.?tolerations.orValue([]).exists(t, t.?key.orValue('') in ['', '{names.PARTITION}'] "
            "&& t.?effect.orValue('') in ['', 'NoSchedule'] "
            "&& (t.?operator.orValue('') == 'Exists' || t.?value.orValue('') == name))"
        )

    ours = cel.cel(one_of(cel.SCHEDULER, config.profile_names))
    foreign = f"!{ours} && {cel.UNBOUND} && has(object.spec.tolerations) && !{cel.NODE_AGENT}"
    after = json.dumps(f'", but names another scheduler than Heddle. {_ADVICE}')
    message = f"""'The pod tolerates the taint of partition "' + variables.entered[0] + {after}"""
    validation = {"expression": "size(variables.entered) == 0", "messageExpression": message}
    newly = f"{tolerates('object')} && (oldObject == null || !{tolerates('oldObject')})"
    entered = f"[{closed}].filter(name, name != '' && {newly})"
    return _policy(["pods"], foreign, validation, config) | {"variables": [{"name": "entered", "expression": entered}]}


def _policy(resources: list[str], condition: str, validation: Json, sparing: Config | None = None) -> Json:
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": resources}
    non_evictable = {"namespaceSelector": {"matchExpressions": not_exempt(sparing)}} if sparing else {}
    return {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [rule]} | non_evictable,
        "matchConditions": [{"name": "applies", "expression": condition}],
        "validations": [validation | {"reason": "Forbidden"}],
    }
