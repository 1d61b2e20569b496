"""Kubernetes quantities as integers: cpu in millicores, everything else in whole units."""

import re
from fractions import Fraction
from functools import lru_cache

# No node offers more, and no pod asks for more, in all: that is exact as a float, and leaves room in 64 bits.
MAX_AMOUNT = 2**53

_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BYTES = ("memory", "ephemeral-storage", "hugepages-")
_QUANTITY = re.compile(r"([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))(?:([KMGTPE]i)|[eE]([+-]?[0-9]+)|([numkMGTPE]?))")


def _ratio(text: str) -> tuple[int, int]:
    found = _QUANTITY.fullmatch(text)
    if not found:
        raise ValueError(f"{text!r} is not a quantity, such as 4, 500m or 16Gi")
    number, binary, exponent, decimal = found.groups()
    whole, _, fraction = number.partition(".")
    power = (max(-99, min(int(exponent), 99)) if exponent else _DECIMAL[decimal or ""]) - len(fraction)
    return int(whole + fraction) * _BINARY.get(binary, 1) * 10 ** max(power, 0), 10 ** max(-power, 0)


def parse(text: str) -> Fraction:
    return Fraction(*_ratio(text))


@lru_cache(maxsize=4096)
def amount(resource: str, text: str) -> int:
    """Fractions round up, as they do in kube-scheduler."""
    numerator, denominator = _ratio(text)
    return min(-(-numerator * (1000 if resource == "cpu" else 1) // denominator), MAX_AMOUNT)


def show(resource: str, value: int) -> str:
    """The shortest exact quantity for an amount."""
    if resource == "cpu":
        return f"{value}m" if value % 1000 else str(value // 1000)
    if value and resource.startswith(_BYTES):
        for suffix, unit in reversed(_BINARY.items()):
            if value % unit == 0:
                return f"{value // unit}{suffix}"
    return str(value)


def rounded(resource: str, figure: float) -> str:
    """A share of a resource, rounded down to something that a person can read."""
    value = int(figure)
    return show(resource, value - value % 2**20 if resource.startswith(_BYTES) and value > 2**30 else value)


def show_all(amounts: dict[str, int]) -> dict[str, str]:
    return {resource: show(resource, value) for resource, value in sorted(amounts.items())}


def in_units(resource: str, amount: float) -> float:
    """In cores, bytes or pieces."""
    return amount / 1000 if resource == "cpu" else amount


def brief(resource: str, figure: float) -> str:
    return rounded(resource, figure) if resource.startswith(_BYTES) else f"{round(in_units(resource, figure), 1):g}"
