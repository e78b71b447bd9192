"""Finds the programs that a container starts, through any shell and launcher."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from dgd_admission.engines.flags import limit_flags_in
from dgd_admission.engines.programs import Program, ProgramKind, basename, may_launch, recognise
from dgd_admission.engines.settings import Fault
from dgd_admission.engines.values import ELIDED, UNKNOWN, Setting, Value
from dgd_admission.graph.budget import Budget
from dgd_admission.graph.env import lookup_in, offset_before_expansion
from dgd_admission.graph.model import Slot
from dgd_admission.graph.shell.scope import Scope, Word

_SHELLS = frozenset(("sh", "bash", "dash", "ash", "zsh", "ksh"))
_LAUNCHERS = frozenset(("exec", "env", "nohup", "setsid", "stdbuf", "time", "tini", "dumb-init"))
_PYTHON = re.compile(r"python[\d.]*")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_MAX_SHELLS = 4


class Process(NamedTuple):
    """A command that is about to run."""

    words: Sequence[Value]
    scope: Scope
    set_here: Mapping[str, Value]
    """The variables that the command line or a script sets, which override the container's."""
    slot: Slot | None
    depth: int = 0


class Start(NamedTuple):
    """A program that we know, and the process that runs it."""

    program: Program
    process: Process

    @property
    def args(self) -> tuple[Value, ...]:
        args = list(self.process.words[self.program.start :])
        if self.program.passes_on and (end := next((a for a in args if a.text == "--"), None)):
            args.remove(end)
        return tuple(args)


