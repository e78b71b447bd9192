"""`check` fails a DGD that the API server would refuse."""

import json

import pytest

from tests.support.builders import REQUEST, as_v1alpha1, container, dgd, frontend, worker

CLAIM = {"name": "weights", "create": True, "size": "1Gi"}


def alpha(spec=(), **fields):
    made = as_v1alpha1(dgd(worker()))
    made["spec"].update(spec)
    made["spec"]["services"]["worker"] |= fields
    return made


def check(cli, manifest):
    result = cli("check", "-o", "json", "-", stdin=json.dumps(manifest))
    found = [f for f in result.findings if f["rule"] == "invalid-field"]
    return result.code, [(f["severity"], f["path"]) for f in found]


MAIN = "spec.components[0].podTemplate.spec.containers[0]"
REFUSED = [
    (dgd(worker(), pvcs=[CLAIM]), "spec.pvcs"),
    (dgd(worker(), envs=[{"name": "A", "value": "b"}]), "spec.envs"),
    (alpha({"env": [{"name": "A", "value": "b"}]}), "spec.env"),
    (dgd(worker() | {"envFromSecret": "token"}), "spec.components[0].envFromSecret"),
    (alpha(sharedMemorySize="1Gi"), "spec.services.worker.sharedMemorySize"),
    (alpha({"pvcs": CLAIM}), "spec.pvcs"),
    (alpha({"pvcs": [{"create": False}]}), "spec.pvcs[0].name"),
    (dgd(worker(env={"THREADS": 4})), f"{MAIN}.env[0].value"),
    (dgd(worker() | {"replicas": "2"}), "spec.components[0].replicas"),
    (dgd(worker() | {"multinode": {"nodeCount": 1}}), "spec.components[0].multinode.nodeCount"),
    (dgd(worker(), backendFramework="VLLM"), "spec.backendFramework"),
    (dgd(worker(name="my_pool")), "spec.components[0].name"),
    (dgd(worker(name="a" * 64)), "spec.components[0].name"),
    (dgd(worker(name="pool"), worker(name="Pool")), "spec.components[1].name"),
    (dgd(*(worker(name=f"pool-{n}") for n in range(26))), "spec.components"),
    (
        dgd(worker(pod={"initContainers": [container("true", name="a")] * 2})),
        "spec.components[0].podTemplate.spec.initContainers[1].name",
    ),
]


@pytest.mark.parametrize(("manifest", "path"), REFUSED, ids=[path for _, path in REFUSED])
def test_what_the_server_refuses_is_one_error_at_its_field(cli, manifest, path):
    assert check(cli, manifest) == (1, [("error", path)])


def test_a_field_that_a_later_crd_may_have_is_a_warning(cli):
    manifest = dgd(worker() | {"replica": 2})
    assert check(cli, manifest) == (0, [("warning", "spec.components[0].replica")])


@pytest.mark.parametrize(
    "manifest",
    [
        dgd(frontend(), worker()),
        alpha({"pvcs": [CLAIM]}),
        dgd(worker(name="${POOL}", pod={"nodeSelector": "${NODES}"}) | {"replicas": "${N}"}),
    ],
    ids=["v1beta1", "v1alpha1", "placeholders"],
)
def test_what_the_server_takes_has_no_such_finding(cli, manifest):
    assert check(cli, manifest) == (0, [])


def test_a_field_with_an_error_of_another_rule_gets_no_second_one(cli):
    assert check(cli, dgd(worker(env={REQUEST: 4}))) == (1, [])
