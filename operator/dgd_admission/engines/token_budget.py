"""The settings that bound the tokens which an engine may compute in one step."""

from collections.abc import Sequence
from typing import NamedTuple

from dgd_admission.engines.values import Setting

VLLM_FLAG = "--max-num-batched-tokens"
SGLANG_FLAG = "--chunked-prefill-size"
TRTLLM_FLAG = "--max-num-tokens"
TRTLLM_STOCK_FLAG = "--max_num_tokens"
MOCKED_SGLANG_FLAG = "--sglang-chunked-prefill-size"
BUDGET_FLAGS = (VLLM_FLAG, SGLANG_FLAG, TRTLLM_FLAG, TRTLLM_STOCK_FLAG, MOCKED_SGLANG_FLAG)

LARGEST_PAGE = 256
"""The page sizes that SGLang picks by itself divide this, and TensorRT-LLM's chunks do too."""


class BudgetTerms(NamedTuple):
    """The settings that decide which token budgets work. The defaults allow any."""

    chunks: bool | None = True
    """Whether a prompt may be split over steps. None where that cannot be read."""
    how_to_chunk: str = ""
    context: int | None = None
    """The longest sequence, where it is stated."""
    default: int | None = None
    """The engine's default budget, which works even without chunking and below the context."""
    prefill_only: bool = False
    """Whether the budget bounds only prompt tokens, so that running sequences use none of it."""
    shared_by: int | None = 1
    """The number of ranks that share the budget."""
    page: int | None = 1
    """Each rank's part must be a multiple of this. None where the engine picks it."""
    smallest_chunk: int = 1
    draft_tokens: int = 0
    """What speculative decoding adds to each sequence in a step."""
    caveat: str = ""
    """Why the model may need a larger budget than any manifest shows."""
    overridden: str = ""
    """Why a flag at the end of the command would have no effect."""
    registered: bool = False
    """Whether the worker registers this very number for discovery."""


def stated_number(settings: Sequence[Setting]) -> int | None:
    """Returns the value of the setting that takes precedence, if it is a positive integer."""
    number = settings[0].value.integer if settings else None
    return number if number is not None and number > 0 else None
