"""A value as a process will receive it, with the place in the manifest that it came from."""

import json
import re
from typing import NamedTuple

from dgd_admission.api.meta import FieldPath

UNKNOWN = "\ue000"
"""Stands in text for a part that is only known at run time. It is a private-use character."""
OPTIONAL = UNKNOWN + "\ue001"
"""Begins a word that stands for flags which only some branches of a script add. It lists their
names, each after this mark."""
ELIDED = "..."
"""Replaces the manifest's own text for a value whose origin is not tracked."""
MAX_SHADOWED = 8
"""How many overridden settings of one name are kept for the rules to look at."""

ENCRYPTED = "ENC[AES256_GCM,"
"""The prefix of a value that SOPS has encrypted. The cluster receives the value decrypted."""

_PLACEHOLDER = re.compile(
    r"\$[{A-Za-z_]|\{\{|<[A-Za-z][\w -]{0,64}>|__[A-Z][A-Z_]{0,64}__|" + re.escape(ENCRYPTED)
)
_NUMBER_LIKE = re.compile(r"[-+ \d._,]{0,20}[A-Za-z]?\d?\s?")


class Value(NamedTuple):
    """One argument, variable or configuration entry."""

    text: str
    path: FieldPath
    written: str = ""
    """The manifest's own text, if `text` is the result of expanding it."""
    quoted: bool = True
    """False for a YAML number or boolean in a field that Kubernetes wants as a string."""
    exported: bool = True
    """False for a variable that only the script's own shell has."""
    via: str = ""
    """For an entry of a configuration, the flag or variable that names the configuration."""

    @property
    def known(self) -> bool:
        return UNKNOWN not in self.text and not _PLACEHOLDER.search(self.text)

    @property
    def is_imported(self) -> bool:
        """Whether the value comes through `envFrom`, so that any `env` entry overrides it."""
        return self.path[-2:-1] == ("envFrom",)

    @property
    def is_shared(self) -> bool:
        """Whether the value is in the graph's `env` or an `envFrom`, which may be shared."""
        return self.path[:2] in (("spec", "env"), ("spec", "envs")) or self.is_imported

    @property
    def integer(self) -> int | None:
        """The value as Python's `int` reads it, which is how the engines' parsers do."""
        try:
            return int(self.text) if len(self.text) < 40 else None
        except ValueError:
            return None

    def __str__(self) -> str:
        """Formats the value for messages. An expansion may be a secret, so only numbers show."""
        shown = self.text if _NUMBER_LIKE.fullmatch(self.text) else self.written or self.text
        shown = shown.replace(UNKNOWN, "")
        if shown.isascii() and shown.isdigit() and len(shown) < 40:
            return shown
        return json.dumps(shown if len(shown) <= 60 else f"{shown[:57]}...")


class Setting(NamedTuple):
    """A value under the flag, variable or configuration key that gives it."""

    name: str
    value: Value
