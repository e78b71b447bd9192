"""What NVIDIA's conversion webhook needs of us. `make test-nvidia` shows that it is enough."""

import pytest

from dgd_admission.admission.plan import make_plan
from dgd_admission.admission.router_file import MeasuredRate, RouterFile
from dgd_admission.api.names import LIMITS_MANAGER
from dgd_admission.companion.conversion import with_owner, written_as_alpha
from dgd_admission.graph.read import read_graph
from dgd_admission.injection.edit import inject, write
from dgd_admission.injection.record import with_files
from tests.support.builders import REQUEST, as_v1alpha1, dgd, frontend, mounted, policy, worker

MAIN = {"f:env": {'k:{"name":"A"}': {}}}
FIELDS = {"f:spec": {"f:services": {"f:worker": {"f:extraPodSpec": {"f:mainContainer": MAIN}}}}}


def stored(operation, limited=True):
    graph = as_v1alpha1(dgd(worker(env={"A": "1"})))
    if limited:
        graph = inject(graph, make_plan(read_graph(graph), policy(defaults={"requestLimit": 4})))
    graph["metadata"]["managedFields"] = [
        {"manager": "gitops", "operation": operation, "fieldsV1": FIELDS},
        {"manager": "nvidia", "operation": "Update", "fieldsV1": {"f:metadata": {}}},
    ]
    return graph


def managers(graph):
    return [entry["manager"] for entry in graph["metadata"]["managedFields"]]


@pytest.mark.parametrize("operation", ["Apply", "Update"])
def test_a_dgd_is_written_as_v1alpha1_while_somebody_owns_a_container_in_that_shape(operation):
    graph = stored(operation)
    assert written_as_alpha(graph)
    del graph["metadata"]["managedFields"][0]
    assert not written_as_alpha(graph)


def test_under_server_side_apply_our_variables_have_an_owner_and_the_users_keep_their_owner():
    owned = with_owner(stored("Apply"))

    assert managers(owned) == ["gitops", LIMITS_MANAGER, "nvidia"]
    service = owned["metadata"]["managedFields"][1]["fieldsV1"]["f:spec"]["f:services"]["f:worker"]
    variables = service["f:extraPodSpec"]["f:mainContainer"]["f:env"]
    assert f'k:{{"name":"{REQUEST}"}}' in variables
    assert not variables.keys() & MAIN["f:env"].keys()
    assert with_owner(owned) == owned


def test_a_variable_from_a_field_of_the_pod_is_owned_with_its_source():
    graph = as_v1alpha1(dgd(frontend(env={"A": "1"}), worker()))
    graph = inject(
        graph, make_plan(read_graph(graph), policy(tuning={"ttft": "1s", "mode": "Live"}))
    )
    main = {"f:extraPodSpec": {"f:mainContainer": MAIN}}
    fields = {"f:spec": {"f:services": {"f:frontend": main}}}
    graph["metadata"]["managedFields"] = [{"operation": "Apply", "fieldsV1": fields}]

    ours = with_owner(graph)["metadata"]["managedFields"][1]["fieldsV1"]["f:spec"]["f:services"]

    variables = ours["f:frontend"]["f:extraPodSpec"]["f:mainContainer"]["f:env"]
    assert "f:fieldRef" in variables['k:{"name":"DYN_FRONTEND_ADMIN_HOST"}']["f:valueFrom"]


def test_the_mount_and_the_variable_of_the_routers_file_are_owned_beside_the_users():
    graph = as_v1alpha1(dgd(frontend(env={"A": "1"}, **mounted("/files")), worker()))
    file = RouterFile.of(1, MeasuredRate(prefill_rate=5000), by_header=False)
    graph = write(graph, with_files({}, {"frontend": file}))
    main = MAIN | {"f:volumeMounts": {'k:{"mountPath":"/files"}': {}}}
    fields = {"f:frontend": {"f:extraPodSpec": {"f:mainContainer": main}}}
    graph["metadata"]["managedFields"] = [
        {"operation": "Apply", "fieldsV1": {"f:spec": {"f:services": fields}}}
    ]

    ours = with_owner(graph)["metadata"]["managedFields"][1]["fieldsV1"]["f:spec"]["f:services"]

    lists = ours["f:frontend"]["f:extraPodSpec"]["f:mainContainer"]
    assert {field: list(items) for field, items in lists.items()} == {
        "f:env": ['k:{"name":"DYN_ROUTER_POLICY_CONFIG"}'],
        "f:volumeMounts": ['k:{"mountPath":"/etc/dgd-admission-router"}'],
    }


def test_the_owner_goes_with_the_limits():
    plain = stored("Apply", limited=False)
    plain["metadata"]["managedFields"] = with_owner(stored("Apply"))["metadata"]["managedFields"]
    assert managers(with_owner(plain)) == ["gitops", "nvidia"]


def test_other_ways_to_write_a_dgd_get_no_owner():
    assert with_owner(stored("Update")) == stored("Update")
