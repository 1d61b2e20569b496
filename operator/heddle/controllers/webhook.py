"""Serves admission."""

import contextlib
import ssl
from collections.abc import AsyncIterator, Mapping

import msgspec
from aiohttp import web

from heddle.controllers.listening import listening
from heddle.engine.admission import routing, tenancy
from heddle.engine.device_counts import with_device_requests
from heddle.engine.engine import Engine
from heddle.kube import certificates
from heddle.kube.certificates import KeyPair
from heddle.match.facts import PodFacts
from heddle.model.pod import decode_pod
from heddle.model.wire import Json
from heddle.policy.settings import UNDECIDED

MAX_REQUEST = 8 * 2**20


class _User(msgspec.Struct):
    username: str = ""
    groups: list[str] = []


class _Request(msgspec.Struct, rename="camel"):
    uid: str
    namespace: str
    object: msgspec.Raw
    user_info: _User


class _Review(msgspec.Struct):
    request: _Request


class Webhook:
    def __init__(self, engine: Engine, partition_of: Mapping[str, str]) -> None:
        self._engine, self._partition_of = engine, partition_of
        self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._keys: KeyPair | None = None

    def use(self, keys: KeyPair) -> None:
        """New connections get this certificate, and open ones go on."""
        if keys != self._keys:
            certificates.load(self._tls, keys)
            self._keys = keys

    @contextlib.asynccontextmanager
    async def serving(self, host: str | None, port: int) -> AsyncIterator[None]:
        app = web.Application(client_max_size=MAX_REQUEST)
        app.router.add_post("/{path:.*}", self._handle)
        async with listening(app, host, port, self._tls):
            yield

    async def _handle(self, request: web.Request) -> web.Response:
        try:
            review = msgspec.json.decode(await request.read(), type=_Review).request
        except msgspec.DecodeError as error:
            raise web.HTTPBadRequest(text=f"not an AdmissionReview: {error}") from error
        response = {"uid": review.uid, "allowed": True} | self._admit(review)
        reply = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        return web.Response(body=msgspec.json.encode(reply), content_type="application/json")

    def _admit(self, review: _Request) -> Json:
        engine, user = self._engine, review.user_info
        try:
            pod = with_device_requests(
                engine.cluster, msgspec.structs.replace(decode_pod(review.object), namespace=review.namespace)
            )
        except ValueError as error:
            return _denial(f"Heddle cannot read this pod: {error}")
        if pod.node:
            facts = PodFacts(pod, engine.cluster.namespaces, UNDECIDED)
            why = tenancy.objection(
                facts, user.username, user.groups, tenancy.guarded(engine.catalog), self._partition_of
            )
            return _denial(why) if why else {}
        patch = routing.route(pod, user.username, engine.scheduler.resolver, engine.catalog)
        return {"patchType": "JSONPatch", "patch": msgspec.json.encode(patch)} if patch else {}


def _denial(message: str) -> Json:
    return {"allowed": False, "status": {"code": 403, "message": message}}
