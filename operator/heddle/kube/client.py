"""Requests to the API server."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from types import TracebackType
from typing import Any, Self

import aiohttp
import msgspec
from yarl import URL

from heddle.kube.credentials import Credentials
from heddle.model.effects import Patch, Post
from heddle.model.errors import ApiError
from heddle.model.resources import Resource
from heddle.model.wire import Json

PAGE = 1000
_TIMEOUT = aiohttp.ClientTimeout(total=65)  # just past the API server's own
_THROTTLED_TRIES = 8
_JSON = {"Content-Type": "application/json"}


class _ListMeta(msgspec.Struct, rename={"version": "resourceVersion", "token": "continue"}):
    version: str = ""
    token: str = ""


class Page(msgspec.Struct):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None


class Client:
    """One pool of connections. Every write first passes `fence`."""

    def __init__(self, credentials: Credentials) -> None:
        self.credentials = credentials
        self.fence: Callable[[], None] = lambda: None  # raises ApiError if this process may not write now
        self.on_error: Callable[[int], None] = lambda status: None

    async def __aenter__(self) -> Self:
        self.session = self.credentials.session()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        await self.session.close()

    def url(self, path: str) -> URL:
        return URL(self.credentials.server + path, encoded=True)

    def unreachable(self, error: Exception) -> ApiError:
        self.on_error(0)
        return ApiError(0, f"no answer from {self.credentials.server}: {str(error) or type(error).__name__}")

    async def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        params: Mapping[str, str] | None = None,
        headers: Mapping[str, str] = _JSON,
        tries: int = _THROTTLED_TRIES,
        fenced: bool = True,
    ) -> bytes:
        """Only a 429 is tried again here, since it alone is known to have done nothing."""
        data = None if body is None else msgspec.json.encode(body)
        while True:
            if fenced and method != "GET":
                self.fence()
            try:
                async with self.session.request(
                    method, self.url(path), data=data, params=params, headers=headers, timeout=_TIMEOUT
                ) as response:
                    reply = await response.read()
            except (aiohttp.ClientError, TimeoutError) as error:
                raise self.unreachable(error) from error
            if response.status < 300:
                return reply
            if response.status != 404:
                self.on_error(response.status)
            tries -= 1
            if response.status != 429 or not tries:
                raise ApiError.from_reply(response.status, reply)
            pause = response.headers.get("Retry-After", "")
            await asyncio.sleep(min(int(pause), 32) if pause.isdecimal() else 1)

    async def get(self, path: str) -> Json | None:
        try:
            found: Json = msgspec.json.decode(await self.request("GET", path))
        except ApiError as error:
            if error.status == 404:
                return None
            raise
        return found

    async def send(self, write: Patch | Post) -> bytes:
        if isinstance(write, Post):
            return await self.request("POST", write.path, write.body)
        headers = {"Content-Type": f"application/{write.kind}-patch+{'yaml' if write.kind == 'apply' else 'json'}"}
        return await self.request("PATCH", write.path, write.body, headers=headers)

    async def pages(self, resource: Resource, field_selector: str = "") -> AsyncIterator[Page]:
        """One consistent snapshot. The next page is on its way while the caller reads this one."""

        async def fetch(token: str) -> Page:
            params = {"limit": str(PAGE), "continue": token, "fieldSelector": field_selector}
            return msgspec.json.decode(await self.request("GET", resource.path(), params=params), type=Page)

        page = await fetch("")
        while page.metadata.token:
            following = asyncio.ensure_future(fetch(page.metadata.token))
            try:
                await asyncio.sleep(0)
                yield page
                page = await following
            finally:
                following.cancel()
        yield page

    async def list(self, resource: Resource, field_selector: str = "") -> list[Json]:
        return [
            msgspec.json.decode(raw) async for page in self.pages(resource, field_selector) for raw in page.items or ()
        ]
