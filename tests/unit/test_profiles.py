import pytest

from heddle.api.config import Config
from heddle.api.schema import explain
from heddle.engine.profiles import build_profiles
from tests.builders import PARTITION, node, partition, pod
from tests.unit.world import World


def built(**profile):
    return build_profiles(Config.model_validate({"profiles": [profile]}))["heddle"]


def named(*names, weight=0):
    return [{"name": name, "weight": weight} for name in names]


def test_the_default_weights_are_kube_schedulers():
    weights = {
        "TaintToleration": 3,
        "NodeAffinity": 2,
        "PodTopologySpread": 2,
        "InterPodAffinity": 2,
        "ImageLocality": 1,
    }
    assert built().weights.items() >= weights.items()


def test_a_weight_at_the_point_beats_multi_points_and_an_omitted_one_is_1():
    plugins = {
        "multiPoint": {"enabled": named("ImageLocality", "NodeAffinity", weight=7)},
        "score": {"enabled": named("NodeAffinity")},
    }
    assert built(plugins=plugins).weights.items() >= {"ImageLocality": 7, "NodeAffinity": 1}.items()


def test_disabling_at_one_point_leaves_the_others():
    profile = built(plugins={"score": {"disabled": named("*"), "enabled": named("NodeResourcesFit")}})
    assert {plugin.name for plugin in profile.score} == {"NodeResourcesFit", "Extenders"}
    assert "NodeAffinity" in [plugin.name for plugin in profile.filter]


def test_no_wildcard_switches_partitions_off():
    plugins = {
        "multiPoint": {"disabled": named("*"), "enabled": named("PrioritySort", "DefaultBinder")},
        "filter": {"disabled": named("*")},
    }
    world = World(node("gpu", {"pool": "gpu"}), partition("gpu"), config={"profiles": [{"plugins": plugins}]})
    assert world.add(pod("out"), pod("in", {PARTITION: "gpu"})).placed() == {"in": "gpu"}


def test_a_file_written_for_kube_scheduler_is_taken_as_it_is():
    args = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "DefaultPreemptionArgs",
        "minCandidateNodesAbsolute": 100,
    }
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "parallelism": 16,
        "leaderElection": {"leaderElect": True},
        "percentageOfNodesToScore": 0,
        "profiles": [
            {
                "schedulerName": "heddle",
                "plugins": {"preFilter": {"enabled": named("NodePorts")}, "bind": {}, "permit": None},
                "pluginConfig": [
                    {"name": "DefaultPreemption", "args": args},
                    {"name": "DynamicResources", "args": {"filterTimeout": "10s"}},
                ],
            }
        ],
    }
    assert World(node("n"), pod("p"), config=config).node_of("p") == "n"


def test_a_sample_of_the_nodes_may_miss_the_best():
    nodes = [node("best", cpu=1000), *(node(f"n{number}", cpu=2) for number in range(300))]

    def chosen(percentage):
        config = {"percentageOfNodesToScore": percentage}
        return {World(*nodes, pod("p", cpu=1), config=config, seed=seed).node_of("p") == "best" for seed in range(6)}

    assert (chosen(100), chosen(5)) == ({True}, {True, False})


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        ({"plugin": {}}, 'profiles.0: unknown key "plugin" (did you mean "plugins"?)'),
        (
            {"plugins": {"score": {"enabled": named("NodeAfinity")}}},
            'unknown plugin "NodeAfinity" (did you mean "NodeAffinity"?)',
        ),
        ({"plugins": {"filter": {"disabled": named("PodFitsResources")}}}, "use NodeResourcesFit"),
        ({"plugins": {"score": {"enabled": named("LeastRequestedPriority")}}}, "scoringStrategy LeastAllocated"),
        ({"plugins": {"filter": {"disabled": named("Partition")}}}, "cannot be disabled"),
        ({"plugins": {"score": {"enabled": named("NodeAffinity", "NodeAffinity")}}}, "enabled twice"),
        ({"plugins": {"queueSort": {"disabled": named("*")}}}, "exactly one queueSort"),
        ({"plugins": {"bind": {"disabled": named("*")}}}, "needs a bind plugin"),
        (
            {"pluginConfig": [{"name": "NodeResourcesFit", "args": {"scoringStrategie": {}}}]},
            'did you mean "scoringStrategy"',
        ),
        ({"pluginConfig": [{"name": "NodePorts", "args": {"a": 1}}]}, "takes no arguments"),
    ],
)
def test_a_faulty_profile_is_refused_with_its_cause(profile, message):
    with pytest.raises(ValueError) as caught:  # noqa: PT011
        built(**profile)
    assert message in explain(caught.value)
