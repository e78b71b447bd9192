"""DGDs for the tests of workloads."""

from dgd_admission.admission.plan import make_plan
from dgd_admission.api.parse import parse_policy
from dgd_admission.graph.read import read_graph
from dgd_admission.standalone.rollout.desired import render_workloads
from tests.support.dgds import dgd, frontend, mocker, policy

ENGINE = "example.com/engine:1"


def disaggregated(prefill=1, decode=1, *decode_args, name="chat", both=()):
    return dgd(
        name,
        frontend(),
        mocker("prefill", *both, replicas=prefill),
        mocker("decode", *both, *decode_args, replicas=decode),
    )


def planned(graph, **spec):
    governing = parse_policy(policy(graph["metadata"]["name"], **spec)) if spec else None
    return make_plan(read_graph(graph), governing)


def rendered(graph, **spec):
    return render_workloads(graph, planned(graph, **spec), ENGINE)


def pods(graph, **spec):
    """The pod templates, by component."""
    deployments = (obj for obj in rendered(graph, **spec) if obj["kind"] == "Deployment")
    templates = (deployment["spec"]["template"] for deployment in deployments)
    return {t["metadata"]["labels"]["nvidia.com/dynamo-component"]: t for t in templates}


def main(template):
    return template["spec"]["containers"][0]


def env(container):
    return {entry["name"]: entry.get("value") for entry in container["env"]}
