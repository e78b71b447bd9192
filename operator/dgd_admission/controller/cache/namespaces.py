"""A namespace can be so new that its first DGD arrives before the watch has brought its labels."""

from dgd_admission.api.cluster_policy import ClusterPolicy
from dgd_admission.api.meta import Key
from dgd_admission.clients.kube.api import Api
from dgd_admission.clients.kube.kinds import NAMESPACE
from dgd_admission.controller.cache.store import Cache


async def fetch_namespace(api: Api, cache: Cache, name: str, afresh: bool = False) -> None:
    """Caches a namespace if a policy selects by its labels. `afresh` also rereads a cached one."""
    if cache.get(NAMESPACE, Key("", name)) and not afresh:
        return
    policies = cache.cluster_policies()
    matters = any(isinstance(p, ClusterPolicy) and p.reads_namespace_labels for p in policies)
    if matters and (namespace := await api.get(NAMESPACE, None, name)):
        cache.put(NAMESPACE, namespace)
