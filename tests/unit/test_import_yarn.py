from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from heddle.cli import main
from tests.builders import node
from tests.unit.world import World

EXAMPLE = (Path(__file__).parents[2] / "examples/yarn/capacity-scheduler.xml").read_text()


def run(xml):
    return CliRunner().invoke(main, ["import", "yarn", "-"], input=xml)


def configuration(settings):
    properties = (
        f"<property><name>yarn.scheduler.capacity.root.{key}</name><value>{value}</value></property>"
        for key, value in settings.items()
    )
    return f"<configuration>{''.join(properties)}</configuration>"


def specs(xml):
    return {each["metadata"]["name"]: each["spec"] for each in yaml.safe_load_all(run(xml).stdout)}


def test_the_example_is_carried_over_and_what_is_not_is_named():
    assert specs(EXAMPLE) == {
        "gpu": {"nodeSelector": {"matchLabels": {"yarn-label": "GPU"}}},
        "default": {"partitions": {"default": {"capacity": 25}}},
        "engineering": {"partitions": {"default": {"capacity": 75, "maxCapacity": 90}, "gpu": {"capacity": 100}}},
        "training": {
            "parent": "engineering",
            "namespaces": ["training"],
            "partitions": {
                "default": {"capacity": 75},
                "gpu": {"capacity": {"nvidia.com/gpu": 48, "memory": "4096Mi"}},
            },
            "defaultPartition": "gpu",
            "ordering": "Fair",
        },
        "batch-jobs": {
            "parent": "engineering",
            "namespaces": ["batch-jobs"],
            "partitions": {"default": {"capacity": 25}},
            "maxRunningApps": 20,
            "stopped": True,
        },
    }
    lost = [line for line in run(EXAMPLE).stderr.splitlines() if line.startswith("not carried over")]
    assert lost == ["not carried over: yarn.scheduler.capacity.root.Engineering.batch_jobs.user-limit-factor=2"]


@pytest.mark.parametrize(
    "saved",
    [
        EXAMPLE.encode("utf-8-sig"),
        EXAMPLE.encode("utf-16"),
        "\n" + EXAMPLE.replace("\n", "\r\n"),
        EXAMPLE.replace("<value>", "<value>\n "),
    ],
    ids=range(4),
)
def test_the_file_as_people_save_it_gives_the_same(saved):
    assert specs(saved) == specs(EXAMPLE)


def test_thirds_never_add_up_to_more_than_the_whole():
    xml = configuration({"queues": "a,b,c"} | {f"{name}.capacity": "33.34" for name in "abc"})
    world = World(node("n", cpu=3000), *yaml.safe_load_all(run(xml).stdout))
    assert world.status("Queue", "a").items() >= {"reason": "Applied", "guaranteed": "1000 CPU"}.items()


def test_queues_with_one_name_are_told_apart_by_their_paths():
    weights = {f"{path}.capacity": "1w" for path in ("a", "b", "a.dev", "a.default", "b.dev")}
    assert specs(configuration({"queues": "a,b", "a.queues": "dev,default", "b.queues": "dev"} | weights)).keys() == {
        "a",
        "b",
        "a-dev",
        "b-dev",
        "a-default",
    }


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        ("<configuration>", "not well-formed XML"),
        ("<allocations/>", "expected a <configuration>"),
        (configuration({}), "defines no queue"),
        (configuration({"queues": "a,b", "a.capacity": 60, "b.capacity": 60}), "add up to 120"),
        (configuration({"queues": "a", "a.capacity": 60}), "add up to 60"),
        (configuration({"queues": "a,b", "a.capacity": 60, "b.capacity": "1w"}), "mix percentages"),
        (configuration({"queues": "a", "a.capacity": "half"}), 'root.a has "half"'),
        (
            configuration(
                {
                    "queues": "a",
                    "a.capacity": 100,
                    "a.accessible-node-labels": "",
                    "a.queues": "b",
                    "a.b.accessible-node-labels": "x",
                }
            ),
            "root.a.b has access",
        ),
    ],
)
def test_a_faulty_file_gives_one_line_and_no_resources(xml, message):
    result = run(xml)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert message in result.stderr
