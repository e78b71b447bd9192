"""What an unquoted scalar means to kubectl, whose YAML is neither 1.1 nor 1.2.

`y` and `off` are booleans, `010` is 8, `1e3` is 1000, and dates and `1:30` are strings.
"""

import math
import re
from typing import TypeAlias

Scalar: TypeAlias = str | int | float | bool | None


def _spellings(*words: str) -> list[str]:
    return [form for word in words for form in (word, word.capitalize(), word.upper())]


_WORDS: dict[str, Scalar] = {
    **dict.fromkeys(_spellings("y", "yes", "true", "on"), True),
    **dict.fromkeys(_spellings("n", "no", "false", "off"), False),
    **dict.fromkeys(_spellings("", "~", "null"), None),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
    **{f"{sign}.{word}": math.inf for sign in ("", "+", "-") for word in _spellings("inf")},
}
_NUMBER_STARTS = frozenset("+-.0123456789")
_OCTAL = re.compile(r"[-+]?0[0-7]+")
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,19}|0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+)")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_INT64 = range(-(2**63), 2**63)


def resolve(text: str) -> Scalar:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in _NUMBER_STARTS:
        return text
    digits = text if text[0] == "." else text.replace("_", "")
    base = 8 if _OCTAL.fullmatch(digits) else 0
    if (base or _INTEGER.fullmatch(digits)) and (integer := int(digits, base)) in _INT64:
        return integer
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        # kubectl sends JSON, in which 8.0 has become 8.
        return int(number) if number.is_integer() and int(number) in _INT64 else number
    return text
