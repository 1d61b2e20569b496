"""Expressions about a pod, in CEL for the API server.

One that fails to evaluate rejects the pod, so all are safe on missing fields. JSON strings are CEL strings, so users'
keys and values stay text.
"""

import json

from heddle.match.expr import And, Expr, Has, In, Not, Or, any_of
from heddle.match.facts import NAMESPACE, NAMESPACE_LABEL, REQUESTS
from heddle.model import names

# Facts that only admission asks about.
SCHEDULER = ":scheduler"
ANNOTATION = ":annotation:"

# Any pod can claim a DaemonSet for its owner, so its pods are known by who creates them. A controller manager
# without per-controller credentials creates every workload's pods as itself.
DAEMON_SET_CONTROLLER = "system:serviceaccount:kube-system:daemon-set-controller"
CONTROLLER_MANAGER = "system:kube-controller-manager"
NODES = "system:nodes"

FROM_DAEMON_SET = (
    f"(request.userInfo.username == '{DAEMON_SET_CONTROLLER}' || (request.userInfo.username == '{CONTROLLER_MANAGER}' "
    "&& object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet')))"
)
FROM_NODE = f"('{NODES}' in request.userInfo.?groups.orValue([]))"
UNBOUND = "(object.spec.?nodeName.orValue('') == '')"


def cel(expr: Expr) -> str:
    match expr:
        case And(parts):
            return f"({' && '.join(map(cel, parts)) or 'true'})"
        case Or(parts):
            return f"({' || '.join(map(cel, parts)) or 'false'})"
        case Not(part):
            return f"!{cel(part)}"
        case In(key, values):
            return f"({_optional(key)}.orValue('!') in {json.dumps(sorted(values))})"
        case Has(key) if key.startswith(REQUESTS):
            asks = f".?resources.?requests[?{json.dumps(key.removeprefix(REQUESTS))}].hasValue()"
            containers = "(object.spec.containers + object.spec.?initContainers.orValue([]))"
            # The API server cannot see a claim's DeviceClass, whose name has no slash. The webhook can.
            name = key.removeprefix(REQUESTS).removeprefix(names.DEVICES)
            claims = "" if "/" in name else " || has(object.spec.resourceClaims)"
            return f"({containers}.exists(c, c{asks}) || object.spec{asks}{claims})"
        case Has(key):
            return f"{_optional(key)}.hasValue()"
    raise TypeError(expr)


def _optional(key: str) -> str:
    if key in (NAMESPACE, SCHEDULER):
        return "request.?namespace" if key == NAMESPACE else "object.spec.?schedulerName"
    maps = (
        (NAMESPACE_LABEL, "namespaceObject.metadata.?labels"),
        (ANNOTATION, "object.metadata.?annotations"),
        ("", "object.metadata.?labels"),
    )
    return next(f"{where}[?{json.dumps(key.removeprefix(prefix))}]" for prefix, where in maps if key.startswith(prefix))


_ASKS_FOR_GPUS = cel(any_of(*(Has(REQUESTS + gpu) for gpu in names.GPUS)))  # or has any claim
NODE_AGENT = f"({FROM_DAEMON_SET} && !{_ASKS_FOR_GPUS})"
