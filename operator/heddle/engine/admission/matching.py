"""Which new pods the API server sends to the webhook: a narrow superset of those that Heddle routes."""

from collections import defaultdict
from collections.abc import Iterable

from heddle.api.catalog import Catalog
from heddle.api.config import Config
from heddle.engine.admission.cel import ANNOTATION, FROM_DAEMON_SET, SCHEDULER, UNBOUND, cel
from heddle.match.expr import (
    ALWAYS,
    Expr,
    Has,
    In,
    Leaf,
    Not,
    all_of,
    anchors,
    any_of,
    conjuncts,
    disjuncts,
    leaves,
    one_of,
)
from heddle.match.facts import NAMESPACE_LABEL
from heddle.model import names
from heddle.model.wire import Json

# Past these, tests are loosened to one label each, and merged.
MAX_ENTRIES = 8
MAX_ALTERNATIVES = 32
MAX_EXPRESSION = 50_000

_ASKS = (*map(Has, names.ROUTING_LABELS), *(Has(ANNOTATION + key) for key in names.ROUTING_ANNOTATIONS))


def entries(catalog: Catalog, config: Config) -> list[Json]:
    """Namespace labels are out of reach of CEL here, so each namespace selector takes an entry of its own."""
    groups: dict[Expr, list[Expr]] = {ALWAYS: list(_ASKS)}
    # A pod that names Heddle needs the webhook only for the terms of an autoscaled partition.
    ours = config.profile_names if any(each.autoscaled_by for each in catalog.partitions.valid.values()) else []
    groups[ALWAYS] += [one_of(SCHEDULER, ours)] if ours else []
    routable = f"{cel(one_of(SCHEDULER, [names.DEFAULT_SCHEDULER, *ours]))} && {UNBOUND} && !{FROM_DAEMON_SET}"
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
                "matchExpressions": not_exempt(config) + [_requirement(part) for part in conjuncts(key)]
            },
            "matchConditions": [
                {"name": "routable", "expression": routable},
                {"name": "selected", "expression": _any_cel(alternatives)},
            ],
        }
        for key, alternatives in groups.items()
    ]


def not_exempt(config: Config) -> list[Json]:
    return [
        {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": list(config.exempt)},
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
    text = cel(any_of(*(distinct if len(distinct) <= MAX_ALTERNATIVES else _loosened(distinct))))
    return text if len(text) <= MAX_EXPRESSION else "true"


def _requirement(expr: Expr) -> Json:
    leaf = expr.part if isinstance(expr, Not) else expr
    assert isinstance(leaf, Leaf)
    key = leaf.key.removeprefix(NAMESPACE_LABEL)
    if isinstance(leaf, In):
        return {"key": key, "operator": "In" if leaf is expr else "NotIn", "values": sorted(leaf.values)}
    return {"key": key, "operator": "Exists" if leaf is expr else "DoesNotExist"}
