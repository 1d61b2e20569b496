"""YARN's placement constraints: text to expressions, and back.

The grammar knows only the shapes of things. Their meaning is given afterwards, where an error can say what was
expected, and where a tag may be called `in` without confusing anyone.
"""

import re
from functools import cache, lru_cache
from typing import Any, NamedTuple

from lark import Lark, Token, UnexpectedCharacters, UnexpectedToken

from heddle.match.expr import (
    ALWAYS,
    COMPARISONS,
    And,
    CompareVersion,
    Count,
    Expr,
    In,
    Not,
    Or,
    all_of,
    any_of,
    one_of,
    version,
)
from heddle.model.names import KEY_PATTERN, VALUE_PATTERN
from heddle.model.node import ATTRIBUTE

MAX_LENGTH = 4096
MAX_DEPTH = 16
MAX_NUMBER = 2**31 - 1
SCOPES = ("NODE", "RACK", "ZONE")

_GRAMMAR = r"""
start: item (":" item)*
?item: WORD "(" start ")" ["," item] -> call
     | WORD ("," WORD)*              -> words
     | WORD SIGN WORD ("," WORD)*    -> test
WORD: /[-A-Za-z0-9_.\/]+/
SIGN: "!=" | ">=" | "<=" | "=" | ">" | "<"
%ignore /[ \t\r\n]+/
"""
_EXPECTED = {
    "WORD": "a word",
    "SIGN": "a comparison",
    "COMMA": '","',
    "COLON": '":"',
    "LPAR": '"("',
    "RPAR": '")"',
    "$END": "the end",
}
_TAG_TESTS = ("IN", "NOTIN", "CARDINALITY")
_NAMESPACE = re.compile(r"self|not-self|all|app-id/[^/]+(/[^/]+)?|app-tag/[^/]+")


class ConstraintError(ValueError):
    def __init__(self, position: int, problem: str) -> None:
        super().__init__(f"at character {position + 1}: {problem}")


class Entry(NamedTuple):
    """A constraint, and the pods that it binds: those with the tag, or all if there is none."""

    tag: str
    pods: int
    expr: Expr


Spec = tuple[Entry, ...]
Item = Any  # a node of the parse tree, whose children depend on its rule


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr")


@lru_cache(maxsize=1024)
def parse(text: str) -> Spec:
    """Reads a bare constraint, or a whole spec with source tags. Raises ConstraintError."""
    if len(text) > MAX_LENGTH:
        raise ConstraintError(MAX_LENGTH, f"a constraint may be at most {MAX_LENGTH} characters long")
    try:
        items: list[Item] = _parser().parse(text).children
    except UnexpectedCharacters as error:
        raise ConstraintError(error.pos_in_stream or 0, f"{error.char!r} cannot appear here") from None
    except UnexpectedToken as error:
        ended = error.token.type == "$END"
        expected = " or ".join(phrase for name, phrase in _EXPECTED.items() if name in error.accepts)
        found = "the end" if ended else f'"{error.token}"'
        raise ConstraintError(
            len(text) if ended else error.token.start_pos or 0, f"expected {expected}, found {found}"
        ) from None
    if len(items) == 1 and not _is_entry(items[0]):
        return (Entry("", 0, _constraint(items[0], 1)),)
    entries: dict[str, Entry] = {}
    for item in items:
        entry = _entry(item)
        if entries.setdefault(entry.tag, entry) is not entry:
            raise _expected("each source tag once", item.children[0])
    return tuple(entries.values())


def valid_tag(text: str) -> bool:
    return bool(text and re.fullmatch(VALUE_PATTERN, text))


def scope(text: str) -> str | None:
    """NODE, RACK, ZONE or a label key with a prefix."""
    if text.upper() in SCOPES:
        return text.upper()
    return text if "/" in text and re.fullmatch(KEY_PATTERN, text) else None


def show(expr: Expr) -> str:
    match expr:
        case And(parts) | Or(parts):
            return f"{type(expr).__name__.upper()}({':'.join(map(show, parts))})"
        case In(key, values) | Not(In(key, values)):
            return f"{key.removeprefix(ATTRIBUTE)}{'!=' if isinstance(expr, Not) else '='}{','.join(sorted(values))}"
        case CompareVersion(key, sign, bound):
            return f"{key.removeprefix(ATTRIBUTE)}{sign}{bound}"
        case Count(where, whose, tag, least, most):
            target = tag if whose == "self" else f"{whose}/{tag}"
            keyword = {(1, MAX_NUMBER): "IN", (0, 0): "NOTIN"}.get((least, most))
            return f"{keyword},{where},{target}" if keyword else f"CARDINALITY,{where},{target},{least},{most}"
    raise TypeError(expr)


