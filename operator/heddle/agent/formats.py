"""Reads attributes in YARN's two formats, and as name=value lines."""

import re
from collections.abc import Iterator

from heddle.model.names import VALUE_PATTERN

MAX_ATTRIBUTES = 256
_SCRIPT_PREFIX = "NODE_ATTRIBUTE:"


class ProviderError(Exception):
    pass


def read_attributes(text: str) -> dict[str, str]:
    """Values come back as written, whether or not they can be labels."""
    lines = [(number, line.strip()) for number, line in enumerate(text.splitlines(), 1)]
    # As in YARN, a script that marks its attributes is free to print anything else.
    marked = [(number, line.removeprefix(_SCRIPT_PREFIX)) for number, line in lines if line.startswith(_SCRIPT_PREFIX)]
    attributes: dict[str, str] = {}
    for number, line in marked or lines:
        try:
            for name, value in _pairs(line):
                if not (name and re.fullmatch(VALUE_PATTERN, name)):
                    raise ValueError(
                        f"{name[:80]!r} is not a name of up to 63 letters, digits, dashes, dots and underscores"
                    )
                if attributes.setdefault(name, value) != value:
                    raise ValueError(f"{name} has a different value already")
        except ValueError as error:
            raise ProviderError(f"line {number}: {error}") from None
    if len(attributes) > MAX_ATTRIBUTES:
        raise ProviderError(f"it gives more than {MAX_ATTRIBUTES} attributes")
    return attributes


def _pairs(line: str) -> Iterator[tuple[str, str]]:
    if not line or line.startswith("#"):
        return
    name, equals, value = line.partition("=")
    if equals and "," not in name:
        yield name.strip(), value.strip()
        return
    for item in filter(None, line.split(":")):
        fields = [field.strip() for field in item.split(",")]
        if len(fields) != 3 or fields[1].upper() != "STRING":
            raise ValueError(f"expected name=value or name,STRING,value, found {item[:80]!r}")
        yield fields[0], fields[2]
