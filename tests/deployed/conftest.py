"""Heddle as its manifests run it: their arguments, environment and accounts, unprivileged, on a read-only disk."""

import itertools
import os
import sys

import pytest
import urllib3

from heddle.sandbox import binaries
from heddle.sandbox.cluster import sandbox
from heddle.sandbox.processes import Child
from tests.builders import namespace, node
from tests.e2e.harness import Cluster, eventually
from tests.tools import CHART, bubblewrap, helm_template

HOME = "heddle-system"
AGENT = ("--set=agent.enabled=true", "--set-json", r'agent.scripts={"probe":"#!/bin/sh\necho disk=ssd; echo odd=a b"}')
_network = f"127.{os.getpid() % 250 + 1}.{os.getpid() // 250 % 250}"
_addresses = (f"{_network}.{number}" for number in itertools.count(2))


class Deployed(Cluster):
    def __init__(self, plane):
        super().__init__(plane)
        self.addresses = {}

    def pods_of(self, component):
        listed = self.call(
            "GET", f"/api/v1/namespaces/{HOME}/pods?labelSelector=app.kubernetes.io/component={component}"
        )
        return [each for each in listed["items"] if each["status"]["phase"] == "Running"]

    def token(self, pod):
        name = pod["metadata"]["name"]
        return self.plane.kubectl(
            "-n",
            HOME,
            "create",
            "token",
            pod["spec"]["serviceAccountName"],
            "--bound-object-kind=Pod",
            f"--bound-object-name={name}",
        )

    def run(self, name, pod):
        """Do for one pod what a kubelet would."""
        (container,), (volume,), root = pod["spec"]["containers"], pod["spec"]["volumes"], self.plane.folder / name
        address = self.addresses.setdefault(name, next(_addresses))
        files = self.call("GET", f"/api/v1/namespaces/{HOME}/configmaps/{volume['configMap']['name']}")["data"]
        account = {"token": self.token(pod), "ca.crt": self.plane.certificate.read_text(), "namespace": HOME}
        mounts = []
        for target, contents in (
            (container["volumeMounts"][0]["mountPath"], files),
            ("/run/secrets/kubernetes.io/serviceaccount", account),
        ):
            folder = root / target.strip("/")
            folder.mkdir(parents=True, exist_ok=True)
            for file, text in contents.items():
                (folder / file).write_text(text)
                (folder / file).chmod(0o755)
            mounts += ["--ro-bind", folder, target]
        fields = {"status.podIP": address, "spec.nodeName": pod["spec"]["nodeName"]}
        env = {each["name"]: fields[each["valueFrom"]["fieldRef"]["fieldPath"]] for each in container["env"]}
        env |= {
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(self.plane.port),
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
        }
        jail = [
            bubblewrap(),
            "--unshare-user",
            "--uid",
            str(pod["spec"]["securityContext"]["runAsUser"]),
            "--cap-drop",
            "ALL",
            "--die-with-parent",
        ]
        jail += [
            "--ro-bind",
            "/",
            "/",
            "--tmpfs",
            "/etc",
            "--tmpfs",
            "/run",
            *mounts,
            "--remount-ro",
            "/etc",
            "--remount-ro",
            "/run",
            "--dev",
            "/dev",
            "--remount-ro",
            "/dev",
        ]
        arguments = [each.replace("$(POD_IP)", address) for each in container["args"]]
        self.plane.stop(name)
        self.plane.children[name] = Child(
            [*jail, sys.executable, "-m", "heddle", *arguments], self.plane.folder / f"{name}.log", env
        )
        if probe := container.get("readinessProbe"):
            eventually(lambda: self.plane.check() or self.probe(name, probe["httpGet"]["path"]) is not None, 60)

    def probe(self, name, path):
        try:
            reply = urllib3.request("GET", f"http://{self.addresses[name]}:8080{path}", retries=False)
        except urllib3.exceptions.HTTPError:
            return None
        return reply.data.decode() if reply.status == 200 else None


@pytest.fixture(scope="package")
def deployed():
    if sys.platform != "linux":
        pytest.skip("needs Linux namespaces")
    audit = [{"level": "Metadata", "userGroups": [f"system:serviceaccounts:{HOME}"]}]
    with sandbox(binaries.find(), [node("system")], taint_eviction=False, audit=audit) as plane:
        cluster = Deployed(plane)
        plane.kubectl(
            "apply", "--server-side", "--force-conflicts", "--warnings-as-errors", "-k", CHART.parent / "manifests"
        )
        plane.kubectl("apply", "--server-side", "--warnings-as-errors", "-f", "-", stdin=helm_template(*AGENT))
        for component, count in (("operator", 2), ("webhook", 2), ("agent", 1)):
            eventually(lambda: len(cluster.pods_of(component)) == count)  # noqa: B023
            cluster.run(component, cluster.pods_of(component)[0])
        # There is no pod network, so the Service names the webhook's address instead.
        service = {
            "type": "ExternalName",
            "externalName": cluster.addresses["webhook"],
            "clusterIP": None,
            "clusterIPs": None,
        }
        cluster.call("PATCH", f"/api/v1/namespaces/{HOME}/services/heddle-webhook", {"spec": service})
        cluster.create(namespace("spared", {"heddle.dev/exempt": "true"}))
        yield cluster
        print(*(child.log.read_text() for name, child in plane.children.items() if name in cluster.addresses))
