"""`dgd-admission cleanup`: remove what would harm a graph once the operator is gone.

The chart runs it after an uninstall. It needs only the labels and annotations on the objects.
"""

import argparse
import asyncio
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial

from dgd_admission.api.meta import Key
from dgd_admission.api.names import MANAGER
from dgd_admission.cli import cluster
from dgd_admission.cli.errors import EXIT_OK, CommandError
from dgd_admission.cli.live.leftovers import Leftover, leftovers
from dgd_admission.cli.live.presence import presence_of
from dgd_admission.cli.terminal import printable
from dgd_admission.clients.frontend import FrontendClient, FrontendError
from dgd_admission.clients.kube.api import Api, ApiError
from dgd_admission.graph.model import GraphError

_AT_ONCE = 32
_RETRY_SECONDS = 2


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "--namespace is the operator's own. Run this in a pod, so it can reach frontends."
    )
    add = parser.add_argument
    add("--name", default=MANAGER, help=f"the name of the operator's Lease (default: {MANAGER})")
    add(
        "--watch-namespace",
        dest="namespaces",
        action="append",
        default=[],
        metavar="NAMESPACE",
        help="a namespace that the operator served; may be repeated (default: all)",
    )
    add("--timeout", type=int, default=60, metavar="SECONDS", help="how long to try (default: 60)")
    cluster.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    async def work(api: Api, namespace: str) -> None:
        async with FrontendClient() as client:
            await clean_up(api, client, Key(namespace, args.name), args.namespaces, args.timeout)

    cluster.with_cluster(args, work)
    return EXIT_OK


async def clean_up(
    api: Api, client: FrontendClient, lease: Key, namespaces: Sequence[str], seconds: float
) -> None:
    """Removes all leftovers. Each round lists again, so a pod that has gone blocks nothing."""
    deadline, find = time.monotonic() + seconds, partial(leftovers, api, client, namespaces)
    semaphore, alone = asyncio.Semaphore(_AT_ONCE), False
    while True:
        try:
            found = await find()
            if found and not alone:
                await _until_no_operator(api, lease, deadline)
                alone, found = True, await find()
            results = await asyncio.gather(*(_try(each, semaphore) for each in found))
            failures = list(filter(None, results))
        except ApiError as error:  # Rights that were just granted can take a moment.
            failures = [error.message]
        if not failures:
            print("nothing is left to clean up")
            return
        if time.monotonic() >= deadline:
            lines = "".join(f"\n- {printable(failure)}" for failure in failures)
            raise CommandError(f"the cleanup is incomplete:{lines}")
        await asyncio.sleep(_RETRY_SECONDS)


def _now() -> datetime:
    return datetime.now(UTC)


async def _until_no_operator(api: Api, lease: Key, deadline: float) -> None:
    """Waits, because a leader would set thresholds again with no record of the originals."""
    while (seen := await presence_of(api, lease, _now)).running is not False:
        if time.monotonic() >= deadline:
            why = seen.why_unknown or f"an operator holds the Lease {lease}; stop it first"
            raise CommandError(f"nothing was changed, because {why}")
        await asyncio.sleep(1)


async def _try(leftover: Leftover, semaphore: asyncio.Semaphore) -> str:
    """Removes a leftover. Returns why that failed, or an empty string."""
    try:
        async with semaphore:
            await leftover.remove()
    except (ApiError, FrontendError, GraphError) as error:
        return f"{leftover.subject} still has {leftover.what} ({error}); {leftover.by_hand}"
    print(f"{leftover.subject} no longer has {leftover.what}")
    return ""
