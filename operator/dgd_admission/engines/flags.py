"""Reads a command line the way `argparse` does, for the few flags that matter here."""

import difflib
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

from dgd_admission.engines.settings import Fault, Launch
from dgd_admission.engines.token_budget import SGLANG_FLAG, TRTLLM_FLAG, VLLM_FLAG
from dgd_admission.engines.values import MAX_SHADOWED, OPTIONAL, UNKNOWN, Setting, Value

GATE_FLAG = "--engine-request-limit"
LIMIT_FLAGS = (
    "--max-num-seqs",
    "--max-num-active-seqs",
    "--max-num-queued-reqs",
    "--max-running-requests",
    "--max-batch-size",
    *(VLLM_FLAG, SGLANG_FLAG, TRTLLM_FLAG),
    GATE_FLAG,
)
"""The flags that set a limit on one engine or another."""

_ANY_LIMIT_FLAG = re.compile(
    r"(?<!\S)[-\u2010-\u2015\u2212]{1,2}("
    + "|".join(LIMIT_FLAGS).replace("--", "").replace("-", "[-_]")
    + r")(?![\w.-])"
)
_BEGINS_LIKE_A_FLAG = re.compile(r"\s*[-\u2010-\u2015\u2212]+[a-z]")
_NEGATIVE_NUMBER = re.compile(r"-\d*\.?\d+")
_MAY_BE_A_LIMIT_FLAG = re.compile(r"-*(max|engine|chunked)[\w-]{4,40}:?", re.IGNORECASE)
_SHORT_FORMS = {"sequence": "seq", "request": "req", "number": "", "num": ""}


def spellings(*flags: str) -> dict[str, str]:
    """Maps each way to write a flag to its full name.

    `--size-l[ocal] -sl` stands for `--size-local`, its prefixes down to `--size-l`, and `-sl`.
    """
    table = {}
    for flag in flags:
        forms = [form.removesuffix("]").partition("[")[::2] for form in flag.split()]
        for stem, rest in forms:
            table.update({stem + rest[:n]: "".join(forms[0]) for n in range(len(rest) + 1)})
    return table


def config_key(flag: str) -> str:
    """Returns a flag's key in a configuration file: `--max-num-seqs` gives `max_num_seqs`."""
    return flag[2:].replace("-", "_")


def variable_of(flag: str, prefix: str = "DYN") -> str:
    """Returns Dynamo's variable for a flag: `--http-port` gives `DYN_HTTP_PORT`."""
    return f"{prefix}_{config_key(flag).upper()}"


def limit_flags_in(words: Iterable[Value]) -> Iterator[Setting]:
    """Yields each mention of a limit's flag, however it is spelt, under the flag's proper name."""
    for word in words:
        for match in _ANY_LIMIT_FLAG.finditer(word.text):
            yield Setting("--" + match[1].replace("_", "-"), Value(match[0], word.path))