class CommandReader:
    """Follows one container's command."""

    def __init__(
        self, env: Mapping[str, Value], mounted: Callable[[str], str | None], budget: Budget
    ) -> None:
        self._env = env
        self._mounted = mounted
        self._budget = budget
        self.starts: list[Start] = []
        self.faults: list[Fault] = []
        """Flags that are written near the engine's command, but are not a part of it."""
        self.unclaimed: list[Value] = []
        """The arguments of the programs that we do not know."""
        self.unknown: list[Process] = []
        """The commands that start unknown programs, without their launchers."""
        self.unpassed: list[Setting] = []
        """The variables that a script sets, but not for the worker that it starts."""

    def read_file(self, scope: Scope, path: str) -> str | None:
        path = scope.absolute(path)
        return scope.files[path] if path in scope.files else self._mounted(path)

    def follow(self, process: Process) -> None:
        process = _apply_env_command(process)
        texts = [word.text for word in process.words]
        program = recognise(texts)
        script = self._script_in(process, texts[: program.start if program else None])
        if not process.depth and not program:
            self.faults += _misassembled(process.words)
        if script and process.depth < _MAX_SHELLS:
            self._follow_script(*script, process)
        elif program:
            self.starts.append(Start(program, process))
        elif process.depth and texts and texts[0].lstrip().startswith("--"):
            problem = "starts a command of its own, because the line before it does not continue"
            fix = "end that line with a backslash, with no space or comment after it"
            self.faults += [Fault(flag, problem, fix) for flag in limit_flags_in(process.words)]
        elif may_launch(texts):
            self.unclaimed += process.words[1:]
            if words := process.words[_skip_launchers(texts) :]:
                self.unknown.append(process._replace(words=words))

    def _script_in(
        self, process: Process, texts: list[str]
    ) -> tuple[Value, Sequence[Value], bool] | None:
        """Returns the script that a command runs, its arguments from `$0`, and if it is inline."""
        words = process.words
        if texts[:1] == ["eval"] and len(words) > 1:
            return (
                Value(" ".join(word.text for word in words[1:]), words[1].path, ELIDED),
                (),
                False,
            )
        shell = next((i for i, text in enumerate(texts) if basename(text) in _SHELLS), None)
        if shell is None:
            index, inline = _skip_launchers(texts), False
        else:
            index, inline = _skip_shell_options(words, shell + 1)
        if index >= len(words):
            return None
        if inline:
            return words[index], words[index + 1 :], True
        text = self.read_file(process.scope, words[index].text)
        # The kernel refuses a file with no `#!`. A shell, or a launcher, then runs it as a script.
        falls_back = bool(process.depth or index) and "/" in words[index].text
        if text is None or (shell is None and not _is_shell_script(text, falls_back)):
            return None
        return Value(text, words[index].path, ELIDED), words[index:], False

    def _follow_script(
        self, script: Value, arguments: Sequence[Value], inline: bool, process: Process
    ) -> None:
        from dgd_admission.graph.shell.script import Script  # Most graphs never need the parser.

        self._budget.path = script.path
        self._budget.check_length(script.text)
        scope = process.scope.copy()
        if process.words[0].text != "eval":
            scope.variables = {k: v for k, v in scope.variables.items() if k in scope.exported}
            scope.variables["@"] = tuple(word.text for word in arguments) or ("sh",)
        scope.assigned = set()
        before, faults = len(self.starts), len(self.faults)
        parsed = Script(script.text, self._budget, self.read_file)
        assigned: dict[str, Value] = {}
        for command in parsed.commands(scope):
            words = [_value(word, script) for word in command.words]
            editable = inline and process.depth == 0
            starts_one = editable and recognise([word.text for word in words])
            slot = self._slot(script, command.end) if starts_one else None
            self._budget.spend(len(command.scope.assigned) // 4, len(script.written))
            own = _set_in(command.scope, script)
            assigned |= own
            set_here = {**process.set_here, **own}
            self.follow(Process(words, command.scope, set_here, slot, process.depth + 1))
        if not parsed.well_formed:
            del self.faults[faults:]  # The parser's guess at a broken script proves nothing.
        else:
            self._note_unpassed(assigned | _set_in(scope, script), self.starts[before:])
        self._check_forwarded(arguments, before, process)

    def _note_unpassed(self, assigned: Mapping[str, Value], starts: Sequence[Start]) -> None:
        gates = (ProgramKind.WORKER, ProgramKind.SIDECAR)
        if seen := [start.process.set_here for start in starts if start.program.kind in gates]:
            self.unpassed += [
                Setting(name, value)
                for name, value in assigned.items()
                if not any(name in passed for passed in seen)
            ]

    def _slot(self, script: Value, end: int | None) -> Slot | None:
        if end is not None and script.written:
            end = offset_before_expansion(script.written, end, lookup_in(self._env))
        return None if end is None else Slot(script.path, end, in_script=True)

    def _check_forwarded(self, arguments: Sequence[Value], before: int, process: Process) -> None:
        """Arguments after `sh -c SCRIPT` go to the shell, unless the script passes them on."""
        texts = [word.text for word in process.words]
        if len(self.starts) == before:
            if not (program := recognise(texts)):
                return
            self.starts.append(Start(program, process._replace(words=(), slot=None)))
        passed = {word.text for start in self.starts[before:] for word in start.args}
        if any(UNKNOWN in text for text in passed):
            return
        self.faults += [
            Fault(flag, "goes to the shell, not to the engine", "move it into the script")
            for flag in limit_flags_in(word for word in arguments if word.text not in passed)
        ]


def _misassembled(words: Sequence[Value]) -> list[Fault]:
    """Returns a fault for each limit's flag in a command that is too malformed to start."""
    first, second, third = [*(word.text for word in words[:3]), "", "", ""][:3]
    launcher = basename(first)
    head = f"{first} {second}" if _PYTHON.fullmatch(launcher) else first
    if launcher in _SHELLS and second == "-c" and re.match("--[a-z]", third):
        problem = "goes to the shell, which runs the `args` of a worker that has no `command`"
        fix = "give the engine's own `command`"
    elif recognise(head.split()):
        problem = "is in a command line that no shell splits"
        fix = "make each word a list item, or run the line with `sh -c`"
    else:
        return []
    return [Fault(flag, problem, fix) for flag in limit_flags_in(words)]


def _value(word: Word, script: Value) -> Value:
    # A script that is itself the result of an expansion may contain what a message must not show.
    is_original = not script.written or (word.written or word.text) in script.written
    return Value(word.text, script.path, word.written if is_original else ELIDED)


def _skip_shell_options(words: Sequence[Value], index: int) -> tuple[int, bool]:
    """The index of a shell's first operand, and whether `-c` makes it a script."""
    inline = False
    while index < len(words) and re.fullmatch(r"[-+]{1,2}[a-zA-Z-]*", words[index].text):
        option = words[index].text
        index += 1
        if option == "--":
            break
        if not option.startswith("--"):
            inline |= "c" in option
            index += option.count("o") + option.count("O")
    return index, inline


def _skip_launchers(texts: Sequence[str]) -> int:
    """The index of the program behind `exec`, `env A=1`, `tini --` and their like."""
    for index, text in enumerate(texts):
        is_option = index > 0 and (text.startswith("-") or _ASSIGNMENT.fullmatch(text))
        if basename(text) not in _LAUNCHERS and not is_option:
            return index
    return len(texts)


def _is_shell_script(text: str, by_default: bool) -> bool:
    first_line = text.partition("\n")[0]
    if not first_line.startswith("#!"):
        return by_default
    return any(basename(word) in _SHELLS for word in first_line[2:].split())


def _set_in(scope: Scope, script: Value) -> dict[str, Value]:
    values = {}
    for name in scope.assigned:
        if name not in scope.variables:
            values[name] = Value(UNKNOWN, script.path, f"unset {name}")
        elif name not in scope.exported:
            values[name] = Value(UNKNOWN, script.path, f"{name}=... without export", exported=False)
        else:
            values[name] = Value("".join(scope.variables[name][:1]), script.path, f"{name}=...")
    return values


def _apply_env_command(process: Process) -> Process:
    """Applies the assignments of `env NAME=value COMMAND` to the process."""
    names = [basename(word.text) for word in process.words[:4]]
    if "env" not in names:
        return process
    scope, set_here = process.scope.copy(), dict(process.set_here)
    previous = ""
    for word in process.words[names.index("env") + 1 :]:
        if assignment := _ASSIGNMENT.fullmatch(word.text):
            scope.assign(assignment[1], (assignment[2],), export=True)
            set_here[assignment[1]] = word._replace(text=assignment[2])
        elif previous == "-u":
            scope.unset(word.text)
            set_here[word.text] = Value(UNKNOWN, word.path, f"env -u {word.text}")
        elif not word.text.startswith("-"):
            break
        previous = word.text
    return process._replace(scope=scope, set_here=set_here)
