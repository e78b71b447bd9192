"""What each inference engine calls its capacity, ranks, role and flags."""

from enum import StrEnum


class Role(StrEnum):
    PREFILL = "prefill"
    DECODE = "decode"
    AGGREGATED = "aggregated"
    ENCODE = "encode"


class Backend(StrEnum):
    VLLM = "vllm"
    SGLANG = "sglang"
    TRTLLM = "trtllm"
    MOCKER = "mocker"
    UNKNOWN = "unknown"


ENGINE_NAMES = {
    Backend.VLLM: "vLLM",
    Backend.SGLANG: "SGLang",
    Backend.TRTLLM: "TensorRT-LLM",
    Backend.MOCKER: "the mocker",
}
