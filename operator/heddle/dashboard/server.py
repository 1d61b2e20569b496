"""Serves the page on loopback, from an engine that follows the cluster and never acts on it."""

import asyncio
import re
import time
from collections.abc import Callable
from importlib.resources import files

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from heddle.controllers.crd_watcher import CrdWatcher
from heddle.controllers.listening import listening
from heddle.engine.engine import Engine
from heddle.explain import why
from heddle.explain.overview import floor_plan, overview
from heddle.kube.client import Client
from heddle.kube.reader import read_pods
from heddle.kube.watch import Watch, follow
from heddle.model.errors import ApiError
from heddle.model.names import SUBDOMAIN

_FILES = {
    "/": ("index.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@web.middleware
async def _own_page_only(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Any site can make a browser ask loopback, directly or under a name of its own that resolves there."""
    own_host = re.fullmatch(r"(127\.0\.0\.1|localhost)(:[0-9]+)?", request.host)
    own_origin = request.headers.get("Origin", f"http://{request.host}") == f"http://{request.host}"
    if not (own_host and own_origin) or (
        request.path != "/" and request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
    ):
        raise web.HTTPForbidden(
            text="This page is only for the browser's own address bar, at 127.0.0.1 or localhost.\n"
        )
    response = await handler(request)
    response.headers.update(_HEADERS)
    return response


class Dashboard:
    def __init__(self, client: Client, engine: Engine) -> None:
        self._client, self._engine = client, engine
        self._watches = [Watch(client, source) for source in engine.sources()]

    async def run(self, port: int, announce: Callable[[str], None]) -> None:
        crd_watcher = CrdWatcher(self._client, self._engine.catalog, self._engine.declare)
        await crd_watcher.load()
        app = web.Application(middlewares=[_own_page_only])
        app.add_routes(
            [
                *(web.get(path, self._file) for path in _FILES),
                web.get("/state", self._state),
                web.get("/why", self._why),
            ]
        )
        async with asyncio.TaskGroup() as loops:
            await follow(self._watches, loops)
            loops.create_task(crd_watcher.run())
            async with listening(app, "127.0.0.1", port) as chosen:
                announce(f"http://127.0.0.1:{chosen}/")
                await asyncio.Future()

    async def _file(self, request: web.Request) -> web.Response:
        name, kind = _FILES[request.path]
        return web.Response(text=files("heddle.dashboard").joinpath(name).read_text("utf-8"), content_type=kind)

    async def _state(self, request: web.Request) -> web.Response:
        """The nodes are sent only when something has changed since the page's `revision`."""
        engine = self._engine
        engine.refresh(now := time.time())
        state = overview(engine, now) | {
            "revision": engine.revision,
            "stale": any(watch.broken for watch in self._watches),
        }
        if request.query.get("revision") != str(engine.revision):
            state |= floor_plan(engine)
        return _json(state)

    async def _why(self, request: web.Request) -> web.Response:
        namespace, _, name = request.query.get("pod", "").partition("/")
        if not (re.fullmatch(SUBDOMAIN, namespace) and re.fullmatch(SUBDOMAIN, name)):
            raise web.HTTPBadRequest(text="Give ?pod=NAMESPACE/NAME.\n")
        engine = self._engine
        try:
            bodies = await read_pods(self._client, namespace, [name, *why.gang_peers(engine, namespace, name)])
        except ApiError as error:
            raise web.HTTPBadGateway(text=f"{error}\n") from error
        if not bodies or bodies[0]["metadata"]["name"] != name:
            raise web.HTTPNotFound(text="That pod is gone.\n")
        engine.refresh(now := time.time())
        return _json(why.why(engine, bodies, now))


def _json(value: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")
