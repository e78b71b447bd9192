"""Rules about load shedding settings that keep a frontend or a worker from starting."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from dgd_admission.admission.dialects import Feature, Version, publishing_release, version_text
from dgd_admission.admission.findings import Finding, Rule, Severity
from dgd_admission.admission.routing import release_in, version_in
from dgd_admission.engines.kv_cache import PUBLISH_BOTH, PUBLISH_EVENTS, PUBLISH_METRICS
from dgd_admission.engines.thresholds import BATCHES_THRESHOLD, BLOCKS_THRESHOLD, TOKENS_THRESHOLD
from dgd_admission.engines.values import Setting
from dgd_admission.graph.model import Component


class _Kind(NamedTuple):
    parse: Callable[[str], float]
    most: float
    text: str


_KINDS = {
    BLOCKS_THRESHOLD: _Kind(float, 1, "a share from 0 to 1, such as 0.9 for 90%"),
    TOKENS_THRESHOLD: _Kind(int, math.inf, "a whole number of tokens, 0 or more"),
    BATCHES_THRESHOLD: _Kind(float, math.inf, "a number of batches, 0 or more"),
}
_OFF = ("", "None")
_PUBLISHING = {PUBLISH_METRICS: Feature.PUBLISH_METRICS, PUBLISH_EVENTS: Feature.PUBLISH_KV_EVENTS}


def invalid_threshold(component: Component, version: str | None) -> Iterator[Finding]:
    for start in () if component.runs_other_program else component.thresholds:
        for flag, settings in start.start_values.items():
            release = release_in(component, version) if settings else None
            if Feature.THRESHOLD_VARIABLES.is_not_in(release):
                settings = tuple(each for each in settings if each.name == flag)
            for index, setting in enumerate(settings):
                if fault := _fault(setting, _KINDS[flag], release, wins=index == 0):
                    name, value = setting
                    message = f"{name} is {value}, so {fault[1]}; write {_KINDS[flag].text}"
                    rule, subject = Rule.INVALID_THRESHOLD, (flag, value.text)
                    yield Finding(
                        rule, fault[0], component.name, value.path, message, name, subject
                    )


def _fault(
    setting: Setting, kind: _Kind, release: Version | None, wins: bool
) -> tuple[Severity, str] | None:
    """Checks that a setting is a number and, if it takes precedence, that it is in range."""
    if not setting.value.known or setting.value.text in _OFF:
        return None
    stops = "the frontend stops at start-up"
    try:
        number = kind.parse(setting.value.text)
    except ValueError:
        return Severity.ERROR, stops
    if not wins or (0 <= number < math.inf and number <= kind.most):
        return None
    if Feature.THRESHOLDS_CHECKED.is_in(release):
        return Severity.ERROR, stops
    since = version_text(Feature.THRESHOLDS_CHECKED.since)
    return Severity.WARNING, f"it is out of range, and from Dynamo {since} on {stops}"


def publish_flag_unsupported(pool: Component, version: str | None) -> Iterator[Finding]:
    for pod in pool.worker.pods if pool.worker else ():
        for flag, word in pod.dynamo.kv_cache.publish_flags:
            feature, release = _PUBLISHING[flag], publishing_release(version_in(pool, version))
            if release and feature.is_not_in(release):
                message = (
                    f"{word.name} needs Dynamo {version_text(feature.since)} or later, and this "
                    f"image has {version_text(release)}, so the worker would not start; use "
                    f"{PUBLISH_BOTH}, or upgrade the image"
                )
                rule, path = Rule.FLAG_UNSUPPORTED, word.value.path
                yield Finding(rule, Severity.ERROR, pool.name, path, message, word.name, (flag,))
