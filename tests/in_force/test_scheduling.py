import pytest

from dgd_admission.in_force.scheduling import obstacle, outgrown

TAINT = {"key": "gpu", "value": "yes", "effect": "NoSchedule"}


def node(**spec):
    metadata = {"name": "n", "labels": {"zone": "a", "gpus": "8"}}
    return {"metadata": metadata, "spec": spec, "status": {"allocatable": {"memory": "1Gi"}}}


def pod(memory="1Mi", **spec):
    return {"containers": [{"resources": {"limits": {"memory": memory}}}], **spec}


def requiring(key, operator, *values):
    term = {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    return pod(affinity={"nodeAffinity": required})


@pytest.mark.parametrize(
    ("node", "pod", "why"),
    [
        (node(), pod("1024Mi"), ""),
        (node(), pod("1025Mi"), "has less memory than the new pod asks for"),
        (node(unschedulable=True), pod(), "is cordoned"),
        (node(taints=[TAINT]), pod(), "has the taint gpu"),
        (
            node(taints=[TAINT]),
            pod(tolerations=[{"key": "gpu", "value": "no"}]),
            "has the taint gpu",
        ),
        (node(taints=[TAINT]), pod(tolerations=[{"operator": "Exists"}]), ""),
        (node(taints=[TAINT | {"effect": "PreferNoSchedule"}]), pod(), ""),
        (node(), pod(nodeSelector={"zone": "b"}), "does not match the new pod's selector"),
        (node(), requiring("zone", "In", "a", "b"), ""),
        (node(), requiring("zone", "NotIn", "a"), "does not match the new pod's selector"),
        (node(), requiring("rack", "DoesNotExist"), ""),
        (node(), requiring("gpus", "Gt", "8"), "does not match the new pod's selector"),
    ],
)
def test_the_reason_that_a_pod_cannot_run_on_an_empty_node_is_named(node, pod, why):
    assert obstacle(node, pod) == (why and f"node n {why}")


def test_an_old_pod_makes_no_room_for_a_pod_that_needs_more_of_a_lacking_resource():
    small, large = pod("512Mi"), pod("1Gi")
    assert outgrown(small, large, "1 Insufficient memory") == "memory"
    assert outgrown(small, large, "1 Insufficient nvidia.com/gpu") == ""
    assert outgrown(large, small, "1 Insufficient memory") == ""
