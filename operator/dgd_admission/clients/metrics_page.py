"""Picks series out of a page in Prometheus' text format.

A page has a thousand lines and comes every second. So one pattern finds the wanted lines, and
Prometheus' parser sees the name and labels of each series only the first time.
"""

import functools
import math
import re
from collections.abc import Mapping

from prometheus_client.parser import text_string_to_metric_families

from dgd_admission.shedding.reading import MetricSeries

PREFIX = b"dynamo_frontend_"
_ALWAYS_THERE = b"disconnected_clients gauge"


def parse_metrics(page: bytes, names: tuple[str, ...], usual: bytes = PREFIX) -> list[MetricSeries]:
    """The series whose names start with one of `names` after the frontend's prefix."""
    prefix = usual
    if (end := page.find(_ALWAYS_THERE)) >= 0:  # DYN_METRICS_PREFIX changes the prefix.
        prefix = page[max(end - 256, 0) : end].rpartition(b" ")[2]
    found = []
    for start in {prefix, usual}:
        for line in _pattern(start, names).findall(b"\n" + page):
            head, _, text = line.rpartition(b" ")
            name, labels = _identity(head)
            if 0 <= (value := float(text)) < math.inf:
                found.append(MetricSeries(name, labels, value))
    return found


@functools.lru_cache(maxsize=256)
def _pattern(prefix: bytes, names: tuple[str, ...]) -> re.Pattern[bytes]:
    wanted = b"|".join(re.escape(name.encode()) for name in names)
    return re.compile(b"\n" + re.escape(prefix) + b"((?:" + wanted + b").*)")


@functools.lru_cache(maxsize=2**15)
def _identity(head: bytes) -> tuple[str, Mapping[str, str]]:
    if not 0 < len(head) <= 1024:
        raise ValueError("a series has no value, or over 1,024 bytes of labels")
    (family,) = text_string_to_metric_families(f"{head.decode()} 0\n")
    return family.samples[0].name, family.samples[0].labels
