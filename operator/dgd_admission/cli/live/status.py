"""`dgd-admission status`: each pool's limits, their origins, and whether they are in force."""

import argparse
import asyncio
import json
import sys
from collections.abc import Callable, Collection
from datetime import UTC, datetime
from functools import partial

from dgd_admission.api.meta import Key, key_of
from dgd_admission.api.names import Json
from dgd_admission.cli import cluster
from dgd_admission.cli.errors import EXIT_OK, CommandError
from dgd_admission.cli.live.overview import Overview, gather
from dgd_admission.cli.live.overview_text import to_text
from dgd_admission.cli.live.presence import Presence, lease_of, presence_of
from dgd_admission.cli.options import add_output_argument
from dgd_admission.cli.stored import optional_read
from dgd_admission.clients.kube.api import Api
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.follower import Follower
from dgd_admission.clients.kube.kinds import CLUSTER_POLICY, DGD, NAMESPACE, POLICY, Kind

_CLEAR_SCREEN = "\x1b[H\x1b[2J"
_SETTLE_SECONDS = 0.3
_LEASE_SECONDS = 5

_now = partial(datetime.now, UTC)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", nargs="?", metavar="DGD", help="only this DGD (default: all in the namespace)")
    add("-A", "--all-namespaces", action="store_true", help="look in every namespace")
    add("--unprotected", action="store_true", help="only pools with neither limits nor Live")
    add("-w", "--watch", action="store_true", help="print it again after each change")
    add_output_argument(parser)
    cluster.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    async def show(api: Api, namespace: str) -> None:
        await _show(api, None if args.all_namespaces else namespace, args)

    cluster.with_cluster(args, show)
    return EXIT_OK


class _Mirror(Follower):
    """The objects of one kind, as the cluster has them."""

    def __init__(
        self,
        api: Api,
        kind: Kind,
        namespace: str | None,
        changed: asyncio.Event,
        name: str | None = None,
    ) -> None:
        super().__init__(api, kind, namespace, name=name)
        self._changed = changed
        self.objects: dict[Key, Json] = {}

    def on_object(self, obj: Json) -> None:
        self.objects[key_of(obj)] = obj
        self._changed.set()

    def on_deleted(self, obj: Json) -> None:
        self.objects.pop(key_of(obj), None)
        self._changed.set()

    def on_listed(self, keys: Collection[Key], version: str) -> None:
        self.objects = {key: obj for key, obj in self.objects.items() if key in keys}
        self._changed.set()

    def on_error(self, error: ApiError) -> None:
        print(f"warning: {error.message}; trying again", file=sys.stderr)


class _Operators:
    """Whether each operator that the mirrored statuses name still runs."""

    def __init__(self, api: Api, mirrors: Collection[_Mirror]) -> None:
        self._api, self._mirrors = api, mirrors
        self.found: dict[Key | None, Presence] = {}

    async def refresh(self) -> None:
        leases = {lease_of([obj]) for mirror in self._mirrors for obj in mirror.objects.values()}
        for lease in leases - {None} or leases:
            now = await presence_of(self._api, lease, _now)
            if (why := now.why_unknown) and now != self.found.get(lease):
                print(f"note: cannot tell whether the operator runs: {why}", file=sys.stderr)
            self.found[lease] = now

    async def run(self, changed: asyncio.Event) -> None:
        while True:
            await asyncio.sleep(_LEASE_SECONDS)
            await self.refresh()
            changed.set()


async def _show(api: Api, namespace: str | None, args: argparse.Namespace) -> None:
    changed = asyncio.Event()
    dgds, policies = mirrors = [_Mirror(api, kind, namespace, changed) for kind in (DGD, POLICY)]
    for mirror in mirrors:
        try:
            await mirror.relist()
        except ApiError as error:
            if error.not_found:
                raise CommandError("dgd-admission is not installed in this cluster") from error
            raise
    wide = _Mirror(api, CLUSTER_POLICY, None, changed)
    spaces = _Mirror(api, NAMESPACE, None, changed, namespace)
    with optional_read():
        await wide.relist()
        mirrors.append(wide)
    if wide.objects:
        with optional_read("the labels of namespaces"):
            await spaces.relist()
            mirrors.append(spaces)
    nothing = f"no DGD{f' named {args.name}' if args.name else ''} in " + (
        f"namespace {namespace}" if namespace else "any namespace"
    )

    operators = _Operators(api, [dgds, policies, wide])
    await operators.refresh()

    def current() -> Overview:
        every = policies.objects | wide.objects
        found = gather(
            dgds.objects.values(), every, spaces.objects.values(), args.name, operators.found
        )
        return found.unprotected() if args.unprotected else found

    def text() -> str:
        # An age would go stale on the screen, so a watch gives only the time.
        now = None if args.watch else _now()
        if args.output == "json":
            # While watching, one line for each change.
            return json.dumps(current().to_json(now), indent=None if args.watch else 2)
        shown = current()
        if not shown.totals.graphs and not shown.policies:
            return nothing
        return to_text(shown, with_totals=args.all_namespaces or args.unprotected, now=now)

    if args.watch:
        printing = _print_changes(changed, text, as_text=args.output == "text")
        await asyncio.gather(
            printing, operators.run(changed), *(mirror.run() for mirror in mirrors)
        )
    elif args.name and not current().totals.graphs:
        raise CommandError(nothing)
    else:
        print(text())


async def _print_changes(changed: asyncio.Event, text: Callable[[], str], as_text: bool) -> None:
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
