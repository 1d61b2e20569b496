"""A real etcd, API server, controller manager and kube-scheduler on loopback, in a temporary folder."""

import json
import secrets
import shutil
import ssl
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from types import TracebackType
from typing import Self

from heddle.kube.certificates import self_signed
from heddle.model.wire import Json
from heddle.sandbox.binaries import SandboxError
from heddle.sandbox.processes import Child, free_port

# By the name of their token. All may do anything.
_USERS = {
    "admin": "admin",
    "heddle": "heddle",
    "heddle-rotated": "heddle",
    "controller-manager": "system:kube-controller-manager",
}
_START_TIMEOUT = 120
_UNLIMITED = 10_000  # requests a second


class ControlPlane:
    """Entering it starts etcd and the API server; the other two are started on demand."""

    def __init__(self, binaries: Path, *, audit: Sequence[Json] = (), data: Path | None = None) -> None:
        """`audit` has the policy rules for `audit_log`. `data` is an etcd folder to start from a copy of."""
        self.binaries, self._audit, self._data = binaries, audit, data
        self.children: dict[str, Child] = {}

    def __enter__(self) -> Self:
        self.folder = Path(tempfile.mkdtemp(prefix="heddle-sandbox-"))
        self.audit_log = self.folder / "audit.log"
        try:
            if self._data:
                shutil.copytree(self._data, self.folder / "etcd")
            self._write_credentials()
            self._start_etcd()
            self.start_api_server()
        except BaseException:
            self.__exit__(None, None, None)
            raise
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        for name in reversed(list(self.children)):
            self.stop(name)
        shutil.rmtree(self.folder)

    def stop(self, program: str) -> None:
        if child := self.children.pop(program, None):
            child.stop()

    def write_kubeconfig(self, name: str, token: str, server: str | None = None) -> Path:
        cluster = {"server": server or self.url, "certificate-authority": str(self.certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "heddle-sandbox",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "heddle-sandbox", "context": {"cluster": "sandbox", "user": name}}],
        }
        return self.write(f"{name}.kubeconfig", json.dumps(config))

    def write(self, name: str, text: str) -> Path:
        (self.folder / name).write_text(text)
        return self.folder / name

    def kubectl(self, *arguments: str | Path, stdin: str | None = None) -> str:
        command = [self.binaries / "kubectl", "--kubeconfig", self.kubeconfig, "--cache-dir", self.folder, *arguments]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
        if done.returncode:
            raise SandboxError(done.stderr.strip())
        return done.stdout

    def start_api_server(self) -> None:
        self._start(
            "kube-apiserver",
            f"--etcd-servers={self._etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self.port}",
            f"--tls-cert-file={self.certificate}",
            f"--tls-private-key-file={self.key}",
            f"--token-auth-file={self.folder}/tokens.csv",
            "--anonymous-auth=false",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self.key}",
            f"--service-account-signing-key-file={self.key}",
            "--service-cluster-ip-range=10.96.0.0/16",
            # Simulated nodes are ready from the start, and their pods need no token.
            "--disable-admission-plugins=TaintNodesByCondition,ServiceAccount",
            "--allow-privileged=true",
            *self._audit_flags(),
        )
        self._wait_until_ready()

    def start_controller_manager(self, *, taint_eviction: bool = True) -> None:
        self._start(
            "kube-controller-manager",
            f"--kubeconfig={self.write_kubeconfig('controller-manager', self.tokens['controller-manager'])}",
            f"--controllers=*{'' if taint_eviction else ',-taint-eviction-controller'}",
            "--leader-elect=false",
            "--secure-port=0",
            "--use-service-account-credentials",
            f"--root-ca-file={self.certificate}",
            f"--flex-volume-plugin-dir={self.folder}/flex",
            f"--kube-api-qps={_UNLIMITED}",
            f"--kube-api-burst={_UNLIMITED}",
            # Simulated nodes send no heartbeats.
            "--node-monitor-grace-period=8760h",
            "--node-startup-grace-period=8760h",
        )

    def start_scheduler(self, config: Json | None = None, *flags: str) -> Child:
        settings = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": False},
            "clientConnection": {"kubeconfig": str(self.kubeconfig), "qps": _UNLIMITED, "burst": _UNLIMITED},
        }
        path = self.write("kube-scheduler.json", json.dumps(settings | (config or {})))
        return self._start("kube-scheduler", f"--config={path}", "--secure-port=0", *flags)

    def start_heddle(self, *flags: str | Path, name: str = "heddle", env: Mapping[str, str] | None = None) -> Child:
        self.stop(name)
        kubeconfig = self.write_kubeconfig("heddle", self.tokens["heddle"])
        command: list[str | Path] = [sys.executable, "-m", "heddle", "run", "--kubeconfig", kubeconfig, *flags]
        self.children[name] = Child(command, self.folder / f"{name}.log", env)
        return self.children[name]

    def check(self) -> None:
        for name, child in self.children.items():
            if not child.running:
                raise SandboxError(f"{name} stopped:\n{child.tail()}")

    def _start(self, program: str, *flags: str) -> Child:
        self.stop(program)
        # An empty environment keeps the user's KUBECONFIG, proxies and ETCD_ settings out.
        self.children[program] = Child([self.binaries / program, *flags], self.folder / f"{program}.log", env={})
        return self.children[program]

    def _audit_flags(self) -> list[str]:
        if not self._audit:
            return []
        policy = {
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["RequestReceived"],
            "rules": self._audit,
        }
        path = self.write("audit-policy.json", json.dumps(policy))
        return [f"--audit-policy-file={path}", f"--audit-log-path={self.audit_log}", "--audit-log-maxsize=10000"]

    def _write_credentials(self) -> None:
        keys = self_signed("127.0.0.1", timedelta(days=365))
        self.certificate = self.write("tls.crt", keys.certificate.decode())
        self.key = self.write("tls.key", keys.key.decode())
        self.tokens = {user: secrets.token_hex(16) for user in _USERS}
        self.write(
            "tokens.csv",
            "".join(f"{self.tokens[name]},{user},{user},system:masters\n" for name, user in _USERS.items()),
        )
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.kubeconfig = self.write_kubeconfig("admin", self.tokens["admin"])

    def _start_etcd(self) -> None:
        self._etcd, peer = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}"
        self._start(
            "etcd",
            f"--data-dir={self.folder}/etcd",
            f"--listen-client-urls={self._etcd}",
            f"--advertise-client-urls={self._etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            f"--quota-backend-bytes={8 * 2**30}",
            "--unsafe-no-fsync",
        )

    def _wait_until_ready(self) -> None:
        tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self.certificate))
        opener = urllib.request.build_opener(tls, urllib.request.ProxyHandler({}))
        opener.addheaders = [("Authorization", f"Bearer {self.tokens['admin']}")]
        deadline = time.monotonic() + _START_TIMEOUT
        while time.monotonic() < deadline:
            self.check()
            try:
                for path in ("/readyz", "/api/v1/namespaces/default"):
                    opener.open(self.url + path, timeout=5).close()
                return
            except OSError:
                time.sleep(0.1)
        raise SandboxError(f"the API server was not ready in time:\n{self.children['kube-apiserver'].tail()}")
