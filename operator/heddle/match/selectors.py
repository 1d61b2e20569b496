"""Kubernetes' selectors and node affinity, compiled to expressions."""

from collections.abc import Mapping
from functools import lru_cache

from heddle.match.expr import ALWAYS, NEVER, CompareInteger, Expr, Has, Not, all_of, any_of, equals, integer, one_of
from heddle.model.affinity import LabelSelector, NodeSelector, NodeSelectorTerm, Requirement
from heddle.model.node import NODE_NAME
from heddle.model.pod import Spec
from heddle.model.wire import SHARING


def requirement(each: Requirement, key: str) -> Expr:
    match each.operator, each.values:
        case "In", values:
            return one_of(key, values)
        case "NotIn", values if values:
            return Not(one_of(key, values))
        case "Exists", _:
            return Has(key)
        case "DoesNotExist", _:
            return Not(Has(key))
        case "Gt" | "Lt", (text,) if (bound := integer(text)) is not None:
            return CompareInteger(key, ">" if each.operator == "Gt" else "<", bound)
    return NEVER


def label_map(labels: Mapping[str, str], prefix: str = "") -> Expr:
    return all_of(*(equals(prefix + key, value) for key, value in labels.items()))


@lru_cache(maxsize=SHARING)
def label_selector(selector: LabelSelector | None, prefix: str = "") -> Expr:
    """An empty selector matches everything, and a missing one nothing."""
    if selector is None:
        return NEVER
    expressions = (requirement(each, prefix + each.key) for each in selector.match_expressions)
    return all_of(label_map(selector.match_labels, prefix), *expressions)


def node_term(term: NodeSelectorTerm) -> Expr:
    """An empty term matches nothing."""
    parts = [requirement(each, each.key) for each in term.match_expressions]
    parts += [requirement(each, NODE_NAME) for each in term.match_fields]
    return all_of(*parts) if parts else NEVER


@lru_cache(maxsize=SHARING)
def node_selector(selector: NodeSelector | None) -> Expr:
    return any_of(*map(node_term, selector.node_selector_terms or ())) if selector else ALWAYS


@lru_cache(maxsize=SHARING)
def required_nodes(spec: Spec) -> Expr:
    affinity = spec.affinity.node_affinity
    return all_of(label_map(spec.node_selector), node_selector(affinity.required if affinity else None))
