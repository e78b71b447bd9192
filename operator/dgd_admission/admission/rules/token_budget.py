"""Rules about the engine's token budget for a step.

A budget in the DGD is reported only if it stops the engine: its author may know the traffic.
A policy may cover pools that its author has never seen, so its budget gets the warnings too.
"""

from collections.abc import Iterator

from dgd_admission.admission.findings import Finding, Rule
from dgd_admission.admission.rules.case import Case
from dgd_admission.api.limits import ACTIVE_CAP, BUDGET, CAPACITY, Limits, Origin
from dgd_admission.engines import ENGINE_NAMES, Backend, Role
from dgd_admission.engines.token_budget import LARGEST_PAGE, BudgetTerms
from dgd_admission.engines.vllm import LARGEST_GPU_DEFAULT

_RULE = Rule.UNUSABLE_TOKEN_BUDGET


def tokens_of_a_full_batch(limits: Limits, terms: BudgetTerms) -> int:
    """Returns the tokens of one decode step of a full batch, as far as its size is known."""
    if terms.prefill_only:
        return 0
    unstated = LARGEST_GPU_DEFAULT if terms.draft_tokens else 0
    batch = max(limits[CAPACITY].value or unstated, limits[ACTIVE_CAP].value or 0)
    return batch * (1 + terms.draft_tokens)


def budget_below_batch(case: Case) -> Iterator[Finding]:
    pod, budget = case.resolution.pod, case.value(BUDGET)
    terms = pod.settings.budget
    needed = tokens_of_a_full_batch(case.resolution.limits, terms)
    if budget is None or budget >= needed:
        return
    # The active cap must fit too: vLLM lowers a default capacity to the budget.
    bound = CAPACITY if (case.value(CAPACITY) or 0) > budget else ACTIVE_CAP
    batch = case.value(bound)
    if pod.backend == Backend.VLLM and batch and batch > budget:
        message = (
            f"{case.describe(bound)} is above {case.describe(BUDGET)}, so vLLM would crash at "
            f"start-up; lower it to {budget} or less, or raise the token budget to {batch} or more"
        )
        yield case.error(Rule.INVALID_LIMIT, bound, message, batch, budget)
    elif _is_injected(case):
        drafts = f" with {terms.draft_tokens} draft tokens each" if terms.draft_tokens else ""
        risk = ", and an older vLLM may not start" if terms.draft_tokens else ""
        message = (
            f"{case.describe(BUDGET)} is less than the {needed} tokens that a full batch of "
            f"sequences{drafts} takes in a step, so running requests would skip steps{risk}; raise "
            f"it to {needed} or more, or set a lower {case.how_to_set(CAPACITY)}"
        )
        yield case.warning(_RULE, BUDGET, message)


def budget_below_prompt(case: Case) -> Iterator[Finding]:
    """Without chunked prefill, a whole prompt must fit into one step."""
    pod, budget = case.resolution.pod, case.value(BUDGET)
    terms, engine = pod.settings.budget, ENGINE_NAMES.get(pod.backend)
    # TensorRT-LLM does not apply the budget to a prompt that another pool has prefilled.
    exempt = pod.backend == Backend.TRTLLM and case.worker.role == Role.DECODE
    if budget is None or terms.chunks or exempt or (terms.context and budget >= terms.context):
        return
    crashes = terms.default is None
    if not (_is_injected(case) or (crashes and terms.context and terms.chunks is False)):
        return
    if not crashes:
        verb = "never answer" if pod.backend == Backend.MOCKER else "refuse"
        outcome = f"{engine} would {verb} a prompt of more than {budget} tokens"
    elif terms.context:
        outcome = f"{engine} would crash at start-up, since its context is {terms.context}"
    else:
        outcome = f"{engine} would crash at start-up unless the model's context fits into it"
    other = f"raise it to {terms.context}" if terms.context else "state a context that fits"
    state = "is off" if terms.chunks is False else "may be off"
    message = (
        f"{case.describe(BUDGET)} must fit a whole prompt when chunked prefill {state}, so "
        f"{outcome}; {terms.how_to_chunk}, or {other}"
    )
    # At or above its own default, the engine takes every prompt that it took without the policy.
    if terms.chunks is False and (terms.default is None or budget < terms.default):
        yield case.error(_RULE, BUDGET, message, "prompt", budget, terms.context)
    else:
        yield case.warning(_RULE, BUDGET, message)


def budget_splits_pages(case: Case) -> Iterator[Finding]:
    pod, budget = case.resolution.pod, case.value(BUDGET)
    terms = pod.settings.budget
    if budget is None or terms.shared_by is None:
        return
    each, page = budget // terms.shared_by, terms.page or LARGEST_PAGE
    what = case.describe(BUDGET)
    if terms.shared_by > 1:
        what += f", which leaves {each} for each of {terms.shared_by} ranks,"
    step = page * terms.shared_by
    fix = f"use a multiple of {step}, such as {-(-budget // step) * step}"
    if each % page and terms.page:
        message = (
            f"{what} is not a multiple of the page size {page}, so {ENGINE_NAMES[pod.backend]} "
            f"would crash at start-up; {fix}"
        )
        yield case.error(_RULE, BUDGET, message, "page", budget, page)
    elif not _is_injected(case):
        return
    elif each < terms.smallest_chunk:
        least = terms.smallest_chunk * terms.shared_by
        message = (
            f"{what} is less than the smallest chunk of a prompt, so prompts would never be "
            f"prefilled; raise it to {least} or more"
        )
        yield case.error(_RULE, BUDGET, message, "chunk", budget, least)
    elif each % page:
        message = (
            f"{what} must be a multiple of a page size that SGLang picks by the model and the "
            f"GPU, or SGLang crashes at start-up; {fix}, or state --page-size"
        )
        yield case.warning(_RULE, BUDGET, message)


def budget_may_be_too_low(case: Case) -> Iterator[Finding]:
    terms, budget = case.resolution.pod.settings.budget, case.value(BUDGET)
    fits_context = budget and terms.context and budget >= terms.context
    if terms.caveat and _is_injected(case) and not fits_context:
        message = (
            f"{case.describe(BUDGET)} may be too low: {terms.caveat}, and vLLM crashes at start-up "
            "with less; try it on one graph first"
        )
        yield case.warning(_RULE, BUDGET, message)


def _is_injected(case: Case) -> bool:
    return case.resolution.limits[BUDGET].origin == Origin.POLICY
