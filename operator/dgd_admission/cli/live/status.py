"""`dgd-admission status`: each pool's limits, their origins, and whether they are in force."""

import argparse
import asyncio
import json
import sys
from collections.abc import Callable

from dgd_admission.api.meta import Key, key_of
from dgd_admission.api.names import Json
from dgd_admission.cli import cluster
from dgd_admission.cli.errors import EXIT_OK, CommandError
from dgd_admission.cli.live.overview import Overview, gather
from dgd_admission.cli.options import add_output_argument
from dgd_admission.clients.kube.api import Api, ApiError
from dgd_admission.clients.kube.kinds import DGD, POLICY, Kind

_CLEAR_SCREEN = "\x1b[H\x1b[2J"
_SETTLE_SECONDS = 0.3
_RETRY_SECONDS = 3
_GONE = 410


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", nargs="?", metavar="DGD", help="only this DGD (default: all in the namespace)")
    add("-A", "--all-namespaces", action="store_true", help="look in every namespace")
    add("-w", "--watch", action="store_true", help="print it again after each change")
    add_output_argument(parser)
    cluster.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    async def show(api: Api, namespace: str) -> None:
        await _show(api, None if args.all_namespaces else namespace, args)

    cluster.with_cluster(args, show)
    return EXIT_OK


class _Mirror:
    """The objects of one kind, as the cluster has them."""

    def __init__(self, api: Api, kind: Kind, namespace: str | None) -> None:
        self._api, self._kind, self._namespace = api, kind, namespace
        self._version = ""
        self.objects: dict[Key, Json] = {}

    async def load(self) -> None:
        objects: dict[Key, Json] = {}
        async for items, version in self._api.pages(self._kind, self._namespace):
            objects |= {key_of(item): item for item in items}
            self._version = version
        self.objects = objects

    async def follow(self, changed: Callable[[], None]) -> None:
        """Outlasts a restart of the API server, since rollouts are watched for a long time."""
        while True:
            try:
                await self._watch(changed)
            except ApiError as error:
                self._version = ""
                if error.status != _GONE:
                    print(f"warning: {error.message}; trying again", file=sys.stderr)
                    await asyncio.sleep(_RETRY_SECONDS)

    async def _watch(self, changed: Callable[[], None]) -> None:
        if not self._version:
            await self.load()
            changed()
        async for event, obj in self._api.watch(self._kind, self._namespace, self._version):
            self._version = obj["metadata"]["resourceVersion"]
            if event == "DELETED":
                self.objects.pop(key_of(obj), None)
            elif event != "BOOKMARK":
                self.objects[key_of(obj)] = obj
            changed()


async def _show(api: Api, namespace: str | None, args: argparse.Namespace) -> None:
    dgds, policies = mirrors = [_Mirror(api, kind, namespace) for kind in (DGD, POLICY)]
    for mirror in mirrors:
        try:
            await mirror.load()
        except ApiError as error:
            if error.status == 404:
                raise CommandError("dgd-admission is not installed in this cluster") from error
            raise
    nothing = f"no DGD{f' named {args.name}' if args.name else ''} in " + (
        f"namespace {namespace}" if namespace else "any namespace"
    )

    def current() -> Overview:
        return gather(dgds.objects.values(), policies.objects.values(), args.name)

    def text() -> str:
        if args.output == "json":
            # While watching, one line for each change.
            return json.dumps(current().to_json(), indent=None if args.watch else 2)
        return current().to_text() or nothing

    if args.watch:
        await _print_changes(mirrors, text, as_text=args.output == "text")
    elif args.name and not current().graphs:
        raise CommandError(nothing)
    else:
        print(text())


async def _print_changes(mirrors: list[_Mirror], text: Callable[[], str], as_text: bool) -> None:
    changed = asyncio.Event()

    async def repaint() -> None:
        last = None
        while True:
            changed.clear()
            if (now := text()) != last:
                if as_text and sys.stdout.isatty():
                    print(_CLEAR_SCREEN, end="")
                elif as_text and last is not None:
                    print("\n---\n")
                print(last := now, flush=True)
            await changed.wait()
            await asyncio.sleep(_SETTLE_SECONDS)  # A DGD and its policy change in quick succession.

    await asyncio.gather(repaint(), *(mirror.follow(changed.set) for mirror in mirrors))
