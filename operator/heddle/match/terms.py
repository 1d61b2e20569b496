"""Pod affinity terms, compiled to expressions over pods."""

from functools import lru_cache

from heddle.match.expr import Expr, all_of, any_of, equals, one_of
from heddle.match.facts import NAMESPACE, NAMESPACE_LABEL
from heddle.match.selectors import label_selector
from heddle.model.affinity import Affinity, PodAffinityTerm
from heddle.model.wire import SHARING, Record


class Term(Record, frozen=True, cache_hash=True):
    selects: Expr
    key: str  # the node label whose values are the domains
    attracts: bool
    weight: int  # zero for a required term


def _selects(term: PodAffinityTerm, own_namespace: str) -> Expr:
    namespaces: list[Expr] = [one_of(NAMESPACE, term.namespaces)] if term.namespaces else []
    if term.namespace_selector is not None:
        namespaces.append(label_selector(term.namespace_selector, NAMESPACE_LABEL))
    return all_of(label_selector(term.label_selector), any_of(*namespaces or [equals(NAMESPACE, own_namespace)]))


@lru_cache(maxsize=SHARING)
def terms_of(affinity: Affinity, namespace: str) -> tuple[Term, ...]:
    terms = []
    for attracts, given in ((True, affinity.pod_affinity), (False, affinity.pod_anti_affinity)):
        if given:
            weighted = [(term, 0) for term in given.required]
            weighted += [(each.pod_affinity_term, each.weight) for each in given.preferred]
            terms += [Term(_selects(term, namespace), term.topology_key, attracts, weight) for term, weight in weighted]
    return tuple(terms)
