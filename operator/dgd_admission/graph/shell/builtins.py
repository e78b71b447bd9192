"""What simple commands do to the shell's variables and to the files that an engine may read."""

import re
from collections.abc import Sequence

from dgd_admission.engines.values import UNKNOWN
from dgd_admission.graph.shell.scope import Scope

_SETTERS = ("read", "mapfile", "readarray", "getopts", "let")
_READ = re.compile(r"\s*read\s+(?:-r\s+)?([A-Za-z_][\w ]*);?\s*")
_EDITORS = ("sed", "yq", "jq", "cp", "mv", "ln", "install", "patch", "perl")


def run_builtin(words: Sequence[str], scope: Scope) -> None:
    name, *args = words
    if name == "cd":
        scope.directory = scope.absolute(args[-1]) if args else UNKNOWN
    elif name in ("source", ".", "eval"):
        scope.incomplete = True
    elif name in _SETTERS or (name == "printf" and args[:1] == ["-v"]):
        for arg in args:
            if (variable := arg.partition("=")[0]).isidentifier():
                scope.assign(variable, (UNKNOWN,))
    elif name == "shift":
        program, *arguments = scope.variables["@"]
        count = {(): 1, ("1",): 1, ("2",): 2}.get(tuple(args))
        certain = count is not None and UNKNOWN not in arguments[:count]
        scope.variables["@"] = (program, *(arguments[count:] if certain else [UNKNOWN]))
    elif name == "set":
        _set(args, scope)


def _set(args: list[str], scope: Scope) -> None:
    for index, arg in enumerate(args):
        if arg == "--":
            scope.variables["@"] = (scope.variables["@"][0], *args[index + 1 :])
            return
        if arg.startswith(("-", "+")) and (
            "a" in arg or args[index + 1 : index + 2] == ["allexport"]
        ):
            scope.export_all = arg.startswith("-")


def read_lines(words: Sequence[str], stdin: str | None, scope: Scope) -> None:
    """Runs `mapfile -t NAME`, if its input is known."""
    if stdin is not None and words[0] in ("mapfile", "readarray") and words[1:-1] == ["-t"]:
        scope.assign(words[-1], tuple(stdin.removesuffix("\n").split("\n")) if stdin else ())


def read_fields(command: str, stdin: str) -> list[dict[str, str]] | None:
    """What a plain `read A B` assigns for each whole line; None for any other command."""
    read = _READ.fullmatch(command)
    if not read or "\\" in stdin or UNKNOWN in stdin:
        return None
    names = read[1].split()
    lines = (line.strip(" \t").split(maxsplit=len(names) - 1) for line in stdin.split("\n")[:-1])
    return [dict(zip(names, [*fields, *[""] * len(names)], strict=False)) for fields in lines]


def write_files(
    words: Sequence[str], stdin: str | None, outputs: list[tuple[str, bool]], scope: Scope
) -> None:
    """Records what a command writes. Each of `outputs` is a path, and whether it is appended to."""
    name, *args = words
    operands = [arg for arg in args if not arg.startswith("-")]
    if name == "tee":
        outputs = [*outputs, *((path, "-a" in args) for path in operands)]
    elif name in _EDITORS and operands:
        scope.files[scope.absolute(operands[-1])] = None
    for path, append in outputs:
        path, text = scope.absolute(path), _printed(name, args, stdin)
        before = scope.files.get(path) if append else ""
        scope.files[path] = None if before is None or text is None else before + text


def _printed(name: str, args: list[str], stdin: str | None) -> str | None:
    if name == "tee" or (name == "cat" and args in ([], ["-"])):
        return stdin
    if name == "echo" and not any("\\" in arg or arg.startswith("-") for arg in args):
        return " ".join(args) + "\n"
    if name == "printf" and args[:1] in (["%s"], ["%s\\n"]):
        return "".join(arg + "\n" * (args[0] != "%s") for arg in args[1:])
    if name == "printf" and len(args) == 1 and "%" not in args[0]:
        return args[0].replace("\\n", "\n")
    return None
