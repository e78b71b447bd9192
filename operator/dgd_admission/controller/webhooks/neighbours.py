"""Warns where another DGD's frontends would discover a DGD's workers and drop their model."""

from functools import partial

from dgd_admission.admission.neighbours import Neighbourhood, as_neighbours
from dgd_admission.admission.rules.live import dropped_model
from dgd_admission.clients.kube.kinds import DGD
from dgd_admission.controller.context import Context
from dgd_admission.controller.runtime.tasks import off_loop_if_large
from dgd_admission.controller.webhooks.preview import Previewer
from dgd_admission.graph.model import Graph

_MAX_HOSTS = 10
"""Each of those DGDs is planned while the request waits. The rest show the finding in status."""


async def dropped_by_others(ctx: Context, graph: Graph) -> list[str]:
    own, warnings = as_neighbours(graph), list[str]()
    alone = Neighbourhood(own)
    for key in ctx.cache.neighbours.hosts_of(own)[:_MAX_HOSTS]:
        if not ((found := ctx.found_by(key, alone)) and (host := ctx.cache.get(DGD, key))):
            continue
        judge = (await Previewer.of(ctx, host, None))._replace(found=found)
        preview = await off_loop_if_large(host, partial(judge.preview, host, judge.policies))
        if preview.decision and (plan := preview.decision.effective).live:
            warnings += map(str, dropped_model(plan.graph, other=graph))
    return warnings
