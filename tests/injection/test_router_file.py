"""The router's policy file goes into a DGD of either version, and comes out without a trace."""

import pytest

from dgd_admission.admission.router_file import MeasuredRate, RouterFile
from dgd_admission.api.crds.conform import structural_problems
from dgd_admission.api.names import ROUTER_POLICY_ANNOTATION
from dgd_admission.companion.wanted import split
from dgd_admission.graph.read import read_graph
from dgd_admission.graph.template import written_template
from dgd_admission.injection.edit import strip, write
from dgd_admission.injection.record import files_of, read_record, with_files
from tests.support.builders import as_v1alpha1, dgd, env_of, frontend, main_of, mounted, worker

FILE = RouterFile.of(1, MeasuredRate(prefill_rate=5000), by_header=False)
RECORD = with_files({}, {"frontend": FILE})


def with_metadata(metadata, annotations=None):
    made = dgd(frontend(), worker())
    made["spec"]["components"][0]["podTemplate"]["metadata"] = metadata
    made["metadata"] |= {} if annotations is None else {"annotations": annotations}
    return made


WRITTEN = {
    "plain": dgd(frontend(), worker()),
    "no template": dgd({"name": "frontend", "type": "frontend"}, worker()),
    "own mounts": dgd(frontend(env={"A": "1"}, **mounted("/files")), worker()),
    "empty lists": dgd(frontend(volumeMounts=[], pod={"volumes": []}), worker()),
    "own annotations": with_metadata({"annotations": {"a": "b"}, "labels": {"c": "d"}}),
    "empty pod annotations": with_metadata({"annotations": {}}),
    "empty pod metadata": with_metadata({}),
    "empty DGD annotations": with_metadata({"labels": {"c": "d"}}, annotations={}),
    "v1alpha1": as_v1alpha1(dgd(frontend(), worker())),
    "v1alpha1 with mounts": as_v1alpha1(dgd(frontend(**mounted("/files")), worker())),
}


@pytest.mark.parametrize("written", WRITTEN.values(), ids=WRITTEN)
def test_the_pod_finds_the_file_at_its_variable_and_stripping_is_exact(written):
    injected = write(written, RECORD)

    graph = read_graph(injected)
    template = written_template(injected["spec"], graph.shape, graph.components[0])
    main = template["spec"]["containers"][0]
    folder, _, name = env_of(main)["DYN_ROUTER_POLICY_CONFIG"].rpartition("/")
    (mount,) = (each for each in main["volumeMounts"] if each["mountPath"] == folder)
    (volume,) = (each for each in template["spec"]["volumes"] if each["name"] == mount["name"])
    (item,) = volume["downwardAPI"]["items"]
    assert item["path"] == name
    assert item["fieldRef"]["fieldPath"] == f"metadata.annotations['{ROUTER_POLICY_ANNOTATION}']"
    assert template["metadata"]["annotations"][ROUTER_POLICY_ANNOTATION] == FILE.text
    assert not structural_problems(injected)
    assert files_of(split(injected)[1]) == {"frontend": FILE}
    assert strip(injected) == written
    assert write(injected, RECORD) == injected


def test_it_is_found_where_nvidias_conversion_to_v1alpha1_moves_it():
    injected = write(WRITTEN["v1alpha1"], RECORD)
    service = injected["spec"]["services"]["frontend"]
    main = service["extraPodSpec"]["mainContainer"]
    service["envs"] = main.pop("env")
    (mount,) = main.pop("volumeMounts")
    service["volumeMounts"] = [{"name": mount["name"], "mountPoint": mount["mountPath"]}]

    base, held = split(injected)

    assert (base, files_of(held)) == (WRITTEN["v1alpha1"], {"frontend": FILE})


def test_what_an_apply_leaves_of_it_is_taken_out_and_does_not_count_as_injected():
    injected = write(WRITTEN["own mounts"], RECORD)
    main_of(injected)["volumeMounts"].pop()
    assert split(injected) == (WRITTEN["own mounts"], {})


def test_a_path_that_the_user_has_changed_belongs_to_the_user():
    injected = write(WRITTEN["plain"], RECORD)
    main_of(injected)["env"][0]["value"] = "/mine.yaml"
    own = dgd(frontend(env={"DYN_ROUTER_POLICY_CONFIG": "/mine.yaml"}), worker())
    assert strip(injected) == own
    assert write(own, RECORD) == own


def test_a_record_cannot_put_a_file_into_a_worker():
    assert not read_record(write(WRITTEN["plain"], with_files({}, {"worker": FILE})))
