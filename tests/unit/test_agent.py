import asyncio

import pytest

from heddle.agent.formats import ProviderError, read_attributes
from heddle.agent.providers import File, Script


@pytest.mark.parametrize(
    "text",
    [
        "a=x\nb=1.8\n",
        "# facts\r\n a = x \r\n\r\nb=1.8",
        "a,STRING,x:b,STRING,1.8\n",
        "probing...\ndebug=1\nNODE_ATTRIBUTE:a,STRING,x\n  NODE_ATTRIBUTE:b,STRING,1.8\n",
    ],
)
def test_every_format_gives_the_same(text):
    assert read_attributes(text) == {"a": "x", "b": "1.8"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a=1\noops", "line 2: expected name=value"),
        ("a,INT,1", "expected name=value"),
        ("a=1\na=2", "different value"),
        ("x/y=1", "not a name"),
    ],
)
def test_a_malformed_line_fails_the_run(text, message):
    with pytest.raises(ProviderError, match=message):
        read_attributes(text)


@pytest.mark.parametrize(
    ("body", "message"),
    [("echo a=1; exit 3", "status 3"), ("sleep 60 & sleep 60", "did not finish"), ("yes a=1", "more than 65536 bytes")],
)
def test_a_script_that_fails_hangs_or_floods_is_stopped(tmp_path, body, message):
    script = tmp_path / "probe"
    script.write_text(f"#!/bin/sh\n{body}\n")
    script.chmod(0o755)
    with pytest.raises(ProviderError, match=message):
        asyncio.run(Script(script).attributes(timeout=0.5 if "sleep" in body else 30))


def test_a_byte_order_mark_is_no_part_of_the_first_name(tmp_path):
    (tmp_path / "facts").write_text("a=1", encoding="utf-8-sig")
    assert asyncio.run(File(tmp_path / "facts").attributes(timeout=30)) == {"a": "1"}
