"""Reads stored objects without the operator's code."""

from typing import NamedTuple

from dgd_admission.api.meta import Key, key_of
from dgd_admission.api.names import (
    DGD_KIND,
    DYNAMO_COMPONENT_LABEL,
    DYNAMO_GRAPH_LABEL,
    DYNAMO_TYPE_LABEL,
    ROUTER_POLICY_ANNOTATION,
)
from tests.support.builders import QUEUE, REQUEST, WAITING
from tests.support.fake.cluster import NAMESPACE
from tests.support.fake.dynamo import flag, gate_limits
from tests.support.fake.store import labels_of

CEILINGS = {"requestLimit": (20,), "queueLimit": (12, 40)}
"""No policy and no tuner sets one of these numbers."""
_GATE = {REQUEST: "requestLimit", WAITING: "waitingLimit", QUEUE: "queueLimit"}


class ViolationError(AssertionError):
    def __init__(self, rule, what):
        super().__init__(f"{rule}: {what}")
        self.rule = rule


class Place(NamedTuple):
    """Identifies a component across renames. Each graph here has one component of each type."""

    graph: str
    type: str

    def __str__(self):
        return f"{self.graph}'s {self.type}"


def name_of(obj):
    return key_of(obj).name


def shown(policy):
    return name_of(policy) if key_of(policy).namespace else f"cdap/{name_of(policy)}"


def uid_of(obj):
    return obj["metadata"]["uid"]


def template_of(obj):
    return obj["spec"].get("template", obj)


def place_of(obj):
    """Returns the place of a pod or a Deployment."""
    labels = labels_of(template_of(obj))
    return Place(labels.get(DYNAMO_GRAPH_LABEL), labels.get(DYNAMO_TYPE_LABEL))


def component_of(obj):
    return labels_of(template_of(obj))[DYNAMO_COMPONENT_LABEL]


def deployment_of(pod):
    """Returns the name of a pod's Deployment, or None for a bare pod."""
    return next(
        (o["name"].rpartition("-")[0] for o in pod["metadata"].get("ownerReferences", ())), None
    )


def dgd_named(store, name):
    return store.get(DGD_KIND, Key(NAMESPACE, name))


def workers_of(dgd):
    return [each for each in dgd["spec"]["components"] if each["type"] != "frontend"]


def limits_of(template):
    """Returns the limits in a pod template, by the names of the policy's fields."""
    main = template["spec"]["containers"][0]
    found = {_GATE[name]: value for name, value in gate_limits(main).items()}
    budget = flag(main, "--max-num-batched-tokens")
    return found | ({"maxNumBatchedTokens": int(budget)} if budget else {})


def request_limit(template):
    return limits_of(template).get("requestLimit")


def same_but_for_ceilings(one, other):
    """Whether two sets of limits are equal, apart from values that a ceiling set.

    A pod that restarts for another reason picks up a ceiling that was added or removed.
    """
    pairs = ((name, one.get(name), other.get(name)) for name in one | other)
    return all(a == b or {a, b} & set(CEILINGS.get(name, ())) for name, a, b in pairs)


def router_file(template):
    return template.get("metadata", {}).get("annotations", {}).get(ROUTER_POLICY_ANNOTATION)


def as_a_pod_sees(value):
    """Normalises a pod spec, so that two specs that mean the same are equal."""
    if isinstance(value, dict):
        return {key: as_a_pod_sees(inner) for key, inner in value.items() if inner not in ([], {})}
    return [as_a_pod_sees(item) for item in value] if isinstance(value, list) else str(value)


def is_preview(policy):
    return policy["spec"].get("mode") == "Audit"


def targeting(policies, dgd):
    """Returns the policies that target a DGD, with the highest precedence first."""

    def targets(policy):
        target = policy["spec"]["target"]
        if "name" in target:
            return target["name"] == name_of(dgd)
        return target["selector"]["matchLabels"].items() <= labels_of(dgd).items()

    def rank(policy):
        selects = "selector" in policy["spec"]["target"]
        stands_in = policy["spec"].get("standsInFor", ())
        return (
            any(shown(each) in stands_in for each in found),
            not key_of(policy).namespace,
            selects,
            bool(stands_in),
            policy["metadata"]["creationTimestamp"],
            name_of(policy),
        )

    found = list(filter(targets, policies))
    return sorted(found, key=rank)
