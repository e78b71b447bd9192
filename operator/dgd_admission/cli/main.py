"""The entry point. Only the chosen command's module is imported, so `check` starts quickly."""

import argparse
import contextlib
import errno
import importlib
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from dgd_admission import __version__
from dgd_admission.cli.errors import EXIT_INTERRUPTED, EXIT_UNUSABLE, CommandError

# Each names a module of this package with `configure(parser)` and `run(args) -> exit code`.
COMMANDS = {
    "check": ("offline.check", "find mistakes in DGDs and policies, with no cluster"),
    "explain": ("offline.explain", "show each pool's limits, and where each comes from"),
    "render": ("offline.render", "print manifests with their policies' limits written in"),
    "status": (
        "live.status",
        "show the limits of each pool in a cluster, and whether they are in force",
    ),
    "undo": ("live.undo", "go back to the limits that a DGD had before their last change"),
    "recommend": ("live.recommend", "show the limits that the tuner would choose, and why"),
    "report": ("report.command", "show whether the objective was met, and what was refused"),
    "compare": ("compare.command", "run two settings on one graph under the same load, and report"),
    "run": ("live.run", "run the operator"),
    "ping": ("live.ping", "wait until the API server reaches the operator's webhook"),
    "cleanup": ("live.cleanup", "restore thresholds and remove drain labels after an uninstall"),
    "completion": ("completion", "print a shell's completion script"),
}
_WRITE_ERRORS = (errno.EPIPE, errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)


def build_parser(words: Sequence[str]) -> argparse.ArgumentParser:
    """A parser that lists every command, and knows the options of the one that `words` name."""
    plugin = Path(sys.argv[0]).name.startswith("kubectl-")
    parser = argparse.ArgumentParser(
        prog="kubectl dgd-admission" if plugin else "dgd-admission",
        description="Check, inject, roll out and tune the admission limits of Dynamo workers.",
    )
    parser.add_argument("--version", action="version", version=f"dgd-admission {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    chosen = next((word for word in words if not word.startswith("-")), None)
    for name, (path, summary) in COMMANDS.items():
        # An abbreviation that works today would break when a later release adds an option.
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == chosen:
            module = importlib.import_module(f"dgd_admission.cli.{path}")
            module.configure(command)
            command.set_defaults(handler=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if "_ARGCOMPLETE" in os.environ:
        import argcomplete

        argcomplete.autocomplete(build_parser(os.environ.get("COMP_LINE", "").split()[1:]))
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A manifest may contain characters that the locale's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    words = sys.argv[1:] if argv is None else argv
    try:
        if sys.stdout is None:
            raise CommandError("standard output is closed; send it to /dev/null instead")
        try:
            args = build_parser(words).parse_args(words)
            code: int = args.handler(args)
        finally:
            sys.stdout.flush()
    except CommandError as error:
        print(f"error: {error}", file=sys.stderr)
        return EXIT_UNUSABLE
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except OSError as error:
        if error.errno not in _WRITE_ERRORS or error.filename:
            raise
        if error.errno != errno.EPIPE:  # A broken pipe, as from `head`, needs no message.
            with contextlib.suppress(OSError):
                cause = os.strerror(error.errno).lower()
                print(f"error: the output cannot be written: {cause}", file=sys.stderr)
        for stream in (sys.stdout, sys.stderr):  # Otherwise the flush at exit fails again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return EXIT_UNUSABLE
    return code
