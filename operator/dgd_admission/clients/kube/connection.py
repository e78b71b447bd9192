"""Connects to a cluster as kubectl does, in the cases that the `kubernetes` package lacks."""

import asyncio
import ipaddress
import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import aiohttp
import yaml
from kubernetes.aio import config
from kubernetes.aio.client import Configuration
from kubernetes.aio.client.rest import RESTClientObject
from kubernetes.aio.config import kube_config
from requests.utils import get_environ_proxies
from yarl import URL

from dgd_admission import __version__
from dgd_admission.api.names import MANAGER, Json
from dgd_admission.clients.kube.errors import ApiError

log = logging.getLogger(__name__)

_TOKEN = "BearerToken"
_EXPIRY_MARGIN = timedelta(seconds=10)
_UNUSABLE = (config.ConfigException, OSError, yaml.YAMLError)


class Connection:
    """The API server's address, its TLS settings, and our credentials."""

    def __init__(self, configuration: Configuration) -> None:
        # From Python 3.13 on, the default would refuse the CA of an older EKS cluster.
        configuration.disable_strict_ssl_verification = True
        self.configuration = configuration
        self._headers = [("User-Agent", f"{MANAGER}/{__version__}")]

    async def authorization(self) -> str | None:
        """The current Authorization header. A pod's token is read again as it rotates."""
        return await self.configuration.get_api_key_with_prefix(_TOKEN)

    async def renew(self, stale: str | None) -> bool:
        """Renews the credentials, and returns whether the header now differs from `stale`."""
        return False

    def session(self, *middlewares: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
        tls = RESTClientObject(self.configuration).ssl_context
        return aiohttp.ClientSession(
            # No cap on connections: a write must not wait for one after its leadership was checked.
            connector=aiohttp.TCPConnector(ssl=tls, limit=0),
            headers=[*self._headers, ("Accept-Encoding", "identity")],
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=self.configuration.proxy,
            middlewares=middlewares,
        )


class _FromKubeconfig(Connection):
    """A connection from a kubeconfig, whose token may come from a plugin and expire in minutes."""

    def __init__(self, path: str, context: str | None) -> None:
        super().__init__(Configuration())
        self._path, self._context = path, context
        self._expires: datetime | None = None
        self._renewing = asyncio.Lock()

    async def load(self) -> None:
        user = await self._read_into(self.configuration)
        self._headers += _impersonation(user)
        self.configuration.proxy = self.configuration.proxy or proxy_for(self.configuration.host)

    async def authorization(self) -> str | None:
        if self._expires and self._expires - _EXPIRY_MARGIN <= datetime.now(UTC):
            await self.renew(await super().authorization())
        return await super().authorization()

    async def renew(self, stale: str | None) -> bool:
        async with self._renewing:
            if await super().authorization() == stale:
                fresh = Configuration()
                try:
                    await self._read_into(fresh)
                except (*_UNUSABLE, aiohttp.ClientError, ValueError) as error:
                    log.warning("could not renew the credentials of %s: %s", self._path, error)
                # The file may describe another cluster by now, whose token is not for this one.
                if fresh.host == self.configuration.host:
                    self.configuration.api_key.update(fresh.api_key)
            return await super().authorization() != stale

    async def _read_into(self, configuration: Configuration) -> Json:
        """Loads the kubeconfig into `configuration`, and returns the user's entry."""
        loader = await config.load_kube_config(
            self._path, self._context, configuration, persist_config=False
        )
        # The context is pinned, so that a later `kubectl config use-context` does not affect us.
        self._context = loader.current_context["name"]
        self._expires = getattr(loader, "exec_plugin_expiry", None)
        return loader._user.value if loader._user else {}


async def find_cluster(kubeconfig: str | None, context: str | None) -> Connection:
    """Connects to the kubeconfig's cluster or, in a pod with no kubeconfig, to the pod's own."""
    kubeconfig = kubeconfig or os.environ.get("KUBECONFIG")
    try:
        if not kubeconfig and not context and "KUBERNETES_SERVICE_HOST" in os.environ:
            configuration = Configuration()
            config.load_incluster_config(configuration)
            return Connection(configuration)
        found = _FromKubeconfig(kubeconfig or kube_config.KUBE_CONFIG_DEFAULT_LOCATION, context)
        await found.load()
    except _UNUSABLE as error:
        raise no_cluster(error) from error
    return found


def no_cluster(cause: Exception) -> ApiError:
    return ApiError(0, f"no cluster to talk to ({cause}); set KUBECONFIG")


def proxy_for(server: str) -> str | None:
    """Returns the proxy by HTTPS_PROXY and NO_PROXY. aiohttp's own lookup ignores CIDR ranges."""
    url = URL(server)
    loopback = url.host == "localhost"
    with suppress(ValueError):
        loopback = ipaddress.ip_address(url.host or "").is_loopback
    proxy = None if loopback else get_environ_proxies(server).get(url.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _impersonation(user: Json) -> Iterator[tuple[str, str]]:
    for field, header in (("as", "User"), ("as-uid", "Uid")):
        if user.get(field):
            yield f"Impersonate-{header}", str(user[field])
    for group in user.get("as-groups") or ():
        yield "Impersonate-Group", group
    for key, values in (user.get("as-user-extra") or {}).items():
        yield from ((f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values)
