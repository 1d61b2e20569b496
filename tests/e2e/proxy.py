"""Stands between Heddle and the real API server, and spoils the requests that a test tells it to."""

import asyncio
import ssl
import threading

import aiohttp
from aiohttp import web

from heddle.sandbox.processes import free_port


class Proxy:
    """`fault(request)` answers None, an HTTP status, "lose-request" or "lose-reply"."""

    def __init__(self, plane):
        self._plane, self._port = plane, free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self.kubeconfig = plane.write_kubeconfig("proxied", plane.tokens["heddle"], self.url)
        self.fault = lambda request: None
        self._streams, self._silenced = set(), set()

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        self.drop_watches()
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def drop_watches(self):
        for transport in list(self._streams):
            self._loop.call_soon_threadsafe(transport.abort)

    def silence_watches(self):
        """Those now open stay open, and never deliver anything again."""
        self._silenced |= self._streams

    async def _start(self):
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=self._plane.certificate), limit=0)
        self._session = aiohttp.ClientSession(
            connector=connector, timeout=aiohttp.ClientTimeout(), auto_decompress=False
        )
        self._runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port).start()

    async def _stop(self):
        await self._runner.cleanup()
        await self._session.close()

    async def _handle(self, request):
        fault, transport = self.fault(request), request.transport
        if isinstance(fault, int):
            return web.json_response(
                {"message": "injected fault", "code": fault}, status=fault, headers={"Retry-After": "1"}
            )
        try:
            if fault != "lose-request":
                return await self._forward(request, transport, lose_reply=fault == "lose-reply")
        except (aiohttp.ClientError, ConnectionError):
            pass
        finally:
            self._streams.discard(transport)
        transport.abort()
        return web.Response()

    async def _forward(self, request, transport, lose_reply):
        headers = {key: request.headers[key] for key in ("Authorization", "Content-Type") if key in request.headers}
        url, body = self._plane.url + request.raw_path, await request.read() or None
        async with self._session.request(
            request.method, url, data=body, headers=headers, skip_auto_headers=["Accept-Encoding"]
        ) as upstream:
            if lose_reply:
                raise ConnectionError
            if "watch" in request.query:
                self._streams.add(transport)
            reply = web.StreamResponse(status=upstream.status, headers={"Content-Type": upstream.content_type})
            await reply.prepare(request)
            async for chunk in upstream.content.iter_any():
                await self._hang_if_silenced(transport)
                await reply.write(chunk)
            await self._hang_if_silenced(transport)
            return reply

    async def _hang_if_silenced(self, transport):
        if transport in self._silenced:
            await asyncio.Event().wait()
