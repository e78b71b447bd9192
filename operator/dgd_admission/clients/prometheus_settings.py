"""How to connect to Prometheus. The installer sets this, and no author of a policy can."""

import argparse
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

_HEADER = re.compile(r"([A-Za-z0-9_-]+)=([!-~](?:[ -~]*[!-~])?)")


@dataclass(frozen=True)
class PrometheusSettings:
    """The address of a Prometheus API, and the credentials for it."""

    url: str
    token_file: Path | None = None
    ca_file: Path | None = None
    headers: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_args(cls, args: argparse.Namespace) -> Self | None:
        """The settings given to the flags of `add_arguments`, or None without a URL."""
        if not args.prometheus_url:
            return None
        return cls(
            args.prometheus_url,
            args.prometheus_token_file,
            args.prometheus_ca_file,
            dict(args.prometheus_header),
        )

    @property
    def address(self) -> str:
        """The host and port, which unlike the URL cannot contain a password."""
        return urlsplit(self.url).netloc.rpartition("@")[2]

    def request_headers(self) -> dict[str, str]:
        """Returns the headers. The token is read each time, because the kubelet rotates it."""
        if self.token_file is None:
            return dict(self.headers)
        token = self.token_file.read_text(errors="replace").strip()
        if not re.fullmatch(r"[!-~]+", token):  # An HTTP library's own error would quote it.
            raise OSError(f"{self.token_file} must contain one bearer token and nothing else")
        return {**self.headers, "Authorization": f"Bearer {token}"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that every command which reads Prometheus shares."""
    group = parser.add_argument_group("Prometheus")
    group.add_argument(
        "--prometheus-url",
        type=_url,
        default=os.environ.get("PROMETHEUS_URL") or None,
        metavar="URL",
        help="the Prometheus that scrapes Dynamo's pods (default: $PROMETHEUS_URL)",
    )
    group.add_argument(
        "--prometheus-token-file", type=Path, metavar="PATH", help="a file with a bearer token"
    )
    group.add_argument(
        "--prometheus-ca-file", type=Path, metavar="PATH", help="the CA of the server's certificate"
    )
    group.add_argument(
        "--prometheus-header",
        type=_header,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a header for every query, such as X-Scope-OrgID=team; may be repeated",
    )


def _url(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.query:
        raise argparse.ArgumentTypeError("expected a URL such as http://prometheus.monitoring:9090")
    return text.rstrip("/")


def _header(text: str) -> tuple[str, str]:
    match = _HEADER.fullmatch(text)
    if match is None:
        raise argparse.ArgumentTypeError("expected NAME=VALUE, such as X-Scope-OrgID=team")
    return match[1], match[2]
