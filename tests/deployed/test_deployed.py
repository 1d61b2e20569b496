"""These share one installation, and run in order."""

import base64
import json
import re
import subprocess
from datetime import timedelta

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from heddle.kube.certificates import self_signed
from heddle.kube.keyring import Keyring
from heddle.sandbox.nodes import gpu_class, gpu_slice
from tests import builders as b
from tests.builders import (
    GPU,
    PARTITION,
    QUEUE,
    attribute,
    daemon_set,
    namespace,
    node,
    partition,
    plain_pod,
    pod,
    policy,
    queue,
    taint,
    tolerate,
)
from tests.deployed.conftest import AGENT, HOME
from tests.e2e.harness import RefusedError, eventually, throughout
from tests.tools import CHART, helm_template

TENANT = {"Impersonate-User": "tenant"}
BLANKET = [{"operator": "Exists"}]
SECRET = f"/api/v1/namespaces/{HOME}/secrets/heddle-webhook"


@pytest.fixture(scope="module")
def cluster(deployed):
    """The tenant may do anything in the test's namespace, which neither partition is open to."""
    deployed.create(
        namespace("ml"),
        node("gpu", {"pool": "gpu"}, gpus=8),
        node("lab", {"pool": "lab"}, gpus=8),
        plain_pod("squatter", on="gpu"),
    )
    deployed.create(
        partition("gpu"),
        queue("ml", namespaces=["ml"], gpu=100),
        partition("lab", namespaces=["ml"]),
        policy("gpu", partition="gpu"),
    )
    deployed.kubectl("create", "role", "all", "--verb=*", "--resource=*.*")
    deployed.kubectl("create", "rolebinding", "all", "--role=all", "--user=tenant")
    deployed.kubectl("wait", "--for=condition=Ready", "heddle", "--all")
    eventually(
        lambda: (
            refusal(deployed, plain_pod("probe", tolerations=BLANKET), "?dryRun=All")
            and refusal(deployed, plain_pod("probe", on="gpu"), "?dryRun=All")
        )
    )
    return deployed


def refusal(cluster, body, query=""):
    try:
        cluster.call("POST", cluster.path("Pod") + query, body, TENANT)
    except RefusedError as error:
        return str(error)
    return ""


def test_the_main_job_runs(cluster):
    cluster.create(plain_pod("train", {"job": "gpu"}, gpus=1, namespace="ml"))
    eventually(lambda: cluster.node_of("train", "ml") == "gpu")
    stored = cluster.get("MutatingWebhookConfiguration", "heddle")
    assert (stored["webhooks"][0]["failurePolicy"], stored["metadata"]["ownerReferences"][0]["kind"]) == (
        "Fail",
        "ClusterRole",
    )
    assert cluster.get("Partition", "gpu")["status"]["trespassers"] == {
        "count": 1,
        "pods": [f"{cluster.namespace}/squatter"],
    }


def test_no_program_has_had_anything_to_complain_of(cluster):
    for name in ("operator", "webhook"):
        assert {json.loads(line)["level"] for line in cluster.plane.children[name].log.read_text().splitlines()} == {
            "info"
        }


def test_heddle_writes_no_field_that_git_owns(cluster):
    for kind in ("Partition", "Queue", "PlacementPolicy"):
        fields = [
            each
            for body in cluster.list(kind)
            for each in body["metadata"]["managedFields"]
            if each["manager"] == "heddle"
        ]
        assert {each["subresource"] for each in fields} == {"status"}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (plain_pod("p", tolerations=[taint(PARTITION, value="gpu")]), 'tolerates the taint of partition "gpu"'),
        (plain_pod("p", tolerations=[taint(PARTITION, value="lab")]), 'tolerates the taint of partition "lab"'),
        (plain_pod("p", tolerations=BLANKET), "tolerates the taint"),
        (plain_pod("p", tolerations=BLANKET, owner="DaemonSet/forged"), "tolerates the taint"),
        (pod("p", {PARTITION: "gpu"}, schedulerName="volcano", tolerations=[tolerate(PARTITION)]), "another scheduler"),
        (plain_pod("p", on="gpu"), "may not enter by nodeName"),
        (pod("p", on="lab", annotations={"kubernetes.io/config.mirror": "x"}), "may not enter by nodeName"),
        (plain_pod("p", on="not-yet"), "There is no node"),
        (pod("p", annotations={"heddle.dev/decision": '{"v":1}'}), "Only Heddle may"),
    ],
)
def test_a_tenant_cannot_create_a_pod_that_gets_around_a_partition(cluster, body, message):
    assert message in refusal(cluster, body)


