"""Device selectors in CEL, with Kubernetes' quantities and versions."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

import celpy
from celpy import celtypes
from celpy.adapter import json_to_cel
from celpy.celparser import CELParseError

from heddle.model import quantity
from heddle.model.devices import Attribute, Capacity, Device

_STRING = r"""["'][^"'\\]*["']"""
# A read of one named attribute or capacity, or of the driver.
_READ = re.compile(rf"device\.(?:driver\b|(?:attributes|capacity)\[{_STRING}\](?:\.(\w+)\b(?!\s*\()|\[({_STRING})\]))")
_LOOP = re.compile(r"\.\s*(?:all|exists|exists_one|map|filter|reduce|min)\s*\(")
# Characters of one expression that are evaluated in all. That is a few seconds, in which nothing is decided.
MAX_WORK = 500_000
_VERSION = re.compile(r"(\d+)\.(\d+)\.(\d+)(?:-([\w.-]+))?(?:\+[\w.-]+)?")


class SelectorError(ValueError):
    pass


@dataclass(frozen=True)
class _Quantity:
    order: Fraction


@dataclass(frozen=True)
class _Version:
    order: tuple[Any, ...]


def _version(text: str) -> _Version:
    if not (found := _VERSION.fullmatch(text)):
        raise ValueError(f"{text} is not a semantic version")
    early = found[4].split(".") if found[4] else []
    ranks = tuple((0, int(part)) if part.isdecimal() else (1, part) for part in early)
    return _Version((int(found[1]), int(found[2]), int(found[3]), not early, ranks))


def _compare(left: Any, right: Any) -> int:
    if type(left) is not type(right) or not isinstance(left, _Quantity | _Version):
        raise TypeError("only two quantities or two versions can be compared")
    return int(left.order > right.order) - int(left.order < right.order)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "quantity": lambda text: _Quantity(quantity.parse(str(text))),
    "semver": lambda text: _version(str(text)),
    "compareTo": lambda left, right: celtypes.IntType(_compare(left, right)),
    "isGreaterThan": lambda left, right: celtypes.BoolType(_compare(left, right) > 0),
    "isLessThan": lambda left, right: celtypes.BoolType(_compare(left, right) < 0),
    "asApproximateFloat": lambda amount: celtypes.DoubleType(amount.order),
    "major": lambda version: celtypes.IntType(version.order[0]),
    "minor": lambda version: celtypes.IntType(version.order[1]),
    "patch": lambda version: celtypes.IntType(version.order[2]),
    "lowerAscii": lambda text: celtypes.StringType(text.encode().lower().decode()),
    "upperAscii": lambda text: celtypes.StringType(text.encode().upper().decode()),
}


class _Domains(celtypes.MapType):
    """A domain in which the device has nothing is empty, not an error."""

    def __missing__(self, domain: str) -> celtypes.MapType:
        return celtypes.MapType()


def _value(entry: Attribute | Capacity) -> Any:
    if isinstance(entry, Capacity):
        return _Quantity(quantity.parse(entry.value))
    if entry.version is not None:
        return _version(entry.version)
    return json_to_cel(next(each for each in (entry.number, entry.flag, entry.string) if each is not None))


def _by_domain(driver: str, entries: tuple[tuple[str, Attribute | Capacity], ...]) -> Any:
    domains: Any = _Domains()
    for key, entry in entries:
        domain, _, name = map(celtypes.StringType, key.rpartition("/"))
        domains.setdefault(domain or celtypes.StringType(driver), celtypes.MapType())[name] = _value(entry)
    return domains


class DeviceSelector:
    """Evaluated once for each distinct description. What it does not read, such as a UUID, is no part of that."""

    def __init__(self, expression: str) -> None:
        self._expression = expression
        names = {dotted or quoted[1:-1] for dotted, quoted in _READ.findall(expression)}
        self._reads = None if "device" in _READ.sub("", expression) else names
        self._verdict = cache(self._evaluate)
        self._most = MAX_WORK // (
            len(expression) * max(expression.count(","), 8) ** len(_LOOP.findall(expression)) or 1
        )
        try:
            environment = celpy.Environment()
            self._program = environment.program(environment.compile(expression), _FUNCTIONS)
        except (CELParseError, RecursionError) as error:
            raise SelectorError(f"Heddle cannot read the selector {expression}") from error

    def accepts(self, driver: str, device: Device) -> bool:
        return self._verdict(driver, self._read(device.attributes), self._read(device.capacity))

    def _read(self, entries: dict[str, Any]) -> tuple[tuple[str, Any], ...]:
        reads = self._reads
        return tuple([pair for pair in entries.items() if reads is None or pair[0].rpartition("/")[2] in reads])

    def _evaluate(self, driver: str, attributes: Any, capacity: Any) -> bool:
        if self._verdict.cache_info().currsize >= self._most:
            raise SelectorError(
                f"the selector {self._expression} is too costly for more than {self._most} kinds of device"
            )
        try:
            fields = {
                "driver": celtypes.StringType(driver),
                "attributes": _by_domain(driver, attributes),
                "capacity": _by_domain(driver, capacity),
            }
            device = celtypes.MapType({celtypes.StringType(key): value for key, value in fields.items()})
            diagnosis = self._program.evaluate({"device": device})
        except Exception as error:  # the library lets many kinds through
            cause = str(error.args[0] if error.args else error).partition(" (in activation")[0][:200]
            raise SelectorError(f"the selector {self._expression} fails on a device of {driver}: {cause}") from error
        if not isinstance(diagnosis, bool | celtypes.BoolType):
            raise SelectorError(f"the selector {self._expression} gives neither true nor false")
        return bool(diagnosis)


device_selector = lru_cache(maxsize=256)(DeviceSelector)
