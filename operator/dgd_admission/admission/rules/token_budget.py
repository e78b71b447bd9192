"""Rules about the engine's token budget for a step.

A budget in the DGD is judged only by what stops the engine: its author may know the traffic.
A policy may reach pools that its author has never seen, so it gets the other findings too.
"""

from collections.abc import Iterator

from dgd_admission.admission.findings import Finding, Rule
from dgd_admission.admission.rules.case import Case
from dgd_admission.api.limits import Limit, Limits, Origin
from dgd_admission.engines import ENGINE_NAMES, Backend, Role
from dgd_admission.engines.token_budget import LARGEST_PAGE, BudgetTerms
from dgd_admission.engines.vllm import LARGEST_GPU_DEFAULT

BUDGET = Limit.MAX_NUM_BATCHED_TOKENS
CAPACITY, ACTIVE_CAP = Limit.MAX_NUM_SEQS, Limit.MAX_NUM_ACTIVE_SEQS
_RULE = Rule.UNUSABLE_TOKEN_BUDGET


def tokens_of_a_full_batch(limits: Limits, terms: BudgetTerms) -> int:
    """What one step takes while every place decodes, as far as the places are known."""
    if terms.prefill_only:
        return 0
    unstated = LARGEST_GPU_DEFAULT if terms.draft_tokens else 0
    places = max(limits[CAPACITY].value or unstated, limits[ACTIVE_CAP].value or 0)
    return places * (1 + terms.draft_tokens)


def budget_below_batch(case: Case) -> Iterator[Finding]:
    pod, budget = case.resolution.pod, case.value(BUDGET)
    terms = pod.settings.budget
    needed = tokens_of_a_full_batch(case.resolution.limits, terms)
    if budget is None or budget >= needed:
        return
    # The active cap must fit too: vLLM lowers a default capacity to the budget.
    bound = CAPACITY if (case.value(CAPACITY) or 0) > budget else ACTIVE_CAP
    places = case.value(bound)
    if pod.backend == Backend.VLLM and places and places > budget:
        message = (
            f"{case.describe(bound)} is above {case.describe(BUDGET)}, so vLLM would crash at "
            f"start-up; lower it to {budget} or less, or raise the token budget to {places} or more"
        )
        yield case.error(Rule.INVALID_LIMIT, bound, message, places, budget)
    elif _is_injected(case):
        drafts = f" with {terms.draft_tokens} draft tokens each" if terms.draft_tokens else ""
        risk = ", and an older vLLM may not start" if terms.draft_tokens else ""
        message = (
            f"{case.describe(BUDGET)} is less than the {needed} tokens that a full batch of "
            f"sequences{drafts} takes in a step, so running answers would take turns{risk}; "
            f"raise it to {needed} or more, or set a lower {case.how_to_set(CAPACITY)}"
        )
        yield case.warning(_RULE, BUDGET, message)


def budget_below_prompt(case: Case) -> Iterator[Finding]:
    """Without chunked prefill, a whole prompt must fit into one step."""
    pod, budget = case.resolution.pod, case.value(BUDGET)
    terms, engine = pod.settings.budget, ENGINE_NAMES.get(pod.backend)
    # TensorRT-LLM does not hold a prompt that another pool has prefilled to the budget.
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
        f"{case.describe(BUDGET)} must hold a whole prompt where chunked prefill {state}, so "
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
            f"{what} is no multiple of the page size {page}, so {ENGINE_NAMES[pod.backend]} "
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


def budget_in_doubt(case: Case) -> Iterator[Finding]:
    terms, budget = case.resolution.pod.settings.budget, case.value(BUDGET)
    holds_anything = budget and terms.context and budget >= terms.context
    if terms.caveat and _is_injected(case) and not holds_anything:
        message = (
            f"{case.describe(BUDGET)} cannot be proved to fit: {terms.caveat}, and vLLM crashes at "
            "start-up with less; try it on one graph first"
        )
        yield case.warning(_RULE, BUDGET, message)


def _is_injected(case: Case) -> bool:
    return case.resolution.limits[BUDGET].origin == Origin.POLICY