class Flags:
    """The flags of one command line."""

    def __init__(
        self,
        args: Sequence[Value],
        names: Mapping[str, str],
        flexible: Mapping[str, str] = {},
        apart: Container[str] = (),
    ) -> None:
        """`names` and `flexible` come from `spellings`; `flexible` flags also take underscores.

        A script may add the flags in `apart` in some branches without hiding the others. A flag
        that we begin to read belongs there, or an upgrade would change what pods are given.
        """
        self._apart = apart
        self._names = (names, flexible)
        self._values: dict[str, tuple[Setting, ...]] = {}
        self._bare: dict[str, Value] = {}
        self._unread: list[Value] = []
        self._args = args
        self._positions: dict[str, int] = {}
        self.hidden: Setting | None = None
        """A word such as `$EXTRA_ARGS`, which may turn into any flags."""

        end = next((i for i, arg in enumerate(args) if arg.text == "--"), len(args))
        self._after_end = args[end:]
        takes_value = False
        for index, arg in enumerate(args[:end]):
            written, equals, inline = arg.text.partition("=")
            name = self.name_of(written)
            if name:
                self._positions[name] = index
            if arg.text.startswith(OPTIONAL):
                self._add_optional(arg)
            elif name is None:
                self._skip(arg, takes_value)
            elif equals:
                self._add(name, arg._replace(text=inline))
            elif index + 1 < end and not _is_flag(args[index + 1].text):
                self._add(name, args[index + 1])
            else:
                self._bare[name] = arg
            takes_value = not equals and _is_flag(arg.text)

    def _add(self, name: str, value: Value) -> None:
        self._values[name] = (Setting(name, value), *self.all(name)[:MAX_SHADOWED])

    def _add_optional(self, arg: Value) -> None:
        """Records flags that only some branches of a script add, whose values are thus unknown."""
        for name in filter(None, map(self.name_of, arg.text.split(OPTIONAL))):
            self._add(name, arg)
            if name not in self._apart:
                self.hidden = self.hidden or Setting(str(arg), arg)

    def _skip(self, arg: Value, is_value: bool) -> None:
        any_flag = arg.text.startswith(("-" + UNKNOWN, "--" + UNKNOWN))
        if any_flag or (not is_value and not arg.text.startswith("-") and not arg.known):
            self.hidden = self.hidden or Setting(str(arg), arg)
        elif not is_value or _BEGINS_LIKE_A_FLAG.match(arg.text):
            self._unread.append(arg)

    def __contains__(self, name: str) -> bool:
        return name in self._positions

    def word(self, name: str) -> Value:
        """The last argument that gives a flag."""
        return self._args[self._positions[name]]

    def name_of(self, written: str) -> str | None:
        """The full name of a flag that we read, if this parser takes that spelling for it."""
        names, flexible = self._names
        return names.get(written) or flexible.get(written.replace("_", "-"))

    def switch(self, *names: str) -> bool | None:
        """Returns whether `--NAME` comes after `--no-NAME`, or None if neither is given."""
        on = max(self._positions.get(name, -1) for name in names)
        off = max(self._positions.get(f"--no-{name[2:]}", -1) for name in names)
        return None if on == off else on > off

    def is_uncertain(self, name: str) -> bool:
        """Whether a script adds `--NAME` or `--no-NAME` in only some of its branches."""
        given = self.all(name) + self.all(f"--no-{name[2:]}")
        return any(setting.value.text.startswith(OPTIONAL) for setting in given)

    def all(self, name: str) -> tuple[Setting, ...]:
        """Every value of a flag, the last one first, because that one wins."""
        return self._values.get(name, ())

    def with_variable(self, name: str, launch: Launch, variable: str = "") -> tuple[Setting, ...]:
        """Returns a flag's values, then its variable's. The default name is `variable_of(name)`."""
        return self.all(name) + launch.variable(variable or variable_of(name))

    def _own(self, flag: str) -> str | None:
        """This parser's spelling of a limit's flag, if it has the flag."""
        forms = (flag, "--" + config_key(flag))
        return next((names[form] for names in self._names for form in forms if form in names), None)

    def faults(self) -> tuple[Fault, ...]:
        """Returns the mistakes that keep a limit's flag from taking effect in the engine."""
        faults = [
            Fault(Setting(name, word), "has no value", "put a number after it")
            for name, word in self._bare.items()
            if name.replace("_", "-") in LIMIT_FLAGS
        ]
        faults += [
            Fault(flag, "comes after `--`, where it is no longer a flag", "move it before `--`")
            for flag in limit_flags_in(self._after_end)
        ]
        return (*faults, *(fault for word in self._unread for fault in self._faults_in(word)))

    def _faults_in(self, word: Value) -> Iterator[Fault]:
        """Yields the faults in a word that this parser does not recognise as a flag."""
        mentioned = list(limit_flags_in([word]))
        for flag in mentioned:
            if not (own := self._own(flag.name)):
                yield Fault(flag, "", "", unsupported=True)
            elif any(character.isspace() for character in word.text):
                yield _unsplit(flag, word)
            else:
                yield _misspelt(flag.name, word, own)
        likely = None if mentioned else _likely_flag(word.text.partition("=")[0])
        # One engine's real flag may be a near miss of another's, as `--max-queued-requests` is.
        if likely and (own := self._own(likely)):
            yield _misspelt(likely, word, own)


def _unsplit(flag: Setting, word: Value) -> Fault:
    if word.text[0].isspace() and len(word.text.split()) == 1:
        fix = "remove the space, and any backslash before it: a folded (`>`) script needs none"
        problem = "begins with a space, so the engine does not take it for a flag"
        return Fault(flag, problem, fix, tolerated=True)
    problem = "shares one argument with other text, and nothing splits it"
    return Fault(flag, problem, "make flag and value two list items or, in a script, unquote them")


def _misspelt(name: str, word: Value, own: str) -> Fault:
    spelt = word._replace(text=word.text.partition("=")[0])
    problem = f"is spelt {spelt}, which the engine does not take"
    return Fault(Setting(name, spelt), problem, f"write {own}")


def _likely_flag(text: str) -> str | None:
    """Returns the limit's flag that `text` is probably a misspelling of, if any."""
    return _closest_flag(text) if _MAY_BE_A_LIMIT_FLAG.fullmatch(text) else None


@lru_cache(maxsize=512)
def _closest_flag(text: str) -> str | None:
    for form in (_letters, _gist):
        flags = {form(flag): flag for flag in LIMIT_FLAGS}
        if close := difflib.get_close_matches(form(text), flags, n=1, cutoff=0.9):
            return flags[close[0]]
    return None


def _letters(text: str) -> str:
    return re.sub("[^a-z]", "", text.lower())


def _gist(text: str) -> str:
    return re.sub("|".join(_SHORT_FORMS), lambda word: _SHORT_FORMS[word[0]], _letters(text))


def _is_flag(text: str) -> bool:
    return (
        text.startswith("-")
        and text != "-"
        and " " not in text.partition("=")[0]
        and not _NEGATIVE_NUMBER.fullmatch(text)
    )