@pytest.mark.parametrize(
    ("name", "labels", "fields", "reason"),
    [
        ("by-label", {PARTITION: "lab"}, {}, "PartitionForbidden"),
        ("by-policy", {"job": "gpu"}, {}, "QueueForbidden"),
        ("by-queue", {PARTITION: "gpu", QUEUE: "ml"}, {}, "QueueForbidden"),
        ("by-toleration", {}, {"tolerations": BLANKET, "nodeSelector": {"pool": "gpu"}}, "Unschedulable"),
    ],
)
def test_a_tenants_pod_that_reaches_heddle_waits(cluster, name, labels, fields, reason):
    cluster.create(pod(name, labels, **fields), headers=TENANT)
    assert cluster.waiting(name)["reason"] == reason


def test_a_tenant_cannot_change_a_pod_afterwards_or_bind_it(cluster):
    cluster.create(plain_pod("later", nodeSelector={"pool": "gpu"}), headers=TENANT)
    path, forged = cluster.path("Pod", "later"), {"metadata": {"annotations": {"heddle.dev/decision": "{}"}}}
    binding = {"metadata": {"name": "later"}, "target": {"name": "gpu"}}
    tolerations = cluster.get("Pod", "later")["spec"]["tolerations"]
    for method, where, body, message in (
        ("PATCH", path, {"spec": {"tolerations": tolerations + BLANKET}}, "tolerates the taint"),
        ("PATCH", path, forged, "Only Heddle may"),
        ("PATCH", f"{path}/status", forged, "Only Heddle may"),
        ("POST", f"{path}/binding", binding, "Only a scheduler"),
        ("POST", f"/api/v1/namespaces/{cluster.namespace}/bindings", binding, "Only a scheduler"),
    ):
        with pytest.raises(RefusedError, match=message):
            cluster.call(method, where, body, TENANT)


def test_daemon_sets_work_unless_they_ask_for_a_gpu_and_so_do_exempt_and_admitted_namespaces(cluster):
    cluster.create(
        daemon_set("logs", tolerations=BLANKET), daemon_set("miner", gpus=1, tolerations=BLANKET), headers=TENANT
    )
    assert set(cluster.wait_running(3, "logs").values()) == {"system", "gpu", "lab"}
    assert "tolerates the taint" in eventually(lambda: cluster.events("FailedCreate"))["miner"]
    cluster.create(
        plain_pod("a", tolerations=BLANKET, namespace="spared"), plain_pod("b", on="gpu", namespace="spared")
    )
    cluster.create(
        plain_pod("c", tolerations=[taint(PARTITION, value="lab")], namespace="ml"), plain_pod("d", on="system")
    )


def test_an_agent_changes_only_the_reported_attributes_of_its_own_node(cluster):
    eventually(lambda: cluster.labels("system").get("node.heddle.dev/disk") == "ssd")
    (own,) = (each for each in cluster.pods_of("agent") if each["spec"]["nodeName"] == "system")
    agent = {"Authorization": f"Bearer {cluster.token(own).strip()}"}
    for name, patch, message in (
        ("gpu", {"metadata": {"labels": {"node.heddle.dev/disk": "ssd"}}}, "its own node"),
        ("system", {"metadata": {"labels": {"pool": "gpu"}}}, "only the labels"),
        ("system", {"metadata": {"labels": {"kubernetes.io/hostname": None}}}, "only the labels"),
        ("system", {"metadata": {"annotations": {"heddle.dev/owned": "{}"}}}, "only the labels"),
        ("system", {"spec": {"unschedulable": True}}, "only the labels"),
    ):
        with pytest.raises(RefusedError, match=message):
            cluster.call("PATCH", cluster.path("Node", name), patch, agent)


def test_the_certificate_rotates_with_no_gap(cluster):
    def nudge(number):
        cluster.create(policy(f"nudge-{number}"))
        cluster.ready("PlacementPolicy", f"nudge-{number}")

    ring = Keyring.from_secret(cluster.call("GET", SECRET))
    # As if most of a year had passed: what is served has little time left.
    ageing = self_signed(f"heddle-webhook.{HOME}.svc", timedelta(days=9))
    cluster.call("PATCH", SECRET, {"data": Keyring(ageing, ring.following, ring.previous).data})
    nudge(1)
    rotated = Keyring.from_secret(cluster.call("GET", SECRET))
    assert (rotated.current, rotated.previous) == (ring.following, ageing.certificate)
    assert ring.following.certificate in base64.b64decode(ring.bundle)
    cluster.call("PATCH", SECRET, {"data": rotated._replace(previous=ring.current.certificate).data})
    nudge(2)
    throughout(lambda: not refusal(cluster, plain_pod("p", {"job": "gpu"}), "?dryRun=All"), 11)
    cluster.call(
        "PATCH", SECRET, {"data": {"previous.crt": None}}
    )  # only a replica that has changed over is trusted now
    nudge(3)
    throughout(lambda: not refusal(cluster, plain_pod("p", {"job": "gpu"}), "?dryRun=All"), 1)


def test_with_the_webhook_down_only_selected_pods_are_refused(cluster):
    cluster.kill("webhook")
    assert "failed calling webhook" in refusal(cluster, plain_pod("selected", {"job": "gpu"}))
    assert not refusal(cluster, plain_pod("unselected"))
    assert not refusal(cluster, pod("names-heddle", {"job": "gpu"}))
    cluster.run("webhook", cluster.pods_of("webhook")[1])


