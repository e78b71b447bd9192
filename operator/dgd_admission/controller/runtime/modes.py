"""Chooses the mode by who owns the DGD CRD. Installs our CRDs, and notices their replacement."""

import asyncio
import logging
from collections.abc import Collection
from typing import NamedTuple

from dgd_admission.api.crds.definitions import is_ours, standalone_crds
from dgd_admission.api.meta import Key, condition_of
from dgd_admission.api.names import DGD_GROUP, DGD_VERSIONS, Json
from dgd_admission.clients.kube.api import Api
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.follower import Follower
from dgd_admission.clients.kube.kinds import CRD, DGD
from dgd_admission.controller.runtime.settings import OperatingMode, SetupError

log = logging.getLogger(__name__)

DGD_CRD = f"{DGD.plural}.{DGD_GROUP}"


class CrdView(NamedTuple):
    """What the DGD CRD means for the operator."""

    mode: OperatingMode
    version: str


def view_of(crd: Json | None) -> CrdView | None:
    """Returns None while the CRD is absent, or serves no version that we can read."""
    if crd is None or condition_of(crd, "Established").get("status") != "True":
        return None
    served = {version["name"] for version in crd["spec"]["versions"] if version["served"]}
    version = next((version for version in DGD_VERSIONS if version in served), None)
    return CrdView(_mode_of(crd), version) if version else None


def contradiction(wanted: str, found: OperatingMode | None) -> str | None:
    """Returns why a forced mode cannot work in this cluster, or None if it can."""
    if wanted == OperatingMode.STANDALONE and found == OperatingMode.COMPANION:
        return (
            f"the mode is standalone, but the CRD {DGD_CRD} belongs to another operator, which "
            "runs the pods; set operatingMode to auto or companion"
        )
    if wanted == OperatingMode.COMPANION and found != OperatingMode.COMPANION:
        return (
            f"the mode is companion, but NVIDIA's CRD {DGD_CRD} is not installed, so nothing would "
            "run the pods; install NVIDIA's operator first, or set operatingMode to auto"
        )
    return None


async def install(api: Api, wanted: str) -> None:
    """Creates our CRDs where they are absent.

    This runs only at start-up: a CRD that is deleted later is probably making way for NVIDIA's.
    """
    crd = await api.get(CRD, None, DGD_CRD)
    found = _mode_of(crd) if crd else None
    if problem := contradiction(wanted, found):
        raise SetupError(problem)
    if found == OperatingMode.COMPANION:
        return
    for ours in standalone_crds():
        if not await api.get(CRD, None, ours["metadata"]["name"]):
            try:
                await api.create(ours)
                log.info("created the CRD %s", ours["metadata"]["name"])
            except ApiError as error:
                if not error.conflict:
                    raise


async def upgrade(api: Api) -> None:
    """Upgrades our own CRDs to this release, but never a CRD that has replaced one of ours."""
    for ours in standalone_crds():
        name, spec = ours["metadata"]["name"], ours["spec"]
        crd = await api.get(CRD, None, name)
        if crd and is_ours(crd) and not spec.items() <= crd["spec"].items():
            precondition = {"resourceVersion": crd["metadata"]["resourceVersion"]}
            await api.patch(CRD, None, name, {"metadata": precondition, "spec": spec})
            log.info("upgraded the CRD %s", name)


class CrdWatch(Follower):
    def __init__(self, api: Api) -> None:
        super().__init__(api, CRD, None, name=DGD_CRD)
        self._changed = asyncio.Event()
        self.view: CrdView | None = None

    async def change_from(self, view: CrdView | None) -> None:
        while self.view == view:
            self._changed.clear()
            await self._changed.wait()

    def on_object(self, obj: Json) -> None:
        self._take(obj)

    def on_deleted(self, obj: Json) -> None:
        self._take(None)

    def on_listed(self, keys: Collection[Key], version: str) -> None:
        if not keys:
            self._take(None)

    def on_error(self, error: ApiError) -> None:
        log.warning("the watch of the CRD %s failed: %s", DGD_CRD, error)

    def _take(self, crd: Json | None) -> None:
        self.view = view_of(crd)
        self._changed.set()


def _mode_of(crd: Json) -> OperatingMode:
    return OperatingMode.STANDALONE if is_ours(crd) else OperatingMode.COMPANION
