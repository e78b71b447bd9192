"""The size buckets by which Dynamo's router admits prompts, and the policy file that lists them.

A request is admitted if a rank can prefill its backlog and the new prompt within the `ttft`.
"""

import json
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from dgd_admission.api.names import Json

CLASS_HEADER = "x-dynamo-meta-policy-class"
"""Names a request's size, where the router does not sort by length itself."""

_NAME = re.compile(r"tokens-([0-9]{1,12})")
_BOUNDS = (0, 0.0125, 0.025, 0.05, 0.08, 0.125, 0.2, 0.35, 0.5, 0.7)
"""Where the buckets start, as shares of the tokens that a rank prefills within the objective."""
_FULL = 1.05
"""The highest share for backlog and prompt together. A backlog counts unfinished prompts whole."""
_SHORT_BACKLOG, _STEEPNESS = 0.9, 2
"""The backlog falls faster than the prompt grows, so under overload short prompts find room."""
_LONG_BACKLOG = 0.45
"""The backlog stops falling at this share, which overload exceeds and low load seldom does."""
_FAMILY = "all"


class SizeBucket(NamedTuple):
    min_tokens: int
    """The tokens of the shortest prompt in this bucket."""
    backlog: int
    """The tracked prompt tokens above which a rank gets no prompt from this bucket."""

    @property
    def name(self) -> str:
        return f"tokens-{self.min_tokens}"


def min_tokens_of(name: str) -> int | None:
    """Parses a bucket's name. Returns None for a router class that is not one of our buckets."""
    match = _NAME.fullmatch(name)
    return int(match[1]) if match else None


def sizes_of(ttft: float, prefill_rate: float) -> tuple[SizeBucket, ...]:
    """Returns the buckets, shortest first. `prefill_rate` is one rank's tokens per second."""
    room = ttft * prefill_rate
    sizes: dict[int, SizeBucket] = {}
    for start, end in pairwise((*_BOUNDS, _FULL)):
        share = min(max(_SHORT_BACKLOG - _STEEPNESS * end, _LONG_BACKLOG), _FULL - end)
        size = SizeBucket(_rounded(start * room), _rounded(share * room))
        sizes.setdefault(size.min_tokens, size)
    return tuple(sizes.values())


def _rounded(tokens: float) -> int:
    return round(float(f"{tokens:.2g}"))


def policy_file(sizes: Sequence[SizeBucket], by_header: bool) -> str:
    """Returns the file as one line of JSON, which is also YAML."""
    classes: list[Json] = [
        {
            "name": size.name,
            "quantum": 1,
            "prefill_busy_threshold": size.backlog,
            "request_queue_limit_per_worker": 0,
        }
        for size in sizes
    ]
    file: Json = {"policy_classes": classes}
    if by_header:
        # A request without the header counts as short, which errs towards serving it.
        file["default_policy_class"] = sizes[0].name
    else:
        for each in classes:
            each |= {"policy_family": _FAMILY, "cache_bucket": each["name"]}
        buckets = [{"min_tokens": size.min_tokens, "bucket": size.name} for size in sizes]
        file |= {"default_policy_family": _FAMILY, "uncached_isl_buckets": buckets}
    return json.dumps(file, separators=(",", ":"))
