"""Reclaim beside Kubernetes' own Job and disruption controllers, and admission."""

import pytest

from heddle.model import names
from tests.builders import PARTITION, QUEUE, container, gang, job_of, node, partition, pod, policy, queue, select
from tests.e2e.harness import RefusedError, eventually, throughout


def of(team, **labels):
    return {PARTITION: "gpu", QUEUE: team} | labels


def shared(cluster, nodes, **spec):
    pool = (node(f"n{number}", {"pool": "gpu"}, gpus=8) for number in range(nodes))
    cluster.create(*pool, partition("gpu", reclaim=True, **spec), queue("a", gpu=0), queue("b", gpu=100))


@pytest.mark.parametrize("as_gang", [False, True])
def test_a_default_job_is_reclaimed_three_times_and_then_completes(cluster, as_gang):
    shared(cluster, 6)
    if as_gang:
        cluster.create(policy("whole", gang={}))
    cluster.start()
    template = pod("", of("a", job="whole"), gpus=4, terminationGracePeriodSeconds=1)
    made = cluster.create(job_of("train", template, parallelism=12, completions=12, completionMode="Indexed"))
    for number in range(3):
        cluster.wait_running(12, "train")
        cluster.create(*gang(f"owner{number}", 6, labels=of("b"), gpus=8))
        cluster.delete("Pod", *cluster.wait_running(6, "owner"))
    # After 36 counted failures, the controller would wait for minutes, had the Job survived them.
    for name in cluster.wait_running(12, "train", timeout=8):
        cluster.call("PATCH", cluster.path("Pod", name) + "/status", {"status": {"phase": "Succeeded"}})
    eventually(lambda: cluster.get("Job", "train")["status"].get("completionTime"))
    job = cluster.get("Job", "train")
    assert (job["status"].get("failed", 0), job["spec"], job["metadata"]["generation"]) == (0, made["spec"], 1)
    assert len(cluster.events("Reclaimed")) == 36


def test_a_budget_is_named_and_then_overridden_without_failing_the_job(cluster):
    shared(cluster, 1, overrideBudgetsAfter="4s")
    guard = {"kind": "PodDisruptionBudget", "metadata": {"name": "mine"}}
    cluster.create(guard | {"spec": {"selector": select(app="x"), "minAvailable": 1}})
    cluster.create(job_of("guarded", pod("", of("a", app="x"), gpus=8), backoffLimit=0))
    cluster.start()
    (victim,) = cluster.wait_running(1, "guarded")
    eventually(lambda: cluster.get("PodDisruptionBudget", "mine")["status"]["currentHealthy"])
    cluster.create(pod("owner", of("b"), gpus=8))
    cluster.waiting("owner", f"PodDisruptionBudget {cluster.namespace}/mine does not allow it")
    cluster.wait_running(1, "owner")
    assert victim in eventually(lambda: cluster.events("BudgetOverridden"))
    cluster.delete("Pod", "owner")
    cluster.wait_running(1, "guarded")


def test_a_pod_that_was_not_evicted_after_all_is_counted_by_its_job(cluster):
    cluster.create(node("n"), job_of("j", pod("")))
    cluster.start()
    (name,) = cluster.wait_running(1)
    cluster.kill()
    cluster.patch("Pod", name, {"metadata": {"finalizers": [], "annotations": {names.UNTRACKED: "true"}}})
    cluster.start()
    eventually(lambda: cluster.get("Pod", name)["metadata"].get("finalizers"))
    cluster.call("PATCH", cluster.path("Pod", name) + "/status", {"status": {"phase": "Succeeded"}})
    eventually(lambda: cluster.get("Job", "j")["status"].get("completionTime"))


def test_a_pod_whose_bindings_admission_refuses_evicts_only_once(cluster):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}
    checks = [{"expression": "object.metadata.name != 'cursed'", "message": "not this one"}]
    head = {"metadata": {"name": "curse"}}
    cluster.create(
        head
        | {
            "kind": "ValidatingAdmissionPolicy",
            "spec": {"matchConstraints": {"resourceRules": [rule]}, "validations": checks},
        },
        head
        | {"kind": "ValidatingAdmissionPolicyBinding", "spec": {"policyName": "curse", "validationActions": ["Deny"]}},
    )
    shared(cluster, 1)
    cluster.create(job_of("healthy", pod("", of("a"), gpus=8)))
    cluster.start()
    cluster.wait_running(1, "healthy")
    cluster.create(pod("cursed", of("b"), gpus=8))
    cluster.waiting("cursed", "refuses to bind it")
    survivor = cluster.wait_running(1, "healthy")
    throughout(lambda: cluster.running("healthy") == survivor, 7)
    cluster.delete("ValidatingAdmissionPolicyBinding", "curse")
    cluster.wait_running(1, "cursed")


def test_a_resize_past_the_queues_maximum_is_refused(cluster):
    def resize(cpus):
        patch = {"spec": {"containers": [container(requests={"cpu": cpus})]}}
        headers = {"Content-Type": "application/strategic-merge-patch+json"}
        cluster.call("PATCH", cluster.path("Pod", "p") + "/resize", patch, headers)

    cluster.create(node("n", cpu=128), queue("q", default=(1, {"cpu": 4})), pod("p", cpu=1))
    cluster.start(webhook=True)
    eventually(lambda: cluster.get("Queue", "q").get("status", {}).get("used") == "1 CPU")
    with pytest.raises(RefusedError, match='Queue "q" uses 1 cpu of its maximum of 4'):
        resize(64)
    resize(4)
