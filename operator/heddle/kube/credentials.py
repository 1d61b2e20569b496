"""How to reach the API server and prove who is calling. The `kubernetes` package knows every way."""

import asyncio
import os
import ssl
import time
from pathlib import Path
from typing import Any

import aiohttp
from kubernetes import client, config

from heddle.model.errors import PlainError

_TOKEN_LIFE = 30.0  # how long a token is used before asking whether it has been rotated
_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class NoClusterError(PlainError):
    pass


class Credentials:
    """Shared between threads: each makes its own session."""

    def __init__(self, kubeconfig: str | None = None, context: str | None = None) -> None:
        self._kubeconfig, self._context = kubeconfig or os.environ.get("KUBECONFIG"), context
        self.in_cluster = not (self._kubeconfig or context) and "KUBERNETES_SERVICE_HOST" in os.environ
        self._settings = settings = self._load()
        self.server: str = settings.host.rstrip("/")
        self._tls = ssl.create_default_context(cafile=settings.ssl_ca_cert)
        self._tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # older clusters' authorities fail it, and kubectl has none
        if not settings.verify_ssl:
            self._tls.check_hostname, self._tls.verify_mode = False, ssl.CERT_NONE
        self._authorization, self._expires = "", 0.0
        self._refresh(reload=False)

    @property
    def namespace(self) -> str:
        """The namespace of this pod, or of the kubeconfig's context."""
        if self.in_cluster:
            return _NAMESPACE_FILE.read_text().strip()
        contexts, active = config.list_kube_config_contexts(self._kubeconfig)
        chosen = next((each for each in contexts if each["name"] == self._context), active)
        return str(chosen["context"].get("namespace", "default"))

    def session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._tls, limit=0),
            headers={"User-Agent": "heddle", "Accept-Encoding": "identity"},  # compression costs more than it saves
            middlewares=(self._authenticate,),
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=self._settings.proxy,
            read_bufsize=2**20,
        )

    async def _authenticate(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        if time.monotonic() > self._expires:
            self._expires = time.monotonic() + _TOKEN_LIFE
            await asyncio.to_thread(self._refresh, reload=False)
        request.server_hostname = self._settings.tls_server_name
        if sent := self._authorization:
            request.headers["Authorization"] = sent
        response = await send(request)
        if response.status == 401:
            if self._authorization == sent:
                await asyncio.to_thread(self._refresh, reload=True)
            if self._authorization != sent:
                response.release()
                request.headers["Authorization"] = self._authorization
                return await send(request)
        return response

    def _refresh(self, *, reload: bool) -> None:
        """May run an exec plugin, so it must not run on an event loop."""
        if reload:
            self._settings = self._load()
        self._authorization = next((each["value"] for each in self._settings.auth_settings().values()), "")
        self._expires = time.monotonic() + _TOKEN_LIFE
        if self._settings.cert_file:
            self._tls.load_cert_chain(self._settings.cert_file, self._settings.key_file)

    def _load(self) -> Any:
        settings = client.Configuration()
        try:
            if self.in_cluster:
                config.load_incluster_config(client_configuration=settings)
            else:
                config.load_kube_config(self._kubeconfig, self._context, settings, persist_config=False)
        except Exception as error:  # the package lets YAML, key and type errors through
            source = "the pod's service account" if self.in_cluster else self._kubeconfig or "~/.kube/config"
            raise NoClusterError(f"no cluster to talk to: {source}: {' '.join(str(error).split())}") from error
        return settings
