"""Serves admission."""

import contextlib
import ssl
from collections.abc import AsyncIterator, Mapping

import msgspec
from aiohttp import web

from heddle.controllers.listening import listening
from heddle.engine.admission.review import AdmissionRequest, review
from heddle.engine.engine import Engine
from heddle.kube import certificates
from heddle.kube.certificates import KeyPair

MAX_REQUEST = 8 * 2**20


class _Review(msgspec.Struct):
    request: AdmissionRequest


class Webhook:
    """It only reads the engine, and keeps nothing from one request to the next."""

    def __init__(self, engine: Engine, partition_of: Mapping[str, str] | None = None) -> None:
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
            asked = msgspec.json.decode(await request.read(), type=_Review).request
        except msgspec.DecodeError as error:
            raise web.HTTPBadRequest(text=f"not an AdmissionReview: {error}") from error
        response = review(self._engine, asked, self._partition_of)
        reply = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        return web.Response(body=msgspec.json.encode(reply), content_type="application/json")
