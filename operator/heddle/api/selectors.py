"""Selectors as Heddle's resources take them: never empty, since an empty one would select everything."""

from typing import Annotated, Literal

from pydantic import Field

from heddle.api.schema import LabelKey, LabelMap, LabelValue, Model, Rule, filled
from heddle.match import selectors
from heddle.match.expr import ALWAYS, Expr, all_of, any_of, one_of
from heddle.match.facts import NAMESPACE, NAMESPACE_LABEL
from heddle.model import affinity

Namespaces = Annotated[
    list[Annotated[str, Field(max_length=63, pattern=r"^(\*|[a-z0-9]([-a-z0-9]*[a-z0-9])?)$")]],
    Field(min_length=1, max_length=1024),
]


class Requirement(Model):
    """A test of one label."""

    key: LabelKey
    """The label's key."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How the label is tested."""
    values: Annotated[list[LabelValue], Field(max_length=1024)] = []
    """The values for In and NotIn."""

    rules = (
        Rule(
            "In and NotIn need values; Exists and DoesNotExist take none",
            f"(self.operator in ['In', 'NotIn']) == {filled('values')}",
            lambda self: (self.operator in ("In", "NotIn")) == bool(self.values),
        ),
    )


class Selector(Model):
    """A Kubernetes label selector, which must not be empty."""

    match_labels: LabelMap = {}
    """Labels that must all have these values."""
    match_expressions: Annotated[list[Requirement], Field(max_length=32)] = []
    """Tests that must all pass."""

    rules = (
        Rule(
            "an empty selector would select everything: give matchLabels or matchExpressions, with a value "
            "for each label",
            f"{filled('matchLabels')} || {filled('matchExpressions')}",
            lambda self: self.match_labels or self.match_expressions,
        ),
    )

    def compile(self, prefix: str = "") -> Expr:
        tests = (affinity.Requirement(each.key, each.operator, tuple(each.values)) for each in self.match_expressions)
        return all_of(
            selectors.label_map(self.match_labels, prefix),
            *(selectors.requirement(test, prefix + test.key) for test in tests),
        )


def namespace_choices(selector: Selector | None, listed: list[str] | None) -> list[Expr]:
    """A pod's namespace is chosen if any of these holds. There are none where neither field is given."""
    if listed and "*" in listed:
        return [ALWAYS]
    choices: list[Expr] = [one_of(NAMESPACE, listed)] if listed else []
    return choices + ([selector.compile(NAMESPACE_LABEL)] if selector else [])


def chosen_namespaces(selector: Selector | None, listed: list[str] | None) -> Expr | None:
    choices = namespace_choices(selector, listed)
    return any_of(*choices) if choices else None
