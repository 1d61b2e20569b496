import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from heddle.model import quantity
from heddle.model.pod import decode_pod
from tests.builders import GPU, container, pod


def requests(status=None, **spec):
    return dict(decode_pod(json.dumps(pod("p", **spec) | {"status": status or {}}).encode()).requests.amounts)


def cpu(name, amount, **fields):
    return container(name, {"cpu": amount}, **fields)


@pytest.mark.parametrize(
    ("resource", "text", "amount"),
    [
        ("cpu", "1.5", 1500),
        ("cpu", "100u", 1),
        ("memory", "1.5Ki", 1536),
        ("memory", "12e3", 12_000),
        ("memory", "1E", quantity.MAX_AMOUNT),
        ("memory", "100m", 1),
        ("memory", "9007199254740991", 2**53 - 1),
    ],
)
def test_quantities_are_exact_and_round_up(resource, text, amount):
    assert quantity.amount(resource, text) == amount


@pytest.mark.parametrize("text", ["", "1K", "1_0", "NaN", "1 Gi", "\N{ARABIC-INDIC DIGIT ONE}"])
def test_a_malformed_quantity_is_refused(text):
    with pytest.raises(ValueError, match="not a quantity"):
        quantity.parse(text)


@given(st.sampled_from(["cpu", "memory", GPU]), st.integers(0, 2**50))
def test_a_shown_amount_reads_back(resource, amount):
    assert quantity.amount(resource, quantity.show(resource, amount)) == amount


def test_an_init_container_counts_at_its_peak():
    assert requests(initContainers=[cpu("a", 5), cpu("b", 2)], containers=[cpu("c", 1), cpu("d", 1)])["cpu"] == 5000


def test_a_sidecar_runs_beside_the_init_containers_after_it_and_beside_the_apps():
    sidecar = cpu("s", 2, restartPolicy="Always")
    assert requests(initContainers=[sidecar, cpu("i", 4)], containers=[cpu("c", 1)])["cpu"] == 6000
    assert requests(initContainers=[cpu("i", 4), sidecar], containers=[cpu("c", 1)])["cpu"] == 4000
    assert requests(initContainers=[cpu("i", 4), sidecar], containers=[cpu("c", 3)])["cpu"] == 5000


def test_pod_level_requests_replace_the_containers_and_overhead_adds():
    asked = requests(cpu=1, gpus=2, resources={"requests": {"cpu": "4"}}, overhead={"cpu": "250m"})
    assert asked == {"cpu": 4250, GPU: 2, "pods": 1}


def test_a_resizing_pod_holds_the_larger_size_unless_the_resize_is_infeasible():
    status = {"containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": "2"}}}]}
    assert requests(status, cpu=1)["cpu"] == 2000
    assert requests(status, cpu=9)["cpu"] == 9000
    assert (
        requests(status | {"conditions": [{"type": "PodResizePending", "reason": "Infeasible"}]}, cpu=9)["cpu"] == 2000
    )
