"""Keeps the objects that Heddle writes about itself: admission's configuration, its certificates, its settings."""

import asyncio
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
import structlog
from yarl import URL

from heddle.controllers.trigger import Trigger
from heddle.engine.admission import matching, resizing, tenancy
from heddle.engine.engine import Engine
from heddle.kube.certificates import KeyPair
from heddle.kube.client import Client
from heddle.kube.keyring import SECRET, Keyring
from heddle.model import names, resources
from heddle.model.effects import Patch, Post
from heddle.model.errors import ApiError
from heddle.model.resources import Resource
from heddle.model.wire import Json

log = structlog.get_logger()

CHECK_EVERY = 30.0
SERVICE_PORT = 9443
_WEBHOOK = {
    "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
    "sideEffects": "None",
    "timeoutSeconds": 5,
    "admissionReviewVersions": ["v1"],
}


@dataclass(frozen=True)
class Installation:
    """How Heddle is deployed."""

    namespace: str = names.HOME
    webhook_url: URL | None = None  # where the operator itself serves admission
    webhook_service: str | None = None  # or else the Service of the pods that do
    owner: str | None = None  # the ClusterRole that these objects go with

    @property
    def webhook_host(self) -> str | None:
        if self.webhook_service:
            return f"{self.webhook_service}.{self.namespace}.svc"
        return self.webhook_url.host if self.webhook_url else None


def _contains(stored: Any, wanted: Any) -> bool:
    """Equal, but for the defaults that the API server fills in."""
    if isinstance(wanted, dict):
        return isinstance(stored, dict) and all(_contains(stored.get(key), value) for key, value in wanted.items())
    if isinstance(wanted, list):
        return len(stored or ()) == len(wanted) and all(map(_contains, stored or (), wanted))
    return bool(stored == wanted)


class AdmissionConfigController:
    """It writes only what differs, and `covered` changes only once all of that is written."""

    def __init__(
        self, client: Client, engine: Engine, installation: Installation, serve_with: Callable[[KeyPair], None]
    ) -> None:
        self._client, self._engine, self._installation, self._serve_with = client, engine, installation, serve_with
        self._keyring: Keyring | None = None
        self._user = ""
        self._owners: list[Json] = []
        self.covered: set[object] = set()  # the policies, and the partitions' names, that admission enforces now
        self.trigger = Trigger()

    async def run(self) -> None:
        while True:
            await self.trigger.wait(CHECK_EVERY)
            if not await self.register():
                await asyncio.sleep(2)
                self.trigger.fire()

    async def register(self) -> bool:
        catalog, config = self._engine.catalog, self._engine.config
        covered = {*catalog.policies.valid.values(), *tenancy.guarded(catalog)}
        try:
            await self._introduce()
            if host := self._installation.webhook_host:
                await self._register_webhooks(host)
            await self._register_policies()
            await self._apply(
                resources.CONFIG_MAPS,
                "ConfigMap",
                names.SCHEDULER,
                {"data": {"config.json": json.dumps(config.public())}},
                names.HOME,
            )
        except ApiError as error:
            log.warning("cannot configure admission", error=str(error))
            return False
        self.covered = covered
        return True

    async def _introduce(self) -> None:
        if not self._user:
            reply = await self._client.send(Post(resources.SELF_REVIEWS.path(), {}))
            self._user = msgspec.json.decode(reply)["status"]["userInfo"]["username"]
        if (owner := self._installation.owner) and (
            role := await self._client.get(resources.CLUSTER_ROLES.path(owner))
        ):
            self._owners = [
                {"apiVersion": role["apiVersion"], "kind": role["kind"], "name": owner, "uid": role["metadata"]["uid"]}
            ]

    async def _register_webhooks(self, host: str) -> None:
        catalog, config, installation = self._engine.catalog, self._engine.config, self._installation
        secret = await self._client.get(resources.SECRETS.path(SECRET, installation.namespace))
        # Should the Secret be deleted, the same certificates go back into it.
        keyring = self._keyring = (
            Keyring.from_secret(secret) if secret or not self._keyring else self._keyring
        ).renewed(host)
        await self._apply(resources.SECRETS, "Secret", SECRET, {"data": keyring.data}, installation.namespace)
        self._serve_with(keyring.current)

        service = {"namespace": installation.namespace, "name": installation.webhook_service, "port": SERVICE_PORT}
        target: Json = {"service": service} if installation.webhook_service else {"url": str(installation.webhook_url)}
        # Outside a cluster nothing would bring Heddle back, so there it fails open.
        common = _WEBHOOK | {
            "clientConfig": target | {"caBundle": keyring.bundle},
            "failurePolicy": "Fail" if installation.webhook_service else "Ignore",
        }
        routes = [
            {"name": f"route-{number}.heddle.dev", "reinvocationPolicy": "IfNeeded"} | common | entry
            for number, entry in enumerate(matching.entries(catalog, config))
        ]
        entries = {
            "tenancy.heddle.dev": tenancy.webhook_entry(config) if tenancy.guarded(catalog) else None,
            "resize.heddle.dev": resizing.webhook_entry(catalog, config),
        }
        checks = [{"name": name} | common | entry for name, entry in entries.items() if entry]
        await self._apply(
            resources.MUTATING_WEBHOOKS, "MutatingWebhookConfiguration", names.SCHEDULER, {"webhooks": routes}
        )
        await self._apply(
            resources.VALIDATING_WEBHOOKS,
            "ValidatingWebhookConfiguration",
            names.SCHEDULER,
            {"webhooks": checks} if checks else None,
        )

    async def _register_policies(self) -> None:
        for name, spec in tenancy.admission_policies(self._engine.catalog, self._engine.config, self._user).items():
            binding = {"policyName": name, "validationActions": ["Deny"]}
            await self._apply(resources.ADMISSION_POLICIES, "ValidatingAdmissionPolicy", name, spec and {"spec": spec})
            await self._apply(
                resources.ADMISSION_BINDINGS, "ValidatingAdmissionPolicyBinding", name, spec and {"spec": binding}
            )

    async def _apply(self, resource: Resource, kind: str, name: str, content: Json | None, namespace: str = "") -> None:
        """Writes only if something differs. Without content, the object is deleted."""
        path = resource.path(name, namespace)
        stored = await self._client.get(path)
        if content is None:
            if stored:
                await self._client.request("DELETE", path)
            return
        body = {
            "apiVersion": resource.api_version,
            "kind": kind,
            "metadata": {"name": name, "ownerReferences": self._owners},
        } | content
        if not _contains(stored, body):
            # Unlike a create, an apply can be allowed for one name alone.
            await self._client.send(Patch(f"{path}?fieldManager=heddle&force=true", body, "apply"))
