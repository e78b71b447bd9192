"""A graph with a frontend for each class, offline."""

import pytest
import yaml

from dgd_admission.admission.live import KV_ROUTER
from tests.support import dgds
from tests.support.builders import env_of, main_of

IMAGE = "example.com/dynamo:1.7.0"
FRONTENDS = [dgds.frontend(image=IMAGE) | {"name": name} for name in ("chat", "batch")]
GRAPH = dgds.dgd("llm", *FRONTENDS, dgds.mocker("aggregated", image=IMAGE))


def manifests(**batch):
    classes = [
        {"name": "chat", "frontends": ["chat"], "priority": 1},
        {"name": "batch", "frontends": ["batch"]} | batch,
    ]
    policy = dgds.policy("llm", tuning={"mode": "Live", "ttft": "1s", "classes": classes})
    return yaml.safe_dump_all([GRAPH, policy])


def rendered(cli, text, *flags):
    documents = yaml.safe_load_all(cli("render", *flags, "-", stdin=text).out)
    return [each for each in documents if "AdmissionPolicy" not in each["kind"]]


def test_check_reports_a_mistake_in_a_class_as_a_warning(cli):
    assert not cli("check", "-o", "json", "-", stdin=manifests()).rules
    result = cli("check", "-o", "json", "-", stdin=manifests(frontends=["btach"]))
    assert (result.code, result.rules) == (0, ["unknown-component", "only-one-class"])


def test_render_gives_every_frontend_the_router(cli):
    (graph,) = rendered(cli, manifests())
    assert all(KV_ROUTER.items() <= env_of(main_of(graph, at)).items() for at in (0, 1))


@pytest.mark.parametrize("flags", [[], ["--workloads"]], ids=str)
def test_the_ranks_of_classes_change_nothing_that_is_rendered(cli, flags):
    before = rendered(cli, manifests(), *flags)
    other = manifests(priority=2, weight=5, countsAsDemand=True, itl="30ms")
    assert before
    assert rendered(cli, other, *flags) == before
