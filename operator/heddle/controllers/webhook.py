"""Serves admission, and keeps the API server's webhook configuration in step with the policies."""

import asyncio
import base64
import ssl
import tempfile
from datetime import timedelta

import msgspec
import structlog
from aiohttp import web
from yarl import URL

from heddle.api.policy import Policy
from heddle.controllers.bell import Bell
from heddle.engine import routing, webhook_rules
from heddle.engine.engine import Engine
from heddle.kube import certificates
from heddle.kube.certificates import KeyPair
from heddle.kube.client import ApiError, Client
from heddle.model.pod import decode_pod
from heddle.model.resources import MUTATING_WEBHOOKS, SECRETS
from heddle.model.wire import Json

log = structlog.get_logger()

NAME = "heddle"
SECRET_NAMESPACE, SECRET = "kube-system", "heddle-webhook"
LIFE = timedelta(days=3650)
CHECK_EVERY = 30.0


class _User(msgspec.Struct):
    username: str = ""


class _Request(msgspec.Struct, rename="camel"):
    uid: str
    namespace: str
    object: msgspec.Raw
    user_info: _User


class _Review(msgspec.Struct):
    request: _Request


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


class Webhook:
    def __init__(self, client: Client, engine: Engine, url: URL) -> None:
        self._client, self._engine, self._url = client, engine, url
        self.routed: set[Policy] = set()  # those that the API server's configuration covers
        self.bell = Bell()

    async def serve(self) -> None:
        self._keys = await self._key_pair()
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        with tempfile.NamedTemporaryFile() as file:
            file.write(self._keys.certificate + self._keys.key)
            file.flush()
            tls.load_cert_chain(file.name)
        app = web.Application(client_max_size=8 * 2**20)
        app.router.add_post(self._url.path, self._admit)
        self._runner = web.AppRunner(app, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, self._url.host, self._url.port, ssl_context=tls).start()
        await self._register()

    async def keep_registered(self) -> None:
        while True:
            await self.bell.wait(CHECK_EVERY)
            try:
                await self._register()
            except ApiError as error:
                log.warning("cannot write the webhook's configuration", error=str(error))
                await asyncio.sleep(2)
                self.bell.ring()

    async def _admit(self, request: web.Request) -> web.Response:
        try:
            review = msgspec.json.decode(await request.read(), type=_Review).request
        except msgspec.DecodeError as error:
            raise web.HTTPBadRequest(text=f"not an AdmissionReview: {error}") from error
        response: Json = {"uid": review.uid, "allowed": True}
        try:
            pod = msgspec.structs.replace(decode_pod(review.object), namespace=review.namespace)
        except ValueError as error:
            response |= {"allowed": False, "status": {"code": 400, "message": f"Heddle cannot read this pod: {error}"}}
        else:
            if patch := routing.route(
                pod, review.user_info.username, self._engine.scheduler.resolver, self._engine.catalog
            ):
                response |= {"patchType": "JSONPatch", "patch": msgspec.json.encode(patch)}
        reply = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        return web.Response(body=msgspec.json.encode(reply), content_type="application/json")

    async def _key_pair(self) -> KeyPair:
        """Kept in a Secret, so that a restart changes nothing."""
        host, path = self._url.host or "", SECRETS.path(SECRET, SECRET_NAMESPACE)
        secret = await self._client.get(path)
        keys = KeyPair(
            *(base64.b64decode((secret or {}).get("data", {}).get(key, "")) for key in ("tls.crt", "tls.key"))
        )
        if certificates.time_left(keys.certificate, host) < LIFE / 3:
            keys = certificates.self_signed(host, LIFE)
            data = {"tls.crt": _base64(keys.certificate), "tls.key": _base64(keys.key)}
            body = (secret or {"metadata": {"name": SECRET}}) | {"data": data}
            await self._client.request(
                *(("PUT", path) if secret else ("POST", SECRETS.path(namespace=SECRET_NAMESPACE))), body
            )
        return keys

    async def _register(self) -> None:
        policies = list(self._engine.catalog.policies.valid.values())
        common = {
            "clientConfig": {"url": str(self._url), "caBundle": _base64(self._keys.certificate)},
            "rules": [
                {
                    "apiGroups": [""],
                    "apiVersions": ["v1"],
                    "operations": ["CREATE"],
                    "resources": ["pods"],
                    "scope": "*",
                }
            ],
            "failurePolicy": "Ignore",  # outside a cluster, nothing would bring Heddle back
            "matchPolicy": "Equivalent",
            "objectSelector": {},
            "sideEffects": "None",
            "timeoutSeconds": 5,
            "admissionReviewVersions": ["v1"],
            "reinvocationPolicy": "IfNeeded",
        }
        entries = webhook_rules.entries(self._engine.catalog, self._engine.cluster.config)
        webhooks = [{"name": f"route-{number}.heddle.dev"} | common | entry for number, entry in enumerate(entries)]
        stored = await self._client.get(MUTATING_WEBHOOKS.path(NAME))
        if stored is None:
            await self._client.request(
                "POST", MUTATING_WEBHOOKS.path(), {"metadata": {"name": NAME}, "webhooks": webhooks}
            )
        elif stored.get("webhooks") != webhooks:
            await self._client.request("PUT", MUTATING_WEBHOOKS.path(NAME), stored | {"webhooks": webhooks})
        self.routed = set(policies)
        self._engine.revision += 1
