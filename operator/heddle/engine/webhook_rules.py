"""Which new pods the API server sends to the webhook: a narrow superset of those that Heddle routes.

A match condition that fails to evaluate rejects the pod, so every expression here is safe on missing fields.
"""

import json
from collections import defaultdict
from collections.abc import Iterable

from heddle.api.catalog import Catalog
from heddle.api.config import Config
from heddle.engine.routing import CONTROLLER_MANAGER, DAEMON_SET_CONTROLLER
from heddle.match.expr import (
    ALWAYS,
    And,
    Expr,
    Has,
    In,
    Leaf,
    Not,
    Or,
    all_of,
    anchors,
    any_of,
    conjuncts,
    disjuncts,
    leaves,
    one_of,
)
from heddle.match.facts import NAMESPACE, NAMESPACE_LABEL, REQUESTS
from heddle.model import names
from heddle.model.wire import Json

# Past these, tests are loosened to one label each, and merged.
MAX_ENTRIES = 8
MAX_ALTERNATIVES = 32
MAX_EXPRESSION = 50_000

_SCHEDULER = ":scheduler"
_ANNOTATION = ":annotation:"
_ASKS = (*map(Has, names.ROUTING_LABELS), *(Has(_ANNOTATION + key) for key in names.ROUTING_ANNOTATIONS))
_ROUTABLE = (
    "object.spec.?nodeName.orValue('') == '' "
    f"&& request.userInfo.username != '{DAEMON_SET_CONTROLLER}' "
    f"&& !(request.userInfo.username == '{CONTROLLER_MANAGER}' "
    "&& object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet'))"
)


def entries(catalog: Catalog, config: Config) -> list[Json]:
    """Namespace labels are out of reach of CEL here, so each namespace selector takes an entry of its own."""
    groups: dict[Expr, list[Expr]] = {ALWAYS: list(_ASKS)}
    # A pod that names Heddle needs the webhook only for the terms of an autoscaled partition.
    ours = config.profile_names if any(each.autoscaled_by for each in catalog.partitions.valid.values()) else []
    groups[ALWAYS] += [one_of(_SCHEDULER, ours)] if ours else []
    routable = f"{_cel(one_of(_SCHEDULER, [names.DEFAULT_SCHEDULER, *ours]))} && {_ROUTABLE}"
    for policy in catalog.policies.valid.values():
        for branch in disjuncts(policy.selects):
            on_namespace = [part for part in conjuncts(branch) if _tests_namespace_labels(part)]
            on_pod = [part for part in conjuncts(branch) if part not in on_namespace]
            groups.setdefault(all_of(*on_namespace), []).append(all_of(*on_pod))
    if len(groups) > MAX_ENTRIES:
        groups = _merged(groups)
    return [
        {
            "namespaceSelector": {
                "matchExpressions": _not_exempt(config.exempt) + [_requirement(part) for part in conjuncts(key)]
            },
            "matchConditions": [
                {"name": "routable", "expression": routable},
                {"name": "selected", "expression": _any_cel(alternatives)},
            ],
        }
        for key, alternatives in groups.items()
    ]


def _not_exempt(exempt: tuple[str, ...]) -> list[Json]:
    return [
        {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": sorted(exempt)},
        {"key": names.EXEMPT, "operator": "DoesNotExist"},
    ]


def _tests_namespace_labels(expr: Expr) -> bool:
    return any(isinstance(leaf, Leaf) and leaf.key.startswith(NAMESPACE_LABEL) for leaf in leaves(expr))


def _loosened(exprs: Iterable[Expr]) -> dict[Expr, list[Expr]]:
    """Fewer tests, each with the given ones that imply it."""
    by_key: dict[str, list[Expr]] = defaultdict(list)
    loose: dict[Expr, list[Expr]] = {}
    for expr in exprs:
        if anchors(expr):
            by_key[anchors(expr)[0].key].append(expr)
        else:
            loose[expr] = [expr]
    return loose | {
        one_of(key, (value for expr in group for value in anchors(expr)[0].values)): group
        for key, group in by_key.items()
    }


def _merged(groups: dict[Expr, list[Expr]]) -> dict[Expr, list[Expr]]:
    return {key: [each for old in covered for each in groups[old]] for key, covered in _loosened(groups).items()}


def _any_cel(alternatives: list[Expr]) -> str:
    distinct = disjuncts(any_of(*alternatives))
    text = _cel(any_of(*(distinct if len(distinct) <= MAX_ALTERNATIVES else _loosened(distinct))))
    return text if len(text) <= MAX_EXPRESSION else "true"


def _requirement(expr: Expr) -> Json:
    leaf = expr.part if isinstance(expr, Not) else expr
    assert isinstance(leaf, Leaf)
    key = leaf.key.removeprefix(NAMESPACE_LABEL)
    if isinstance(leaf, In):
        return {"key": key, "operator": "In" if leaf is expr else "NotIn", "values": sorted(leaf.values)}
    return {"key": key, "operator": "Exists" if leaf is expr else "DoesNotExist"}


def _cel(expr: Expr) -> str:
    # JSON strings are CEL strings, so users' keys and values stay text.
    match expr:
        case And(parts):
            return f"({' && '.join(map(_cel, parts)) or 'true'})"
        case Or(parts):
            return f"({' || '.join(map(_cel, parts)) or 'false'})"
        case Not(part):
            return f"!{_cel(part)}"
        case In(key, values) if key == _SCHEDULER:
            return f"(object.spec.?schedulerName.orValue('') in {json.dumps(sorted(values))})"
        case In(key, values) if key == NAMESPACE:
            return f"(request.namespace in {json.dumps(sorted(values))})"
        case In(key, values):
            return f"(object.metadata.?labels[?{json.dumps(key)}].orValue('!') in {json.dumps(sorted(values))})"
        case Has(key) if key.startswith(REQUESTS):
            asks = f".?resources.?requests[?{json.dumps(key.removeprefix(REQUESTS))}].hasValue()"
            containers = "(object.spec.containers + object.spec.?initContainers.orValue([]))"
            return f"({containers}.exists(c, c{asks}) || object.spec{asks})"
        case Has(key) if key.startswith(_ANNOTATION):
            return f"object.metadata.?annotations[?{json.dumps(key.removeprefix(_ANNOTATION))}].hasValue()"
        case Has(key):
            return f"object.metadata.?labels[?{json.dumps(key)}].hasValue()"
    raise TypeError(expr)
