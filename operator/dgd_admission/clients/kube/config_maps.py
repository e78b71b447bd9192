"""Reads the ConfigMaps that a DGD refers to, one by one. Nothing lists or watches them."""

import asyncio
from http import HTTPStatus

import orjson

from dgd_admission.api.meta import key_of
from dgd_admission.api.names import Json
from dgd_admission.clients.kube.api import Api
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import CONFIG_MAP
from dgd_admission.graph.config_maps import config_map_names
from dgd_admission.graph.model import ConfigMaps

MAX_CONFIG_MAPS = 32
"""The most ConfigMaps that are read for one DGD. Each may contain a mebibyte."""


def referred_to(dgd: Json) -> list[str]:
    """Returns the ConfigMaps that a DGD names. Most name none, which a text search shows faster."""
    try:
        if b'"configMap' not in orjson.dumps(dgd.get("spec")):
            return []
    except orjson.JSONEncodeError:  # It is nested too deeply to be read anyway.
        return []
    return config_map_names(dgd)[:MAX_CONFIG_MAPS]


async def read_config_maps(api: Api, dgd: Json) -> ConfigMaps:
    """Reads a DGD's ConfigMaps, omitting those that are absent or forbidden. Raises `ApiError`."""
    names = referred_to(dgd)
    if not names:
        return {}
    found = await asyncio.gather(*(_data(api, key_of(dgd).namespace, name) for name in names))
    return {name: data for name, data in zip(names, found, strict=True) if data is not None}


async def _data(api: Api, namespace: str, name: str) -> dict[str, str] | None:
    try:
        config_map = await api.get(CONFIG_MAP, namespace, name)
    except ApiError as error:
        if error.status == HTTPStatus.FORBIDDEN:
            return None
        raise
    return None if config_map is None else config_map.get("data") or {}
