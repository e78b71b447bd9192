"""What stored objects say, read without the operator's code."""

from typing import NamedTuple

from dgd_admission.api.meta import Key, key_of
from dgd_admission.api.names import (
    ADAPTER_KIND,
    DGD_KIND,
    DYNAMO_COMPONENT_LABEL,
    DYNAMO_GRAPH_LABEL,
    DYNAMO_TYPE_LABEL,
    ROUTER_POLICY_ANNOTATION,
)
from tests.support.builders import REQUEST
from tests.support.fake.cluster import NAMESPACE
from tests.support.fake.dynamo import gate_limits
from tests.support.fake.store import labels_of


class ViolationError(AssertionError):
    def __init__(self, rule, what):
        super().__init__(f"{rule}: {what}")
        self.rule = rule


class Place(NamedTuple):
    """A graph has one component of each type here, so this outlasts a change of its name."""

    graph: str
    type: str

    def __str__(self):
        return f"{self.graph}'s {self.type}"


def name_of(obj):
    return key_of(obj).name


def uid_of(obj):
    return obj["metadata"]["uid"]


def template_of(obj):
    return obj["spec"].get("template", obj)


def place_of(obj):
    """Of a pod or a Deployment."""
    labels = labels_of(template_of(obj))
    return Place(labels.get(DYNAMO_GRAPH_LABEL), labels.get(DYNAMO_TYPE_LABEL))


def component_of(obj):
    return labels_of(template_of(obj))[DYNAMO_COMPONENT_LABEL]


def deployment_of(pod):
    """Its name. None for a bare pod."""
    return next(
        (o["name"].rpartition("-")[0] for o in pod["metadata"].get("ownerReferences", ())), None
    )


def dgd_named(store, name):
    return store.get(DGD_KIND, Key(NAMESPACE, name))


def workers_of(dgd):
    return [each for each in dgd["spec"]["components"] if each["type"] != "frontend"]


def replicas_of(store, dgd, component):
    """Its adapter's, where it has one."""
    name = f"{name_of(dgd)}-{component['name']}"
    adapter = "scalingAdapter" in component and store.get(ADAPTER_KIND, Key(NAMESPACE, name))
    return (adapter["spec"] if adapter else component)["replicas"]


def request_limit(template):
    return gate_limits(template["spec"]["containers"][0]).get(REQUEST)


def router_file(template):
    return template.get("metadata", {}).get("annotations", {}).get(ROUTER_POLICY_ANNOTATION)


def as_a_pod_sees(value):
    """Two pod specs that mean the same come out equal."""
    if isinstance(value, dict):
        return {key: as_a_pod_sees(inner) for key, inner in value.items() if inner not in ([], {})}
    return [as_a_pod_sees(item) for item in value] if isinstance(value, list) else str(value)


class Asked(NamedTuple):
    policy: dict | None = None
    limit: int | None = None
    budget: int | None = None

    @property
    def audited(self):
        return bool(self.policy) and self.policy["spec"].get("mode") == "Audit"


def targeting(policies, dgd):
    """The strongest first."""

    def targets(policy):
        target = policy["spec"]["target"]
        if "name" in target:
            return target["name"] == name_of(dgd)
        return target["selector"]["matchLabels"].items() <= labels_of(dgd).items()

    def rank(policy):
        selects = "selector" in policy["spec"]["target"]
        return (
            not key_of(policy).namespace,
            selects,
            policy["metadata"]["creationTimestamp"],
            name_of(policy),
        )

    return sorted(filter(targets, policies), key=rank)


def asked_of(policies, dgd, component):
    """A pool takes its limits from the strongest policy that sets any for it."""
    role = "aggregated" if component["type"] == "worker" else component["type"]
    ranked = targeting(policies, dgd)
    for policy in ranked:
        spec = policy["spec"]
        by_name = spec.get("components", {}).get(component["name"])
        if limits := spec.get("defaults", {}) | spec.get(role, {}) | (by_name or {}):
            return Asked(policy, limits["requestLimit"], limits.get("maxNumBatchedTokens"))
        if by_name is not None:
            return Asked(policy)
    return Asked(min(ranked, key=lambda each: each["spec"].get("mode") != "Audit", default=None))


def is_suspended(policies, dgd, component):
    """Whether the policy that gives a pool its limits is."""
    asked = asked_of(policies, dgd, component)
    return bool(asked.limit and asked.policy["spec"].get("suspend"))
