"""The fields that hold constraints."""

from typing import Annotated

from pydantic import Field

from heddle.api.schema import Model
from heddle.match.language import MAX_LENGTH

# What the API server can check without a parser: everything but nesting and ranges. Heddle checks the rest.
_WORD = r"[-\w./]+"
_SCOPE = rf"(node|rack|zone|[-\w.]+/{_WORD})"
_TESTS = (
    rf"(not)?in , {_SCOPE}( , {_WORD})+",
    rf"cardinality , {_SCOPE}( , {_WORD})+ , \d+ , \d+",
    rf"{_WORD} !?= {_WORD}( , {_WORD})*",
    rf"{_WORD} [<>]=? [\d.]+",
)
_COUNT = rf"{_WORD} \( \d+ \)"
_PART = rf"({_COUNT}|({_COUNT} , )?((and|or) \( )*({'|'.join(_TESTS)})( \))*)"
OUTLINE = rf"(?i)^ {_PART}( : {_PART})* $".replace(" ", r"\s*")

ConstraintText = Annotated[
    str,
    Field(
        max_length=MAX_LENGTH,
        json_schema_extra={
            "x-kubernetes-validations": [
                {
                    "rule": f"self.matches(r'{OUTLINE}') && size(self.split('(')) == size(self.split(')'))",
                    "message": "not a constraint: the forms are IN,SCOPE,TAG  NOTIN,SCOPE,TAG  "
                    "CARDINALITY,SCOPE,TAG,MIN,MAX  name=value  AND(a:b)  OR(a:b)  tag(3),CONSTRAINT; "
                    "a SCOPE is NODE, RACK, ZONE or a label key with a prefix",
                }
            ]
        },
    ),
]

_SCOPE_PATTERN = (
    r"^([Nn][Oo][Dd][Ee]|[Rr][Aa][Cc][Kk]|[Zz][Oo][Nn][Ee]|[-a-z0-9.]+/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$"
)
Scope = Annotated[str, Field(max_length=317, pattern=_SCOPE_PATTERN)]
Tag = Annotated[str, Field(max_length=63, pattern=r"^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$")]
Limits = Annotated[
    dict[Scope, Annotated[int, Field(ge=1, le=1_000_000)]],
    Field(
        max_length=8,
        json_schema_extra={
            "x-kubernetes-validations": [
                {
                    "rule": f"self.all(scope, scope.matches(r'{_SCOPE_PATTERN}'))",
                    "message": "each key must be node, rack, zone or a node label key with a prefix",
                }
            ]
        },
    ),
]


class Preference(Model):
    """A soft constraint."""

    placement: ConstraintText
    """Nodes on which this holds score higher."""
    weight: Annotated[int, Field(ge=1, le=100)] = 50
    """How much, compared with the pod's other preferences."""
