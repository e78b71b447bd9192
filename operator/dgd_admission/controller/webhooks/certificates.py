"""Keeps the webhook's certificate fresh, trusted and served.

Every replica runs this, since each must be ready before any leads. A new certificate goes into the
webhook configurations first, is served one round later, and the old one stays trusted until all
replicas have had time to move on. So no request ever meets a certificate that is not trusted.
"""

import asyncio
import logging
import ssl
from base64 import b64decode, b64encode
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

from dgd_admission.api.meta import Key
from dgd_admission.api.names import Json
from dgd_admission.clients.kube.api import Api, ApiError
from dgd_admission.clients.kube.kinds import MUTATING_WEBHOOKS, SECRET, VALIDATING_WEBHOOKS, kind_of
from dgd_admission.controller.runtime import metrics
from dgd_admission.controller.runtime.settings import Settings
from dgd_admission.controller.webhooks import tls

log = logging.getLogger(__name__)

ROUND_SECONDS = 3
OVERLAP = timedelta(minutes=5)
"""Longer than the kubelet takes to bring a mounted Secret to every replica."""

_FILES = ("tls.crt", "tls.key", "ca.crt")


class Certificates:
    def __init__(self, api: Api, settings: Settings, now: Callable[[], datetime]) -> None:
        self._api, self._settings, self._now = api, settings, now
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.served: tls.KeyPair | None = None
        self._served_since = now()
        self._announced: tls.KeyPair | None = None
        self._trusted_since: dict[bytes, datetime] = {}

    async def run(self) -> None:
        complaint = None
        while True:
            try:
                await self.refresh()
                complaint = None
            except (ApiError, OSError) as error:
                if isinstance(error, ApiError) and error.status == 409:
                    await asyncio.sleep(0.1)  # Another replica was quicker.
                    continue
                if complaint != (complaint := str(error)):
                    log.warning("could not refresh the certificate: %s", error)
            await asyncio.sleep(ROUND_SECONDS)

    async def refresh(self) -> None:
        kinds = (VALIDATING_WEBHOOKS, MUTATING_WEBHOOKS)
        found = [await self._api.get(kind, None, self._settings.name) for kind in kinds]
        configurations = [each for each in found if each and each.get("webhooks")]
        if folder := self._settings.cert_dir:
            pair = self._from_folder(folder)
        else:
            pair = await self._from_secret(self._hosts(configurations))
        if pair.authority:
            hooks = (hook for each in configurations for hook in each["webhooks"])
            self._trusted_since = {
                pem: self._trusted_since.get(pem, self._now())
                for hook in hooks
                for pem in _trusted(hook)
            }
            for configuration in configurations:
                await self._trust(configuration, pair)
        if pair != self.served and (self.served is None or pair == self._announced):
            pair.load_into(self.context)
            self.served, self._served_since = pair, self._now()
            expiry = pair.parsed.not_valid_after_utc
            metrics.CERTIFICATE_EXPIRY.set(expiry.timestamp())
            log.info("serving a certificate that expires on %s", expiry.date())
        self._announced = pair

    def _hosts(self, configurations: list[Json]) -> set[str]:
        """The Service, and any URL by which an operator outside the cluster is called."""
        clients = [hook["clientConfig"] for each in configurations for hook in each["webhooks"]]
        hosts = {urlsplit(client["url"]).hostname or "" for client in clients if "url" in client}
        return hosts | {f"{self._settings.name}.{self._settings.namespace}.svc"}

    def _from_folder(self, folder: Path) -> tls.KeyPair:
        certificate, key, authority = (folder / name for name in _FILES)
        pair = tls.KeyPair(
            certificate.read_bytes(),
            key.read_bytes(),
            authority.read_bytes() if authority.exists() else b"",
        )
        if pair != self.served and not pair.is_usable():
            raise OSError(f"{certificate} and {key} are not a certificate and its key")
        return pair

    async def _from_secret(self, hosts: set[str]) -> tls.KeyPair:
        key = Key(self._settings.namespace, f"{self._settings.name}-tls")
        secret = await self._api.get(SECRET, *key)
        if secret:
            pair = tls.KeyPair(
                *(b64decode(secret.get("data", {}).get(name, "")) for name in _FILES)
            )
            if not tls.needs_renewal(pair, hosts, self._now()):
                return pair
        pair = tls.self_signed(hosts, self._now())
        data = {name: b64encode(pem).decode() for name, pem in zip(_FILES, pair, strict=True)}
        if secret:
            version = {"resourceVersion": secret["metadata"]["resourceVersion"]}
            await self._api.patch(SECRET, *key, {"metadata": version, "data": data})
        else:
            await self._api.create(SECRET.new(key, type="kubernetes.io/tls", data=data))
        log.info("made a new certificate in the Secret %s", key)
        return pair

    async def _trust(self, configuration: Json, pair: tls.KeyPair) -> None:
        needed = pair.authority + (self.served.authority if self.served else b"")
        overlapping = pair != self.served or self._now() < self._served_since + OVERLAP
        # Another replica may have received a new certificate earlier than this replica.
        fresh = {pem for pem, since in self._trusted_since.items() if self._now() < since + OVERLAP}
        patch = []
        for index, hook in enumerate(configuration["webhooks"]):
            present = _trusted(hook)
            kept = (pem for pem in present if overlapping or pem in fresh)
            wanted = tls.split(needed + b"".join(kept))
            if set(wanted) != set(present):
                path = f"/webhooks/{index}/clientConfig/caBundle"
                value = b64encode(b"".join(wanted)).decode()
                patch.append({"op": "add", "path": path, "value": value})
        if patch:
            version = configuration["metadata"]["resourceVersion"]
            patch.append({"op": "replace", "path": "/metadata/resourceVersion", "value": version})
            await self._api.patch(kind_of(configuration), None, self._settings.name, patch)


def _trusted(hook: Json) -> list[bytes]:
    return tls.split(b64decode(hook["clientConfig"].get("caBundle", "")))
