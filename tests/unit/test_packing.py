import random
from itertools import product

import pytest

from tests.builders import HOST, expression, node, plain_pod, pod, prefer_nodes, spread
from tests.unit.world import World


def having_seen(*nodes, **typical):
    """A cluster whose usual pod is known from some that ran elsewhere."""
    return World(
        node("past", unschedulable=True),
        *nodes,
        *(plain_pod(f"seen{number}", on="past", **typical) for number in range(20)),
    )


def test_a_pod_goes_where_it_leaves_enough_cpu_for_the_other_gpus():
    world = having_seen(node("tight", cpu=20, gpus=2), node("roomy", cpu=64, gpus=4), gpus=1, cpu=8)
    assert world.add(pod("hungry", gpus=1, cpu=16)).node_of("hungry") == "roomy"


def test_a_small_pod_does_not_break_up_a_node_that_large_ones_need():
    world = having_seen(node("whole", gpus=4), node("spare", gpus=6), gpus=4)
    assert world.add(pod("small", gpus=1)).node_of("small") == "spare"


def test_a_pod_that_can_go_anywhere_leaves_scarce_models_to_those_that_need_them():
    world = having_seen(
        node("t4", {"model": "t4"}, gpus=2), node("other", gpus=8), gpus=1, nodeSelector={"model": "t4"}
    )
    assert world.add(pod("any", gpus=1)).node_of("any") == "other"


def test_cpu_pods_keep_off_gpu_nodes_where_they_can_and_still_spread():
    world = World(node("a", cpu=4), node("b", cpu=4), node("gpu", cpu=96, gpus=8)).add(pod("p", cpu=2), pod("q", cpu=2))
    assert sorted(world.placed().values()) == ["a", "b"]
    assert world.add(pod("large", cpu=4)).node_of("large") == "gpu"


def test_the_faintest_preference_outweighs_packing():
    world = World(node("cpu"), node("gpu", {"disk": "ssd"}, gpus=8), node("gpu2", gpus=8))
    assert (
        world.add(pod("p", cpu=1, affinity=prefer_nodes(expression("disk", "Exists"), weight=1))).node_of("p") == "gpu"
    )
    apart = {"gpus": 1, "topologySpreadConstraints": [spread(HOST, {"app": "x"}, when="ScheduleAnyway")]}
    assert (
        len(set(world.add(pod("x1", {"app": "x"}, **apart), pod("x2", {"app": "x"}, **apart)).placed("x").values()))
        == 2
    )


@pytest.mark.parametrize("seed", range(5))
def test_the_chosen_node_strands_the_fewest_gpus_by_a_plain_count(seed):
    def stranded(gpus, cpu):
        missed = sum(shape[0] for shape in shapes if shape[0] > gpus or shape[1] > cpu)
        return gpus * missed / sum(shape[0] for shape in shapes)

    def sized(gpus, cpu):
        return {"gpus": gpus, "cpu": f"{cpu * 1024}m"}  # shapes are rounded to five bits

    rng = random.Random(seed)
    shapes = rng.sample(list(product((1, 2, 4, 8), range(1, 17))), 60)
    free = {f"n{number}": (rng.randint(1, 8), rng.randint(16, 24)) for number in range(30)}
    gated = [pod(f"p{gpus}-{cpu}", **sized(gpus, cpu), schedulingGates=[{"name": "no"}]) for gpus, cpu in shapes]
    world = World(*(node(name, **sized(*size)) for name, size in free.items()), *gated)
    for gpus, cpu in shapes[:10]:
        harm = {
            name: stranded(left[0] - gpus, left[1] - cpu) - stranded(*left)
            for name, left in free.items()
            if left[0] >= gpus and left[1] >= cpu
        }
        chosen = world.edit("Pod", f"p{gpus}-{cpu}", {"spec": {"schedulingGates": None}}).node_of(f"p{gpus}-{cpu}")
        assert harm.get(chosen) == pytest.approx(min(harm.values(), default=None), abs=1e-3)
        if chosen:
            free[chosen] = (free[chosen][0] - gpus, free[chosen][1] - cpu)
