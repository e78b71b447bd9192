"""The first step of a reconcile, in either mode."""

from functools import partial

from dgd_admission.admission.choose import Ranked, identity_of, rank_policies
from dgd_admission.api.meta import key_of
from dgd_admission.api.names import Json
from dgd_admission.clients.kube.kinds import DGD
from dgd_admission.controller.cache.namespaces import fetch_namespace
from dgd_admission.controller.context import Context
from dgd_admission.controller.runtime.tasks import off_loop_if_large
from dgd_admission.graph.model import GraphError
from dgd_admission.injection.stored import StoredDgd, read_stored


async def read(ctx: Context, dgd: Json) -> tuple[StoredDgd, Ranked, float | None]:
    """Returns the parsed DGD, its policies, and when to reread ConfigMaps. Raises `GraphError`."""
    key = key_of(dgd)
    if problem := ctx.cache.problem(DGD, key):
        raise GraphError((), problem)
    await fetch_namespace(ctx.api, ctx.cache, key.namespace)
    policies = rank_policies(identity_of(dgd), ctx.cache.policies(key))
    config_maps, recheck = await ctx.config_maps.read(ctx.api, dgd, policies, ctx.steady())
    reading = partial(read_stored, dgd, config_maps, ctx.found_by(key))
    return await off_loop_if_large(dgd, reading), policies, recheck