def _expected(what: str, found: Token) -> ConstraintError:
    return ConstraintError(found.start_pos or 0, f'expected {what}, found "{found[:80]}"')


def _is_entry(item: Item) -> bool:
    if item.data != "call":
        return False
    inner = item.children[1].children[0]
    return item.children[0].upper() not in ("AND", "OR") or (inner.data == "words" and inner.children[0].isdecimal())


def _entry(item: Item) -> Entry:
    if not _is_entry(item):
        raise _expected("a source tag with its count, such as web(3); join constraints with AND(a:b)", item.children[0])
    tag, inner, constraint = item.children
    first, *more = inner.children
    if more or first.data != "words" or len(first.children) > 1:
        raise _expected("AND or OR, or else a source tag with one number in its brackets", tag)
    return Entry(_tag(tag, tag), _number(first.children[0], 1), _constraint(constraint, 1) if constraint else ALWAYS)


def _constraint(item: Item, depth: int) -> Expr:
    head = item.children[0]
    if item.data == "words":
        return _tag_test(*item.children)
    if item.data == "test":
        return _attribute_test(*item.children)
    if head.upper() not in ("AND", "OR"):
        raise _expected("AND or OR", head)
    if depth > MAX_DEPTH:
        raise _expected(f"at most {MAX_DEPTH} levels of AND and OR", head)
    if item.children[2]:
        raise _expected('":" between constraints', item.children[2].children[0])
    parts = [_constraint(part, depth + 1) for part in item.children[1].children]
    return all_of(*parts) if head.upper() == "AND" else any_of(*parts)


def _tag_test(keyword: Token, *words: Token) -> Expr:
    kind = keyword.upper()
    if kind not in _TAG_TESTS:
        raise _expected("IN, NOTIN, CARDINALITY, AND(...), OR(...) or a test such as name=value", keyword)
    if len(words) < (4 if kind == "CARDINALITY" else 2):
        shape = f"{kind},SCOPE,TAG" + (",MIN,MAX" if kind == "CARDINALITY" else "")
        raise ConstraintError([keyword, *words][-1].end_pos or 0, f"expected more: the form is {shape}")
    if not (where := scope(words[0])):
        raise _expected("NODE, RACK, ZONE or a node label key with a prefix", words[0])
    targets, least, most = words[1:], *((1, MAX_NUMBER) if kind == "IN" else (0, 0))
    if kind == "CARDINALITY":
        targets, least = words[1:-2], _number(words[-2], 0)
        most = _number(words[-1], least)
    return all_of(*(Count(where, *_target(target), least, most) for target in targets))


def _target(word: Token) -> tuple[str, str]:
    whose, slash, tag = word.rpartition("/")
    if slash and not _NAMESPACE.fullmatch(whose):
        raise _expected("a tag, alone or after self/, not-self/, all/, app-id/ID/ or app-tag/TAG/", word)
    return whose or "self", _tag(tag, word)


def _attribute_test(name: Token, sign: Token, *values: Token) -> Expr:
    if not re.fullmatch(KEY_PATTERN, name):
        raise _expected("a label key", name)
    if sign in COMPARISONS:
        if len(values) > 1 or version(values[0]) is None:
            raise _expected(f"one integer or dotted version after {sign}", values[-1])
        return CompareVersion(ATTRIBUTE + name, str(sign), str(values[0]))
    for number, value in enumerate(values):
        if not re.fullmatch(VALUE_PATTERN, value):
            raise _expected("a label value", value)
        if 0 < number < len(values) - 1 and value.upper() in _TAG_TESTS and scope(values[number + 1]):
            raise _expected("a value; write a count as tag(3), and join constraints with AND(a:b)", value)
    test = one_of(ATTRIBUTE + name, map(str, values))
    return Not(test) if sign == "!=" else test


def _tag(text: str, word: Token) -> str:
    if not valid_tag(text):
        raise _expected("a tag of up to 63 letters, digits, dashes, dots and underscores", word)
    return str(text)


def _number(word: Token, least: int) -> int:
    if not (word.isdecimal() and len(word) <= 10 and least <= int(word) <= MAX_NUMBER):
        raise _expected(f"a whole number from {least}", word)
    return int(word)
