"""The image that guards run, and the options that choose it."""

import argparse
from typing import NamedTuple

DEFAULT_IMAGE = "docker.io/library/haproxy:3.2.27-alpine"
DEFAULT_USER = 99


class GuardImage(NamedTuple):
    name: str = DEFAULT_IMAGE
    user: int | None = DEFAULT_USER
    """The official image names its user, and Kubernetes needs a number to verify `runAsNonRoot`."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--guard-image",
        metavar="IMAGE",
        default=DEFAULT_IMAGE,
        help="the HAProxy that standalone mode puts in each new frontend pod; empty for none "
        "(default: %(default)s)",
    )
    parser.add_argument(
        "--guard-user",
        metavar="UID",
        type=_user,
        default=DEFAULT_USER,
        help="the user that the guard runs as; empty where the platform assigns one "
        "(default: %(default)s)",
    )


def from_arguments(arguments: argparse.Namespace) -> GuardImage | None:
    name = arguments.guard_image
    return GuardImage(name, arguments.guard_user) if name else None


def _user(text: str) -> int | None:
    if text and not (text.isdecimal() and 0 < int(text) < 2**31):
        raise argparse.ArgumentTypeError(f"{text!r} is not the id of a user other than root")
    return int(text) if text else None
