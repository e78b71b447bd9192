"""Parses Kubernetes quantities. The client library's parser is too slow to import for `check`."""

import re
from fractions import Fraction

_FORM = re.compile(
    r"([+-]?(?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:[eE][+-]?\d{1,2})?)([a-zA-Z]*)", re.A
)
_FACTORS = {
    **{suffix: Fraction(1000) ** n for n, suffix in enumerate((*"num", "", *"kMGTPE"), -3)},
    **{f"{prefix}i": Fraction(1024) ** n for n, prefix in enumerate("KMGTPE", 1)},
}


def quantity(value: object) -> Fraction | None:
    """The amount that `1`, `"1"`, `500m` or `8Gi` stands for. None for anything else."""
    match = _FORM.fullmatch(str(value))
    if not match or match[2] not in _FACTORS:
        return None
    return Fraction(match[1]) * _FACTORS[match[2]]
