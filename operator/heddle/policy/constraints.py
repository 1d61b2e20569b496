"""Gathers the constraints that bind one pod."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from heddle.api.policy import Policy
from heddle.match import language
from heddle.match.expr import ALWAYS, Count, Expr
from heddle.model import names
from heddle.model.wire import SHARING

MAX_TAGS = 32


class Constraint(NamedTuple):
    expr: Expr
    text: str
    policy: Policy | None  # None for the pod's own
    weight: int = 0  # for a soft one


class Gathered(NamedTuple):
    hard: tuple[Constraint, ...] = ()
    soft: tuple[Constraint, ...] = ()
    fault: tuple[str, str] | None = None  # what is not valid, and why


def _binding(
    spec: language.Spec, tags: tuple[str, ...], policy: Policy | None, weight: int = 0
) -> Iterator[Constraint]:
    for entry in spec:
        if entry.expr != ALWAYS and (not entry.tag or entry.tag in tags):
            yield Constraint(entry.expr, language.show(entry.expr), policy, weight)


@lru_cache(maxsize=SHARING)
def gather(policies: tuple[Policy, ...], own: str | None, tags: tuple[str, ...], app_tags: tuple[str, ...]) -> Gathered:
    """`own` replaces the `placement` of the policies that are not enforced."""
    for annotation, listed in ((names.TAGS, tags), (names.APP_TAGS, app_tags)):
        if len(listed) > MAX_TAGS:
            return Gathered(fault=(f"Annotation {annotation}", f"a pod may have at most {MAX_TAGS} tags"))
        if bad := next((tag for tag in listed if not language.valid_tag(tag)), None):
            return Gathered(fault=(f"Annotation {annotation}", f"{bad[:80]!r} is not a tag; separate tags with commas"))
    try:
        hard = list(_binding(language.parse(own), tags, None)) if own else []
    except language.ConstraintError as error:
        return Gathered(fault=(f"Annotation {names.PLACEMENT}", str(error)))
    soft: list[Constraint] = []
    for policy in policies:
        if policy.fault:
            return Gathered(fault=(f'PlacementPolicy "{policy.name}"', policy.fault))
        if policy.enforced or not own:
            hard += _binding(policy.placement, tags, policy)
        for scope, most in policy.max_per:
            # Counts leave out the pod being placed, and maxPer includes it.
            limit = Count(scope, "self", "", 0, most - 1, among=policy.selects)
            hard.append(
                Constraint(limit, f"maxPer {scope.lower() if scope in language.SCOPES else scope}: {most}", policy)
            )
        for spec, weight in policy.prefer:
            soft += _binding(spec, tags, policy, weight)
    return Gathered(tuple(hard), tuple(soft))
