"""A user's view of the sandbox: create things, wait for things, start and kill the operator."""

import itertools
import json
import signal
import subprocess
import sys
import time

import urllib3

from heddle.model.resources import plural
from heddle.sandbox.processes import free_port
from tests.builders import namespace, taints_of

CLUSTER_SCOPED = {
    "Node": "v1",
    "PersistentVolume": "v1",
    "StorageClass": "storage.k8s.io/v1",
    "DeviceClass": "resource.k8s.io/v1",
    "ResourceSlice": "resource.k8s.io/v1",
    "Partition": "heddle.dev/v1alpha1",
    "NodeAttribute": "heddle.dev/v1alpha1",
    "PlacementPolicy": "heddle.dev/v1alpha1",
    "Queue": "heddle.dev/v1alpha1",
    "ValidatingAdmissionPolicyBinding": "admissionregistration.k8s.io/v1",
    "ValidatingAdmissionPolicy": "admissionregistration.k8s.io/v1",
    "ValidatingWebhookConfiguration": "admissionregistration.k8s.io/v1",
    "MutatingWebhookConfiguration": "admissionregistration.k8s.io/v1",
}
NAMESPACED = {
    "Pod": "v1",
    "PersistentVolumeClaim": "v1",
    "ResourceClaim": "resource.k8s.io/v1",
    "ResourceClaimTemplate": "resource.k8s.io/v1",
    "PodDisruptionBudget": "policy/v1",
    "Job": "batch/v1",
    "StatefulSet": "apps/v1",
    "Event": "v1",
    "DaemonSet": "apps/v1",
    "Deployment": "apps/v1",
}
VERSIONS = CLUSTER_SCOPED | NAMESPACED | {"Namespace": "v1", "PriorityClass": "scheduling.k8s.io/v1"}
_serial = itertools.count()


class RefusedError(Exception):
    pass


