"""The settings of `dgd-admission run`. Its flags are the contract with the chart."""

import argparse
import os
from dataclasses import dataclass, fields
from enum import StrEnum
from pathlib import Path
from typing import Self

from dgd_admission.admission.dialects import DEFAULT_ENGINE_IMAGE
from dgd_admission.api.names import MANAGER
from dgd_admission.clients import prometheus_settings
from dgd_admission.clients.prometheus_settings import PrometheusSettings
from dgd_admission.standalone import guard_image
from dgd_admission.standalone.guard_image import GuardImage

_DEFAULT_GUARD = GuardImage()


class SetupError(Exception):
    """The operator cannot run with these settings here. The message names the fix."""


class OperatingMode(StrEnum):
    STANDALONE = "standalone"
    COMPANION = "companion"


@dataclass(frozen=True)
class Settings:
    name: str = MANAGER
    namespace: str = MANAGER
    namespaces: tuple[str, ...] = ()
    """Where DGDs and policies are served. Empty means everywhere."""
    mode: str = "auto"
    engine_image: str = DEFAULT_ENGINE_IMAGE
    guard: GuardImage | None = _DEFAULT_GUARD
    kubeconfig: str | None = None
    resync_seconds: float = 300
    bind_address: str | None = None
    webhook_port: int = 9443
    http_port: int = 8080
    cert_dir: Path | None = None
    prometheus: PrometheusSettings | None = None
    log_level: str = "info"
    log_format: str = "json"

    @classmethod
    def from_arguments(cls, arguments: argparse.Namespace) -> Self:
        values = {field.name: getattr(arguments, field.name, None) for field in fields(cls)}
        values["prometheus"] = PrometheusSettings.from_args(arguments)
        values = {name: tuple(v) if isinstance(v, list) else v for name, v in values.items()}
        chosen = {name: value for name, value in values.items() if value is not None}
        return cls(**chosen, guard=guard_image.from_arguments(arguments))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--name",
        help="the name of this install's Service, Lease and webhook configurations; its "
        f"certificate is in the Secret NAME-tls (default: {Settings.name})",
    )
    add(
        "--namespace",
        default=os.environ.get("POD_NAMESPACE"),
        help=f"the operator's own namespace (default: $POD_NAMESPACE, or {Settings.namespace})",
    )
    add(
        "--watch-namespace",
        dest="namespaces",
        action="append",
        metavar="NAMESPACE",
        help="serve only this namespace; may be repeated (default: all)",
    )
    add(
        "--mode",
        choices=["auto", *map(str, OperatingMode)],
        help="who runs the pods; auto goes by who owns the DGD CRD (default: auto)",
    )
    add("--engine-image", metavar="IMAGE", help="the image of components that name none")
    guard_image.add_arguments(parser)
    add("--kubeconfig", metavar="FILE", help="default: $KUBECONFIG, or the pod's service account")
    add(
        "--resync-seconds",
        type=_interval,
        metavar="N",
        help=f"the time between full listings (default: {Settings.resync_seconds})",
    )
    add("--bind-address", metavar="ADDRESS", help="the address to listen on (default: all)")
    add("--webhook-port", type=int, metavar="PORT", help=f"default: {Settings.webhook_port}")
    add(
        "--http-port",
        type=int,
        metavar="PORT",
        help=f"for /healthz, /readyz and /metrics (default: {Settings.http_port})",
    )
    add(
        "--cert-dir",
        type=Path,
        metavar="DIR",
        help="serve tls.crt and tls.key from here, and trust ca.crt if it is there "
        "(default: make and renew a certificate)",
    )
    add("--log-level", choices=["debug", "info", "warning", "error"], help="default: info")
    add("--log-format", choices=["json", "text"], help="default: json")
    prometheus_settings.add_arguments(parser)


def _interval(text: str) -> float:
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of seconds above 0")
    return int(text)
