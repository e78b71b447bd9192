"""The kubectl-style flags and the connection that the commands on a cluster share."""

import argparse
import asyncio
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from kubernetes.aio import config

from dgd_admission.cli.errors import CommandError
from dgd_admission.clients.kube.api import Api, ApiError, connect

T = TypeVar("T")

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("cluster")
    group.add_argument("-n", "--namespace", help="default: the namespace of the context")
    group.add_argument("--context", metavar="NAME", help="default: the current context")
    group.add_argument(
        "--kubeconfig", metavar="FILE", help="default: $KUBECONFIG or ~/.kube/config"
    )


def with_cluster(args: argparse.Namespace, work: Callable[[Api, str], Awaitable[T]]) -> T:
    """Runs `work(api, namespace)`. A failed request becomes a `CommandError`."""

    async def connected() -> T:
        async with connect(args.kubeconfig, args.context) as api:
            return await work(api, args.namespace or _default_namespace(args))

    try:
        return asyncio.run(connected())
    except ApiError as error:
        raise CommandError(error.message) from error


def _default_namespace(args: argparse.Namespace) -> str:
    try:
        path = args.kubeconfig or os.environ.get("KUBECONFIG") or None
        contexts, current = config.list_kube_config_contexts(path)
    except config.ConfigException:
        return _POD_NAMESPACE.read_text() if _POD_NAMESPACE.exists() else "default"
    chosen = next((entry for entry in contexts if entry["name"] == args.context), current)
    return str(chosen["context"].get("namespace") or "default")
