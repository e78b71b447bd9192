"""The guard's container."""

from dgd_admission.admission.sizes import CLASS_HEADER
from dgd_admission.api.names import Json
from dgd_admission.engines.values import Value
from dgd_admission.standalone import guard_scripts
from dgd_admission.standalone.blueprint import Blueprint
from dgd_admission.standalone.guard import (
    METRICS_PATH,
    READY_PATH,
    REFUSALS,
    GuardLayout,
    configuration,
)
from dgd_admission.standalone.guard_image import GuardImage
from dgd_admission.standalone.guard_layout import CONTAINER

_REQUESTS = {"cpu": "50m", "memory": "64Mi"}
_LIMITS = {"cpu": "1", "memory": "512Mi"}
_METADATA_PREFIX = "x-dynamo-meta-"
_HEADER_LETTERS = frozenset("abcdefghijklmnopqrstuvwxyz0123456789-_")


def guard_container(blueprint: Blueprint, layout: GuardLayout, image: GuardImage) -> Json:
    text = configuration(
        layout,
        blueprint.sizing,
        class_header=_class_header(_variable(blueprint, "DYN_METADATA_HEADER")),
        refusals=_refusals(_variable(blueprint, "DYN_HTTP_OVERLOAD_STATUS_CODE")),
    )
    return {
        "name": CONTAINER,
        "image": image.name,
        "command": guard_scripts.command(layout),
        "env": [{"name": guard_scripts.CONFIGURATION_VARIABLE, "value": text}],
        # The port `http` stays declared on the frontend, whose own probes may name it.
        "ports": [{"containerPort": layout.admin}],
        "resources": _resources(blueprint.template["spec"]["containers"][0]),
        # A frontend's own TCP probe reaches the guard, and passes before the frontend listens.
        "readinessProbe": {
            "httpGet": {"path": READY_PATH, "port": layout.admin},
            "initialDelaySeconds": 1,
            "periodSeconds": 2,
            "timeoutSeconds": 10,
            "failureThreshold": 15,
        },
        "livenessProbe": {
            "httpGet": {"path": METRICS_PATH, "port": layout.admin},
            "timeoutSeconds": 10,
            "terminationGracePeriodSeconds": 10,
        },
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
            "runAsNonRoot": True,
            **({"runAsUser": image.user} if image.user else {}),
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }


def _resources(main: Json) -> Json:
    """Sets a limit only if the frontend has it, as a quota may require it of all containers."""
    limited = (main.get("resources") or {}).get("limits") or {}
    limits = {name: amount for name, amount in _LIMITS.items() if name in limited}
    return {"requests": dict(_REQUESTS), **({"limits": limits} if limits else {})}


def _variable(blueprint: Blueprint, name: str) -> Value | None:
    return next(iter(blueprint.component.containers[0].env.get(name, ())), None)


def _class_header(prefix: Value | None) -> str:
    text = prefix.text.strip().lower() if prefix else _METADATA_PREFIX
    usable = _HEADER_LETTERS.issuperset(text)
    return text + CLASS_HEADER.removeprefix(_METADATA_PREFIX) if usable else CLASS_HEADER


def _refusals(overload: Value | None) -> list[int]:
    code = overload.integer if overload else None
    return sorted({*REFUSALS, *([code] if code and 400 <= code < 600 else ())})
