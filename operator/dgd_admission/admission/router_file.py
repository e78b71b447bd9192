"""A measured prefill rate, and the router's policy file that follows from it and from `ttft`."""

import functools
from typing import Self

from pydantic import Field

from dgd_admission.admission.served import frontends_of, possible_models
from dgd_admission.admission.sizes import policy_file, sizes_of
from dgd_admission.api.meta import annotations_of
from dgd_admission.api.names import PREFILL_RATE_ANNOTATION, Json
from dgd_admission.api.policy import Policy, seconds
from dgd_admission.api.stored import Stored
from dgd_admission.graph.model import Graph

MAX_RATE = 1e7
_LONGEST_TTFT = 86_400.0
"""With `MAX_RATE`, this keeps the file's numbers within what the router reads."""
_ABOUT_THE_SAME = 1.25
"""Two measurements within this factor are not worth a rollout."""


class MeasuredRate(Stored):
    prefill_rate: float = Field(gt=0, le=MAX_RATE)
    """The uncached prompt tokens that one rank prefills in a second."""
    bytes_per_token: float | None = Field(default=None, gt=0, le=MAX_RATE)
    serial: int = 0
    """Numbers a graph's measurements, so that an old copy of the DGD cannot restore an old rate."""

    def supersedes(self, old: "MeasuredRate", by_header: bool) -> bool:
        pairs = [(self.prefill_rate, old.prefill_rate)]
        if by_header and self.bytes_per_token:
            if not old.bytes_per_token:
                return True
            pairs.append((self.bytes_per_token, old.bytes_per_token))
        elif by_header:
            return False
        return self.serial > old.serial and any(max(p) > _ABOUT_THE_SAME * min(p) for p in pairs)


class StoredRate(Stored):
    """The value of `PREFILL_RATE_ANNOTATION`."""

    rate: MeasuredRate
    uid: str
    """The uid of the DGD that was measured. A copy of the DGD may run on other GPUs."""
    workers: str
    """A digest of the workers that the rate was measured on."""
    first_ttft: float
    """The objective at the graph's first measurement."""


class RouterFile(Stored):
    """A file with its inputs. A release that derives other numbers then replaces no frontend."""

    ttft: float = Field(gt=0, le=_LONGEST_TTFT)
    rate: MeasuredRate
    text: str
    header_sizes: tuple[int, ...] = ()
    """If a header names a request's size, the shortest prompt of each size bucket."""

    @classmethod
    def of(cls, ttft: float, rate: MeasuredRate, by_header: bool) -> Self | None:
        """Builds the file. None if it needs a header, and the bytes per token are not yet known."""
        if by_header and not rate.bytes_per_token:
            return None
        sizes = sizes_of(ttft, rate.prefill_rate)
        starts = tuple(size.min_tokens for size in sizes if by_header)
        return cls(ttft=ttft, rate=rate, text=policy_file(sizes, by_header), header_sizes=starts)

    def following(self, ttft: float, measured: MeasuredRate | None, by_header: bool) -> Self | None:
        """Returns a new file if the new inputs would change the pod, and otherwise this file."""
        rate = measured if measured and measured.supersedes(self.rate, by_header) else self.rate
        if (ttft, rate, by_header) == (self.ttft, self.rate, bool(self.header_sizes)):
            return self
        new = self.of(ttft, rate, by_header)
        return self if new and new.effect == self.effect else new

    @property
    def effect(self) -> tuple[str, float | None]:
        """A value that is equal for two files that give the same pod."""
        return self.text, self.rate.bytes_per_token if self.header_sizes else None

    def __str__(self) -> str:
        text = f"sizes for a ttft of {self.ttft:g} s at {self.rate.prefill_rate:g} tokens a second"
        if self.header_sizes:
            return f"{text} and {self.rate.bytes_per_token:g} bytes a token"
        return text


def sized_ttft(policy: Policy | None, graph: Graph) -> float | None:
    """Returns the `ttft` in seconds for the frontends' files, if the policy admits by size.

    All classes share one backlog, so the strictest class counts. All models share one file, which
    must not refuse what any model could serve in time, so the most lenient model counts.
    """
    tuning = policy.live if policy else None
    if not tuning or tuning.by_size is False:
        return None
    graph = graph.bare or graph  # A change to a ConfigMap must restart no frontend.
    frontends = {frontend.name for frontend in frontends_of(graph)}
    # Every class that lists a frontend counts, so that a change of priority changes no file.
    listing = [each for each in tuning.classes if frontends.intersection(each.frontends)]
    longest = 0.0
    for model in possible_models(graph, tuning):
        inherited = tuning.models.get(model or "", tuning).ttft or tuning.ttft
        stated = [each.ttft or inherited for each in listing] or [inherited]
        if not any(stated):
            return None
        longest = max(longest, min(seconds(ttft) for ttft in stated if ttft))
    return min(float(f"{longest:.9g}"), _LONGEST_TTFT)


_parsed = functools.lru_cache(maxsize=1024)(StoredRate.from_text)


def stored_rate(dgd: Json) -> StoredRate | None:
    """Returns the DGD's stored rate. None if it is absent, damaged or copied from another DGD."""
    text = annotations_of(dgd).get(PREFILL_RATE_ANNOTATION)
    stored = _parsed(text) if isinstance(text, str) else None
    return stored if stored and stored.uid == dgd["metadata"].get("uid") else None
