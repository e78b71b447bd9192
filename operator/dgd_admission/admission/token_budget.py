"""The token budgets that a pool can be advised to use."""

from dgd_admission.admission.ceilings import Ceilings
from dgd_admission.admission.plan import PoolPlan
from dgd_admission.admission.rules.token_budget import tokens_of_a_full_batch
from dgd_admission.api.limits import ACTIVE_CAP, BUDGET, CAPACITY, Origin
from dgd_admission.engines.token_budget import LARGEST_PAGE


def lowest_budget(
    pool: PoolPlan, per_rank: int = 1, ceilings: Ceilings | None = None
) -> int | None:
    """Returns the lowest token budget that passes every rule and gives a rank `per_rank` tokens.

    It is None if a lower budget is not known to work: without chunked prefill, if the model may
    need more, if the command cannot be read or edited, or if the budget is above a ceiling.
    """
    pods = pool.component.worker.pods if pool.component.worker else ()
    batch = (pool.limits[CAPACITY], pool.limits[ACTIVE_CAP])
    if not pods or any(value is None and origin != Origin.DEFAULT for value, origin in batch):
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
