"""The base of the models that people write, and the field types that they share."""

import difflib
import re
from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel
from pydantic_core import PydanticCustomError

from heddle.model.names import KEY_PATTERN, SUBDOMAIN, VALUE_PATTERN
from heddle.model.wire import Json

LabelKey = Annotated[str, Field(max_length=317, pattern=KEY_PATTERN)]
LabelValue = Annotated[str, Field(max_length=63, pattern=VALUE_PATTERN)]
ShortName = Annotated[str, Field(max_length=63, pattern=f"^{SUBDOMAIN}$")]
NodeName = Annotated[str, Field(max_length=253, pattern=f"^{SUBDOMAIN}$")]
Duration = Annotated[str, Field(max_length=24, pattern=r"^([0-9]{1,6}[dhms])+$")]
Int32 = Annotated[int, Field(ge=-(2**31), lt=2**31)]
LabelMap = Annotated[
    dict[LabelKey, LabelValue],
    Field(
        max_length=64,
        json_schema_extra={
            "x-kubernetes-validations": [
                {
                    "rule": f"self.all(key, size(key) <= 317 && key.matches(r'{KEY_PATTERN}'))",
                    "message": "each key must be a label key, such as team or example.com/team",
                }
            ]
        },
    ),
]


class Rule(NamedTuple):
    """A check across fields, for the API server (in CEL) and for Heddle itself."""

    message: str
    cel: str
    passes: Callable[[Any], object]


def _add_rules(schema: Json, model: type["Model"]) -> None:
    if model.rules:
        schema["x-kubernetes-validations"] = [{"rule": rule.cel, "message": rule.message} for rule in model.rules]


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        extra="forbid",
        frozen=True,
        json_schema_extra=_add_rules,
        use_attribute_docstrings=True,
        strict=True,
        defer_build=True,
    )
    rules: ClassVar[tuple[Rule, ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        known = [field.alias or name for name, field in cls.model_fields.items()]
        if unknown := [key for key in given if key not in known]:
            text = f'unknown key "{unknown[0]}"{suggestion(str(unknown[0]), known)}'
            raise PydanticCustomError("unknown_key", "{text}", {"text": text, "unknown": unknown[:1]})
        return {key: value for key, value in given.items() if value is not None}  # as Kubernetes reads `key:`

    @model_validator(mode="after")
    def _check_rules(self) -> Self:
        for rule in self.rules:
            if not rule.passes(self):
                raise ValueError(rule.message)
        return self


def seconds_of(duration: str | None) -> int | None:
    units = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
    parts = re.findall(r"([0-9]+)([dhms])", duration or "")
    return sum(int(number) * units[unit] for number, unit in parts) if parts else None


def filled(field: str) -> str:
    """CEL for a list, map or string that is there and not empty."""
    return f"(has(self.{field}) && size(self.{field}) > 0)"


def suggestion(wrong: str, choices: Iterable[str]) -> str:
    by_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(wrong.lower(), by_case, n=1)
    return f' (did you mean "{by_case[close[0]]}"?)' if close else ""


def faults(error: ValueError) -> list[tuple[tuple[str | int, ...], str]]:
    """The path of each faulty field, and a sentence that names it."""
    if not isinstance(error, ValidationError):
        return [((), str(error))]
    found: dict[tuple[str | int, ...], str] = {}
    # A value that may be of several types fails once for each. The complaint that is not about its type is the one.
    for fault in sorted(error.errors(), key=lambda fault: fault["type"].endswith("_type")):
        path = tuple(takewhile(lambda step: not re.match(r"constrained-|dict\[|\[key\]", str(step)), fault["loc"]))
        text = f"{'.'.join(map(str, path))}: " * bool(path) + fault["msg"].removeprefix("Value error, ")
        text += "; put it in quotes" * (fault["type"] == "string_type" and isinstance(fault["input"], int | float))
        found.setdefault(path + tuple(fault.get("ctx", {}).get("unknown", ())), text)
    return list(found.items())


def explain(error: ValueError) -> str:
    return "; ".join(text for _, text in faults(error))


class Condition(Model):
    """One aspect of the resource's state."""

    type: str
    """The aspect: Ready and, while that is False, Reconciling or Stalled."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str
    """The cause, as one word for programs."""
    message: str
    """The cause, and what to do about it."""
    last_transition_time: Annotated[str, Field(json_schema_extra={"format": "date-time"})]
    """When `status` last changed."""
    observed_generation: int | None = None
    """The generation of the spec that this describes."""


class Status(Model):
    observed_generation: int | None = None
    """The generation of the spec that this status describes."""
    conditions: Annotated[
        list[Condition],
        Field(json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}),
    ] = []
    """Ready is True once the cluster is as the spec asks."""
