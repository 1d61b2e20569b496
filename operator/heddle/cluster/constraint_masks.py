"""Evaluates placement constraints for all nodes at once, on the counting index."""

from functools import lru_cache

from heddle.cluster.arrays import Mask
from heddle.cluster.counts import Tally
from heddle.cluster.state import Cluster
from heddle.match.expr import ALWAYS, Count, Expr, Has, Not, all_of, equals, leaves
from heddle.match.facts import APP, APP_TAG, HELD, TAG, TAGGED, TERMINATING, PodFacts
from heddle.match.language import MAX_NUMBER
from heddle.model.wire import SHARING


@lru_cache(maxsize=SHARING)
def counts_in(expr: Expr) -> tuple[Count, ...]:
    return tuple(leaf for leaf in leaves(expr) if isinstance(leaf, Count))


def satisfied(cluster: Cluster, expr: Expr, pod: PodFacts, *, placed: bool = False) -> Mask:
    """The nodes on which a constraint holds for a pod. For a `placed` pod, only its own node's answer counts."""
    if not counts_in(expr):
        return cluster.nodes.mask(expr)
    return cluster.nodes.evaluate(expr, lambda count: _in_range(cluster, count, pod, placed))


@lru_cache(maxsize=SHARING)
def _counted(count: Count, app: str, placed: bool) -> tuple[Expr, Expr]:
    """The pods that count against the maximum, and those that count towards the minimum."""
    kind, _, name = count.whose.partition("/")
    whose = {
        "self": equals(APP, app),
        "not-self": Not(equals(APP, app)),
        "app-id": equals(APP, name if "/" in name else f"{app.partition('/')[0]}/{name}"),
        "app-tag": Has(APP_TAG + name),
        "all": ALWAYS,
    }[kind]
    pods = all_of(whose, count.among)
    if count.tag:
        # Across applications, TAGGED lets the index pass over the many pods without tags.
        pods = all_of(pods, Has(TAG + count.tag), ALWAYS if kind in ("self", "app-id") else equals(TAGGED, ""))
    if placed:  # pods on their way out, or not yet in, are no reason to move one that runs
        pods = all_of(pods, Not(Has(TERMINATING)), Not(Has(HELD)))
    return pods, all_of(pods, Not(Has(HELD)))


def counted_against(count: Count, pod: PodFacts) -> Expr:
    """The pods that count against a waiting pod's upper limit."""
    return _counted(count, pod.app, False)[0]


def _in_range(cluster: Cluster, count: Count, pod: PodFacts, placed: bool) -> Mask:
    nodes = cluster.nodes
    column = None if count.scope == "NODE" else nodes.label(cluster.config.scopes.key(count.scope))
    against, towards = _counted(count, pod.app, placed)
    own = against.matches(pod)
    itself = own and placed

    def by_domain(tally: Tally) -> Tally:
        return column.fold(tally) if column else tally

    # A node without the scope's label is in no domain, so nothing can be promised there.
    in_range = column.codes > 0 if column else nodes.present
    if count.most < MAX_NUMBER:
        in_range = in_range & (by_domain(cluster.counts.matching(against)) <= count.most + itself)
    if count.least:
        tally = cluster.counts.matching(towards)
        if not (own and tally.sum() == itself):  # the first pod of a group that seeks its own kind starts anywhere
            in_range = in_range & (by_domain(tally) >= count.least + itself)
    return in_range