def test_each_rbac_rule_has_a_use(cluster):
    # Whatever the tests above have not made the operator do.
    cluster.create(
        b.storage_class("static", "kubernetes.io/no-provisioner"),
        b.volume("disk", "static"),
        b.storage_class("dynamic"),
    )
    for name in ("static", "dynamic"):
        cluster.create(b.claim(name, name), pod(name, volumes=b.mounts(name), nodeSelector={b.HOST: "system"}))
    cluster.create(
        node("x", {"x": "y"}),
        node("y"),
        plain_pod("expelled", on="x", namespace="spared"),
        plain_pod("drained", on="y"),
    )
    cluster.create(
        attribute("x", nodeNames=["x"], taints=[taint("x", "NoExecute")]), attribute("y", nodeNames=["y"], drain={})
    )
    cluster.create(policy("x", tolerations=[tolerate("x", 600)]))
    eventually(lambda: not cluster.get("Pod", "expelled", "spared"))  # or the next pod could get there before the taint
    cluster.ready("PlacementPolicy", "x")
    cluster.create(pod("granted", {"job": "x"}, nodeSelector={"x": "y"}))
    eventually(lambda: cluster.node_of("granted") and cluster.node_of("static") and not cluster.get("Pod", "drained"))
    cluster.create(gpu_class(), gpu_slice("system", 1), b.resource_claim("gpu", b.devices()))
    cluster.create(pod("claiming", resourceClaims=b.claiming("gpu")))
    eventually(lambda: cluster.node_of("claiming"))
    cluster.delete("Queue", "ml")
    cluster.delete("Partition", "lab")

    def unused():
        used = {
            ("heddle-operator", "resource.k8s.io", "resourceclaims/binding", "patch")
        }  # checked from Kubernetes 1.36
        for entry in map(json.loads, cluster.plane.audit_log.read_text().splitlines()):
            if ref := entry.get("objectRef"):
                assert entry["responseStatus"]["code"] != 403 or "heddle-agent" in entry["user"]["username"], entry[
                    "requestURI"
                ]
                resource = "/".join(filter(None, (ref["resource"], ref.get("subresource"))))
                verbs = {entry["verb"], *(["create"] if entry["responseStatus"]["code"] == 201 else [])}
                # A watch is logged only when it ends, and a pod is read only when a binding's outcome is in doubt.
                verbs |= {"watch"} if "list" in verbs else {"get"} if resource == "pods" else set()
                used |= {
                    (entry["user"]["username"].rpartition(":")[2], ref.get("apiGroup", ""), resource, verb)
                    for verb in verbs
                }
        return granted - used

    objects = [each for each in yaml.safe_load_all(helm_template(*AGENT)) if each]
    holder = {each["roleRef"]["name"]: each["subjects"][0]["name"] for each in objects if "roleRef" in each}
    rules = [(holder[each["metadata"]["name"]], rule) for each in objects for rule in each.get("rules", ())]
    granted = {
        (who, group, resource, verb)
        for who, rule in rules
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }
    eventually(lambda: unused() == set() or print(unused()), 10)


def test_the_dashboard_and_alerts_ask_only_for_metrics_that_are_served(cluster):
    samples = [
        sample
        for family in text_string_to_metric_families(cluster.probe("operator", "/metrics"))
        for sample in family.samples
    ]
    rendered = helm_template(
        "--set=monitoring.alerts=true,monitoring.grafanaDashboard=true,monitoring.serviceMonitor=true"
    )
    objects = {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(rendered) if each}
    queries = [
        panel["targets"][0]["expr"]
        for panel in json.loads(objects["ConfigMap", "heddle-dashboard"]["data"]["heddle.json"])["panels"]
    ]
    queries += [rule["expr"] for rule in objects["PrometheusRule", "heddle"]["spec"]["groups"][0]["rules"]]
    for query in queries:
        (name,) = re.findall(r"heddle_\w+", query)
        served = [sample.labels for sample in samples if sample.name == name]
        wanted = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query))) + re.findall(
            r'(\w+)[=!][=~]?"', query
        )
        assert served, name
        assert served[0].keys() >= set(wanted), query
    values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert values["heddle_partition_resource", "capacity", "gpu", GPU] == 8
    assert values["heddle_evictions_total", "Drained"] == 1
    assert cluster.probe("operator", "/healthz") == cluster.probe("webhook", "/healthz") == "ok\n"


def test_the_chart_renders_the_same_every_time_and_refuses_bad_values():
    assert helm_template(*AGENT) == helm_template(*AGENT)
    assert not re.search(r"lookup|helm\.sh/hook", "".join(path.read_text() for path in (CHART / "templates").iterdir()))
    for value in ("operator.replica=3", "agent.enabled=true"):
        with pytest.raises(subprocess.CalledProcessError):
            helm_template(f"--set={value}")
