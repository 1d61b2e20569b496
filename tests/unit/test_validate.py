import json

import pytest
from click.testing import CliRunner

from heddle.cli import main
from tests.builders import partition, policy, queue

CLEAN = """apiVersion: heddle.dev/v1alpha1
kind: Partition
metadata: {name: gpu}
spec:
  nodeNames: [a]
  exclusiv: true
"""


def validate(data):
    return CliRunner().invoke(main, ["validate", "-f", "-"], input=data)


def test_a_misspelt_field_has_its_line_and_a_suggestion():
    result = validate(CLEAN)
    assert result.exit_code == 1
    assert "standard input:6" in result.output
    assert "exclusive" in result.output


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN + "---\n---\n# nothing\n",
        CLEAN + "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: other}\n",
    ],
)
def test_files_as_people_save_them_read_alike(data):
    assert validate(data).output == validate(CLEAN).output


@pytest.mark.parametrize(
    ("items", "fault"),
    [
        ([partition("gpu"), policy("p", partition="gpu")], "0 faults in 2"),
        ([policy("p", partition="gpu")], '"gpu"'),
        ([partition("gpu"), queue("a", gpu=60), queue("b", gpu=60)], "more than 100%"),
        ([partition("gpu"), partition("gpu", exclusive=False)], "1 fault"),
    ],
)
def test_resources_are_checked_against_each_other(items, fault):
    assert fault in validate(json.dumps({"apiVersion": "v1", "kind": "List", "items": items})).output


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("", "no objects"),
        ("a: [", "not valid YAML"),
        (CLEAN * 2, "given twice"),
        ("[" * 99, "levels"),
        ("&a [*a]", "levels"),
    ],
)
def test_what_cannot_be_read_gets_one_line(data, cause):
    (line,) = validate(data).output.splitlines()
    assert cause in line
