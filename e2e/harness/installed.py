"""What every way of installing the operator must give."""

import json

import pytest

from e2e.cluster.kubectl import Kubectl
from e2e.demo.story import MISTAKE
from e2e.harness import graphs
from e2e.host.commands import CommandError
from e2e.host.wait import wait_until

POLICY_CRD = "dynamoadmissionpolicies.dgd-admission.dev"
CLUSTER_POLICY_CRD = f"cluster{POLICY_CRD}"
WEBHOOKS = "validatingwebhookconfigurations,mutatingwebhookconfigurations"


def assert_operator_works(kube: Kubectl) -> None:
    with pytest.raises(CommandError, match="active-cap-above-capacity"):
        kube("apply", "--filename", MISTAKE)
    idle = graphs.dgd("idle", graphs.mocker("aggregated", gpus=99))  # Its pod never starts.
    kube.apply(idle, graphs.policy("idle", aggregated={"requestLimit": 7}))
    wait_until(lambda: '"value": "7"' in json.dumps(kube.list("deployments")), "its Deployment")
