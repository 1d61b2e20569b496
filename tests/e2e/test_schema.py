"""The API server and Heddle's own models must refuse the same specs, for the same reason."""

import re

import pytest

from heddle.api.kinds import KINDS
from heddle.api.schema import explain
from tests.builders import attribute, expression, partition, policy, queue, resource, select, taint
from tests.e2e.harness import Cluster, RefusedError

ON_N = {"nodeNames": ["n"]}
REFUSED = [
    (resource("Partition", "p", {}), "needs nodeSelector or nodeNames"),
    (partition("p", nodeSelector={}), "empty selector"),
    (partition("p", nodeSelector={"matchLabels": {}}), "empty selector"),
    (partition("p", nodeSelector={"matchExpressions": [expression("a", "In")]}), "In and NotIn need values"),
    (partition("p", size="101%"), "size"),
    (partition("p", size=-1), "size"),
    (partition("p" * 64, **ON_N), "at most 63 characters"),
    (partition("default", **ON_N), "the default partition"),
    (partition("p", labels={"heddle.dev/partition": "q"}), "Heddle's own"),
    (partition("p", labels={"bad key": "x"}), "labels"),
    (partition("p", labels={"a": "bad value"}), "labels"),
    (partition("p", taints=[taint("a", "Sometimes")]), "effect"),
    (partition("p", taints=[taint("a"), taint("a", value="again")]), "(?i)duplicate"),
    (partition("p", allowShutOut=["agent"]), "allowShutOut"),
    (attribute("a", **ON_N), "needs attributes"),
    (attribute("a", attributes={"a": "b"}), "needs nodeSelector or nodeNames"),
    (attribute("a", attributes={"java": 1.8}, **ON_N), "string"),
    (resource("PlacementPolicy", "a", {"partition": "gpu"}), "a policy needs"),
    (policy("a", podSelector=select()), "empty selector"),
    (policy("a", namespaces=[]), "namespaces"),
    (policy("a", maxPer={"shelf": 2}), "maxPer"),
    (policy("a", maxPer={"node": 0}), "maxPer"),
    (partition("p", autoscaled=True, **ON_N), "autoscaled partition"),
    (partition("default", exclusive=False), "the default partition"),
    (queue("q", gpu=101), "capacity"),
    (queue("q", gpu="half"), "capacity"),
    (queue("q", gpu=[1]), "capacity"),
    (queue("q", gpu={}), "capacity"),
    (queue("q", gpu={"cpu": "many"}), "capacity"),
    (queue("q", gpu={"cpu": -1}), "capacity"),
    (queue("q", defaultPartition="gpu"), "one of partitions"),
    (queue("q", parent="default"), "cannot be a parent"),
    (queue("default", namespaces=["a"]), "no other admits"),
    (policy("a", tags=["a,b"]), "tags"),
    (policy("a", tolerations=[{"key": "a", "tolerationSeconds": 5}]), "needs effect NoExecute"),
    (policy("a", tolerations=[{"effect": "NoSchedule"}]), "needs operator Exists"),
]


@pytest.fixture(scope="module")
def api(plane):
    return Cluster(plane)


@pytest.mark.parametrize(("body", "message"), REFUSED)
def test_a_bad_spec_is_refused(api, body, message):
    with pytest.raises(RefusedError, match=message):
        api.call("POST", api.path(body["kind"]) + "?dryRun=All", body)
    kind = next(kind for kind in KINDS if kind.name == body["kind"])
    with pytest.raises(ValueError) as caught:  # noqa: PT011
        kind.compile(body["metadata"]["name"], body["spec"])
    assert re.search(message, explain(caught.value))


def test_kubectl_refuses_a_label_without_a_value_and_explains_the_fields(api):
    manifest = "apiVersion: heddle.dev/v1alpha1\nkind: Partition\nmetadata: {name: p}\nspec:\n  nodeSelector:"
    with pytest.raises(Exception, match="empty selector"):
        api.kubectl("apply", "-f", "-", stdin=manifest + " {matchLabels: {a: }}")
    assert "percentage" in api.kubectl("explain", "hpart.spec.size")


@pytest.mark.parametrize("text", ["NEAR,NODE,web", "IN,SHELF,web", "AND(a=1:b=2", "a=", "web(x)", ""])
def test_a_malformed_constraint_is_refused_at_apply(api, text):
    with pytest.raises(RefusedError, match="not a constraint"):
        api.call("POST", api.path("PlacementPolicy") + "?dryRun=All", policy("a", placement=text))
