"""Runs PromQL. A reply that is missing or partial is an error, never an empty result."""

import asyncio
import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import requests
from prometheus_api_client import PrometheusConnect
from urllib3.util import Retry

from dgd_admission.clients.prometheus_settings import PrometheusSettings

_TIMEOUT_SECONDS = 20


class PrometheusError(Exception):
    """Prometheus gave no complete answer. The message says why."""


@dataclass(frozen=True)
class InstantSeries:
    labels: Mapping[str, str]
    value: float


@dataclass(frozen=True)
class RangeSeries:
    """One series of a range query: its values by Unix time."""

    labels: Mapping[str, str]
    values: Mapping[float, float]


class Prometheus:
    """A reader of one Prometheus. Samples that are NaN or infinite are left out of its results."""

    def __init__(self, settings: PrometheusSettings) -> None:
        self._settings = settings

    async def instant(self, query: str, at: float) -> list[InstantSeries]:
        """The value of `query` at a Unix time."""
        result = await asyncio.to_thread(self._ask, "custom_query", query, {"time": at})
        found = (InstantSeries(item["metric"], float(item["value"][1])) for item in result)
        return [series for series in found if math.isfinite(series.value)]

    async def range(self, query: str, start: int, end: int, step: int) -> list[RangeSeries]:
        """The values of `query` at each multiple of `step` from `start` up to `end`, exclusive.

        Query frontends, such as Thanos's, round any other time down to such a multiple.
        """
        times = range(math.ceil(start / step) * step, end, step)
        if not times:
            return []
        span = [datetime.fromtimestamp(moment, UTC) for moment in (times[0], times[-1])]
        result = await asyncio.to_thread(self._ask, "custom_query_range", query, *span, str(step))
        return [RangeSeries(item["metric"], _finite(item["values"])) for item in result]

    def _ask(self, method: str, *arguments: Any) -> list[dict[str, Any]]:
        settings = self._settings
        try:
            with requests.Session() as session:
                session.verify = str(settings.ca_file) if settings.ca_file else True
                session.hooks["response"].append(_require_complete)
                client = PrometheusConnect(
                    url=settings.url,
                    headers=settings.request_headers(),
                    retry=Retry(total=0),  # Retries would multiply the timeout.
                    session=session,
                    timeout=_TIMEOUT_SECONDS,
                )
                result: list[dict[str, Any]] = getattr(client, method)(*arguments)
                return result
        except (OSError, PrometheusError) as error:  # Those of `requests` are OSErrors too.
            raise PrometheusError(f"Prometheus at {settings.address}: {_cause(error)}") from error


def _finite(samples: list[tuple[float, str]]) -> dict[float, float]:
    return {at: float(text) for at, text in samples if math.isfinite(float(text))}


def _require_complete(response: requests.Response, **_: Any) -> None:
    """Rejects an incomplete reply. The client library drops the fields that mark partial data."""
    if response.is_redirect:
        # `requests` would pass the tenant headers on to whichever host this names.
        raise PrometheusError("it answers with a redirect; set the URL that serves its API")
    try:
        body = response.json()
    except ValueError:
        body = None
    if not isinstance(body, dict):
        body = {}
    if response.status_code in (401, 403):
        raise PrometheusError(f"HTTP {response.status_code}; check the token and tenant headers")
    if response.status_code != 200:
        raise PrometheusError(f"HTTP {response.status_code} {body.get('error', '')!s:.200}".strip())
    if not isinstance(body.get("data"), dict) or "result" not in body["data"]:
        raise PrometheusError("the reply is not from the Prometheus API; check the URL")
    if body.get("warnings"):
        raise PrometheusError(f"the reply is partial: {body['warnings']!s:.200}")
    if body.get("isPartial"):  # VictoriaMetrics' word for it.
        raise PrometheusError("the reply is partial: a storage node did not answer")


def _cause(error: BaseException) -> str:
    """Returns the innermost cause. Outer causes contain the query and memory addresses."""
    if isinstance(error, requests.Timeout):
        return f"no answer within {_TIMEOUT_SECONDS} s"
    while (inner := error.__cause__ or error.__context__) is not None:
        error = inner
    return str(error)
