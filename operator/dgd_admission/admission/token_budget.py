"""The token budgets that a pool can be advised to use."""

from dgd_admission.admission.ceilings import Ceilings
from dgd_admission.admission.plan import PoolPlan
from dgd_admission.admission.rules.token_budget import tokens_of_a_full_batch
from dgd_admission.api.limits import Limit, Origin
from dgd_admission.engines.token_budget import LARGEST_PAGE

BUDGET = Limit.MAX_NUM_BATCHED_TOKENS


def lowest_budget(
    pool: PoolPlan, per_rank: int = 1, ceilings: Ceilings | None = None
) -> int | None:
    """The lowest `maxNumBatchedTokens` that no rule objects to, with `per_rank` tokens a step.

    None where a lower budget cannot work, or is not known to: without chunked prefill, where
    the model may need more, where the command cannot be read or edited, and above a ceiling.
    """
    pods = pool.component.worker.pods if pool.component.worker else ()
    batch = (Limit.MAX_NUM_SEQS, Limit.MAX_NUM_ACTIVE_SEQS)
    unread = (
        pool.limits[x].value is None and pool.limits[x].origin != Origin.DEFAULT for x in batch
    )
    if not pods or any(unread):
        return None
    lowest = 1
    for pod in pods:
        settings, terms = pod.settings, pod.settings.budget
        if BUDGET not in settings.flags or pod.slot is None or settings.hidden:
            return None
        if not terms.chunks or terms.caveat or terms.overridden or terms.shared_by is None:
            return None
        batch_tokens = tokens_of_a_full_batch(pool.limits, terms)
        page = terms.page or LARGEST_PAGE
        tokens = max(per_rank, batch_tokens, LARGEST_PAGE if terms.smallest_chunk > 1 else 1)
        pages = -(-max(tokens, terms.smallest_chunk) // page)
        lowest = max(lowest, pages * page * terms.shared_by)
    ceiling = ceilings.get(BUDGET) if ceilings else None
    return None if ceiling and lowest > ceiling.value else lowest
