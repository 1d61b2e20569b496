"""Topology spread constraints, and the defaults for pods that have none."""

import math
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from heddle.api.schema import Model, Rule
from heddle.cluster.stores import may_select
from heddle.framework import MAX_SCORE, Mask, Plugin, Rejections, Scores, Slots, reasons
from heddle.framework.cycle import CycleState
from heddle.match.expr import ALWAYS, NEVER, Expr, Has, Not, all_of, equals
from heddle.match.facts import NAMESPACE, TERMINATING
from heddle.match.selectors import label_map, label_selector, required_nodes
from heddle.model import names
from heddle.model.affinity import SpreadConstraint
from heddle.model.wire import SHARING, Json, Labels, decoder
from heddle.plugins.taints import barred

HARD, SOFT = "DoNotSchedule", "ScheduleAnyway"
_SYSTEM_DEFAULTS = (SpreadConstraint(3, names.HOSTNAME, SOFT), SpreadConstraint(5, names.ZONE, SOFT))


class SpreadArgs(Model):
    defaulting_type: Literal["System", "List"] = "System"
    default_constraints: list[dict[str, Any]] = []

    rules = (
        Rule(
            "defaultConstraints need defaultingType List",
            "",
            lambda self: self.defaulting_type == "List" or not self.default_constraints,
        ),
    )


class _Spread(NamedTuple):
    given: SpreadConstraint
    selects: Expr  # over labels alone
    counted: Expr


@lru_cache(maxsize=SHARING)
def _compile(
    given: SpreadConstraint, default: Expr | None, namespace: str, own: tuple[tuple[str, str], ...]
) -> _Spread:
    selects = default or all_of(label_selector(given.label_selector), label_map(dict(own)))
    counted = NEVER if selects == ALWAYS else all_of(selects, equals(NAMESPACE, namespace), Not(Has(TERMINATING)))
    return _Spread(given, selects, counted)


def _siblings(cycle: CycleState) -> Expr:
    """The pods behind the same Services and of the same owner."""
    pod, stores = cycle.pod, cycle.cluster.stores
    merged: dict[str, str] = {}
    for service in may_select(stores.services, pod):
        if service.spec.selector.items() <= pod.labels.items():
            merged |= service.spec.selector
    owned: Expr = ALWAYS
    if pod.owner:
        key = f"{pod.namespace}/{pod.owner.name}"
        sets = stores.selecting(pod.owner.kind)
        if sets and key in sets:
            owned = label_selector(sets[key].spec.selector)
        elif pod.owner.kind == "ReplicationController" and key in stores.replication_controllers:
            merged |= stores.replication_controllers[key].spec.selector
    return all_of(label_map(merged), owned) if merged else owned


def _own_values(given: SpreadConstraint, labels: Labels) -> tuple[tuple[str, str], ...]:
    return tuple((key, labels[key]) for key in given.match_label_keys if key in labels)


class PodTopologySpread(Plugin):
    def __init__(self, args: Json) -> None:
        parsed = SpreadArgs.model_validate(args)
        self._system = parsed.defaulting_type == "System"
        listed = decoder(tuple[SpreadConstraint, ...])(msgspec.json.encode(parsed.default_constraints))
        self._defaults = _SYSTEM_DEFAULTS if self._system else listed

    def filter(self, cycle: CycleState) -> Rejections:
        if not (spreads := self._spreads(cycle, HARD)):
            return
        cluster = cycle.cluster
        keyed = _with_keys(cycle, spreads)
        yield reasons.NO_TOPOLOGY_LABEL, ~keyed
        for spread in spreads:
            column = cluster.nodes.label(spread.given.topology_key)
            eligible, domains = _eligible(cycle, spread.given, spreads)
            totals = column.totals(cluster.counts.matching(spread.counted) * eligible)
            in_domains = totals[domains]
            lowest = in_domains.min() if len(in_domains) >= spread.given.min_domains else 0
            too_full = totals + spread.selects.matches(cycle.pod.labels) - lowest > spread.given.max_skew
            yield reasons.SKEWED, too_full.take(column.codes) & keyed

    def score(self, cycle: CycleState, nodes: Slots) -> Scores | None:
        unasked = self._system and not cycle.pod.spec.topology_spread_constraints
        if (unasked and not cycle.spreading) or not (spreads := self._spreads(cycle, SOFT)):
            return None
        cluster = cycle.cluster
        # The system's defaults must work in a cluster without zones, so they do not insist on every label.
        needed = [] if unasked else spreads
        scored = _with_keys(cycle, needed)[nodes]
        slots, crowding = nodes[scored], np.zeros(np.count_nonzero(scored))
        if not len(slots):
            return None
        for spread in spreads:
            column, tally = cluster.nodes.label(spread.given.topology_key), cluster.counts.matching(spread.counted)
            codes = column.codes[slots]
            if spread.given.topology_key == names.HOSTNAME:
                counts, domains = tally[slots], len(slots)
            else:
                counts = column.totals(tally * _eligible(cycle, spread.given, needed)[0])[codes]
                domains = int(np.count_nonzero(np.bincount(codes)))
            crowding += (counts * math.log(domains + 2) + (spread.given.max_skew - 1)) * (codes > 0)
        crowding, scores = np.floor(crowding + 0.5), np.zeros(len(nodes))
        worst = crowding.max()
        scores[scored] = np.floor(MAX_SCORE * (worst + crowding.min() - crowding) / worst) if worst else MAX_SCORE
        return scores * cycle.spreading if unasked else scores

    def _spreads(self, cycle: CycleState, when: str) -> list[_Spread]:
        pod = cycle.pod
        own = pod.spec.topology_spread_constraints
        if not (given := [each for each in own or self._defaults if each.when_unsatisfiable == when]):
            return []
        default = None if own else _siblings(cycle)
        if default == ALWAYS:
            return []
        return [_compile(each, default, pod.namespace, _own_values(each, pod.labels)) for each in given]


def _keys(spreads: list[_Spread]) -> tuple[str, ...]:
    return tuple([spread.given.topology_key for spread in spreads])


def _with_keys(cycle: CycleState, spreads: list[_Spread]) -> Mask:
    nodes, keys = cycle.cluster.nodes, _keys(spreads)
    return nodes.cached((_with_keys, keys), lambda: nodes.evaluate(all_of(*map(Has, keys))))


def _eligible(cycle: CycleState, given: SpreadConstraint, needed: list[_Spread]) -> tuple[Scores, Slots]:
    """One for each node whose pods count, and the codes of the domains that those nodes form."""
    nodes = cycle.cluster.nodes
    column = nodes.label(given.topology_key)  # part of the key, since one that is built anew has other codes
    selects = required_nodes(cycle.pod.spec) if given.node_affinity_policy == "Honor" else None
    tolerations = cycle.tolerations if given.node_taints_policy == "Honor" else None

    def build() -> tuple[Scores, Slots]:
        eligible = _with_keys(cycle, needed)
        if selects is not None:
            # A partition narrows a pod's nodes as a nodeSelector would. Otherwise a zone that has none of the
            # partition's nodes would stay empty for ever, and keep every other zone from filling.
            eligible = eligible & nodes.mask(selects) & cycle.home
        for _, tainted in barred(nodes, tolerations) if tolerations is not None else ():
            eligible = eligible & ~tainted
        return eligible.astype(np.float64), np.flatnonzero(column.totals(eligible))

    key = (_eligible, column, _keys(needed), selects, cycle.settings.partition, tolerations)
    return nodes.cached(key, build)
