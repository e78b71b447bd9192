"""`dgd-admission ping`: wait until the API server reaches the validating webhook.

A write that succeeds proves nothing, since it also does with no webhook at all. So this sends a dry
run that only our webhook refuses.
"""

import argparse
import asyncio
import time
from functools import partial

from dgd_admission.api.meta import Key
from dgd_admission.api.names import PING_ANNOTATION, PING_ANSWER
from dgd_admission.cli import cluster
from dgd_admission.cli.errors import EXIT_OK, CommandError
from dgd_admission.clients.kube.api import Api, ApiError
from dgd_admission.clients.kube.kinds import POLICY


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--timeout", type=int, default=60, metavar="SECONDS", help="how long to try (default: 60)"
    )
    cluster.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    cluster.with_cluster(args, partial(_wait, deadline=time.monotonic() + args.timeout))
    print("the webhook answers")
    return EXIT_OK


async def _wait(api: Api, namespace: str, deadline: float) -> None:
    probe = POLICY.new(Key(namespace, "ping"), spec={"target": {"name": "ping"}})
    probe["metadata"]["annotations"] = {PING_ANNOTATION: ""}
    while True:
        try:
            await api.create(probe, dry_run=True)
            cause = f"no webhook was called for a policy in {namespace}"
        except ApiError as error:
            if PING_ANSWER in error.message:
                return
            cause = error.message
        if time.monotonic() >= deadline:
            raise CommandError(f"the webhook does not answer: {cause}")
        await asyncio.sleep(0.5)