def eventually(check, timeout=30):
    """The first true result."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < deadline, f"still {result!r} after {timeout} s"
        time.sleep(0.05)
    return result


def throughout(check, seconds=1.5):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert check()
        time.sleep(0.1)


def condition(body, kind):
    return next((each for each in body.get("status", {}).get("conditions", []) if each["type"] == kind), {})


class Cluster:
    def __init__(self, plane):
        self.plane, self.namespace, self._namespaces = plane, f"test-{next(_serial)}", []
        self.webhook_url = f"https://127.0.0.1:{free_port()}"
        self._http = urllib3.PoolManager(ca_certs=plane.certificate, maxsize=8)
        self.create(namespace(self.namespace))

    def call(self, method, path, body=None, headers=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.plane.tokens['admin']}", "Content-Type": kind} | (headers or {})
        reply = self._http.request(method, self.plane.url + path, body=body and json.dumps(body), headers=headers)
        if reply.status == 404 and method in ("GET", "DELETE"):
            return None
        if reply.status >= 300:
            raise RefusedError(reply.json()["message"])
        return reply.json()

    def path(self, kind, name="", space=None):
        version = VERSIONS[kind]
        scope = f"/namespaces/{space or self.namespace}" if kind in NAMESPACED else ""
        return f"/{'api' if version == 'v1' else 'apis'}/{version}{scope}/{plural(kind)}/{name}".rstrip("/")

    def create(self, *objects, headers=None):
        """Returns the last one as it was stored."""
        for body in objects:
            stored = self.call("POST", self.path(body["kind"], space=body["metadata"].get("namespace")), body, headers)
            if body["kind"] == "Namespace":
                self._namespaces.append(body["metadata"]["name"])
        return stored

    def get(self, kind, name, space=None):
        return self.call("GET", self.path(kind, name, space))

    def list(self, kind):
        return self.call("GET", self.path(kind))["items"]

    def patch(self, kind, name, patch):
        return self.call("PATCH", self.path(kind, name), patch)

    def delete(self, kind, *names):
        for name in names:
            self.call("DELETE", self.path(kind, name))

    def kubectl(self, *arguments, stdin=None):
        return self.plane.kubectl("-n", self.namespace, *arguments, stdin=stdin)

    def heddle(self, *arguments, stdin=None, kubeconfig=None):
        flags = ["--kubeconfig", kubeconfig or self.plane.kubeconfig, "-n", self.namespace]
        command = [sys.executable, "-m", "heddle", *flags, *arguments]
        return subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)

    def ask(self, *arguments, stdin=None):
        """What a command answers with `-o json`."""
        done = self.heddle(*arguments, "-o", "json", stdin=stdin)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def labels(self, node):
        return self.get("Node", node)["metadata"]["labels"]

    def taints(self, node):
        return taints_of(self.get("Node", node))

    def node_of(self, pod, space=None):
        return self.get("Pod", pod, space)["spec"].get("nodeName")

    def running(self, prefix=""):
        """The node of each running pod whose name starts so."""
        pods = [pod for pod in self.list("Pod") if pod["metadata"]["name"].startswith(prefix)]
        assert not [pod["status"]["reason"] for pod in pods if "reason" in pod["status"]], "a kubelet rejected a pod"
        alive = (
            pod for pod in pods if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
        )
        return {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in alive}

    def wait_running(self, count, prefix="", timeout=30):
        eventually(lambda: len(self.running(prefix)) == count, timeout)
        return self.running(prefix)

    def waiting(self, pod, text=""):
        """The pod's condition, once its message has this text."""

        def shown():
            found = condition(self.get("Pod", pod), "PodScheduled")
            return found.get("status") == "False" and text in found["message"] and found

        return eventually(shown)

    def ready(self, kind, name, reason="Applied"):
        """The resource's Ready condition, once it is up to date and has this reason."""

        def shown():
            body = self.get(kind, name)
            found = condition(body, "Ready")
            return (found.get("reason"), found.get("observedGeneration")) == (
                reason,
                body["metadata"]["generation"],
            ) and found

        return eventually(shown)

    def events(self, reason):
        return {
            each["involvedObject"]["name"]: each["message"] for each in self.list("Event") if each["reason"] == reason
        }

    def start(self, *flags, webhook=False, config=None, name="heddle", until="running"):
        flags += (f"--webhook-url={self.webhook_url}",) if webhook else ()
        flags += ("--config", self.plane.write("config.yaml", json.dumps(config))) if config else ()
        log = self.plane.folder / f"{name}.log"
        seen = len(log.read_text()) if log.exists() else 0
        child = self.plane.start_heddle(*flags, name=name)
        eventually(lambda: f'"event": "{until}"' in log.read_text()[seen:] or not child.running)
        assert child.running, child.tail()
        return child

    def kill(self, name="heddle"):
        self.plane.stop(name)

    def stop(self, name="heddle"):
        assert self.plane.children.pop(name).stop(signal.SIGTERM) == 0

    def writes(self):
        """Every write that Heddle has sent, but those to its Lease and the question who it is."""
        entries = map(json.loads, self.plane.audit_log.read_text().splitlines())
        return [
            f"{each['verb']} {each['requestURI']}"
            for each in entries
            if each["objectRef"]["resource"] not in ("leases", "selfsubjectreviews")
        ]

    def clean_up(self):
        """Returns the operators' logs."""
        for name in [name for name in self.plane.children if name.startswith("heddle")]:
            self.kill(name)
        for space in self._namespaces:
            for kind in sorted(NAMESPACED.keys() - {"Event"}, key=lambda kind: kind == "Pod"):
                self.call(
                    "DELETE", self.path(kind, space=space), {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
                )
            self.delete("Namespace", space)
        for kind in CLUSTER_SCOPED:
            self.call("DELETE", self.path(kind))
        eventually(
            lambda: (
                not [
                    self.call(
                        "DELETE",
                        self.path("Pod", each["metadata"]["name"], each["metadata"]["namespace"]),
                        {"gracePeriodSeconds": 0},
                    )
                    for each in self.call("GET", "/api/v1/pods")["items"]
                ]
            )
        )
        logs = sorted(self.plane.folder.glob("heddle*.log"))
        text = "".join(log.read_text() for log in logs)
        for log in logs:
            log.unlink()
        return text
