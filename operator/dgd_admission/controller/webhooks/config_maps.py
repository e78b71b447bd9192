"""Reads a DGD's ConfigMaps for a webhook, which any replica may answer, and which cannot wait."""

import asyncio
from contextlib import suppress

from dgd_admission.api.meta import key_of
from dgd_admission.api.names import Json
from dgd_admission.clients.kube.config_maps import read_config_maps
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.controller.context import Context
from dgd_admission.graph.model import ConfigMaps

_SECONDS = 2


async def config_maps_of(ctx: Context, dgd: Json) -> ConfigMaps:
    """Falls back to what this replica last read, if anything. The reconciler reads them again."""
    with suppress(ApiError, TimeoutError):
        async with asyncio.timeout(_SECONDS):
            return await read_config_maps(ctx.api, dgd)
    return ctx.config_maps.last(key_of(dgd))
