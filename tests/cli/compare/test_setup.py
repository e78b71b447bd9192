"""What `compare` checks before it restarts a pod."""

import json

import pytest
import yaml

from dgd_admission.admission.objectives import Objective
from dgd_admission.api.names import TUNED_ANNOTATION
from dgd_admission.api.parse import parse_policy
from dgd_admission.cli.compare import arms, prepare
from dgd_admission.cli.compare.aiperf import Aiperf, find_program
from dgd_admission.cli.compare.pods import Pods
from dgd_admission.cli.compare.report.figures import Workload
from dgd_admission.cli.errors import CommandError
from dgd_admission.cli.stored import policies_of
from dgd_admission.graph.read import read_graph
from tests.support import dgds, samples


def policy(spec, **options):
    return parse_policy(yaml.safe_load(samples.policy(spec, **options)))


def graph(**annotations):
    dgd = yaml.safe_load(samples.GRAPH)
    dgd["metadata"]["annotations"] = annotations
    return read_graph(dgd)


def test_a_file_gives_only_its_limits_and_the_graph_keeps_its_rollout_settings():
    spec = "mode: Audit\n  tuning: {mode: Recommend, ttft: 1s}\n  decode: {requestLimit: 8}"
    current = policy("rollout: {allowDowntime: true}\n  defaults: {requestLimit: 1}")
    setting = arms.setting("b.yaml", policy(spec, target="{selector: {}}"), graph(), (current,))
    kept = {"target": {"name": "chat"}, "rollout": {"allowDowntime": True}}
    assert setting.spec == kept | {"decode": {"requestLimit": 8}}
    assert setting.arm.describe() == [
        "decode: maxNumSeqs 128, requestLimit 8, waitingLimit 8, queueLimit 16"
    ]
    assert arms.setting("none", None, graph(), (current,)).spec == kept


def test_the_objective_is_that_of_the_model_and_the_strictest_class():
    (door,) = (each.name for each in graph().components if each.is_frontend)
    parts = f"models: {{big: {{ttft: 3s}}}}, classes: [{{name: a, frontends: [{door}], itl: 1s}}]"
    live = policy(f"tuning: {{mode: Live, ttft: 2s, {parts}}}")
    assert prepare._objective(live, graph(), "big") == Objective(3, 1)
    assert prepare._objective(live, graph(), None) == Objective(2, 1)
    advising = policy(f"tuning: {{mode: Recommend, ttft: 2s, {parts}}}")
    assert prepare._objective(advising, graph(), "big") == Objective(2)


def test_the_current_setting_includes_the_tuned_limits():
    current = policy("decode: {requestLimit: 8}\n  tuning: {mode: Apply, ttft: 1s}")
    tuned = graph(**{TUNED_ANNOTATION: json.dumps({"decode": {"requestLimit": 20}})})
    setting = arms.setting("current", None, tuned, (current,))
    assert setting.arm.limits["decode"]["requestLimit"] == 20
    assert "tuning" not in setting.spec


def test_a_selector_gives_no_limits_and_sheds_nothing_under_a_compared_setting():
    spec = "defaults: {requestLimit: 1}\n  tuning: {mode: Live, ttft: 1s}"
    selector = policy(spec, target="{selector: {}}")
    none, current = (arms.setting(name, None, graph(), (selector,)) for name in ("none", "current"))
    assert (none.arm.limits["decode"], none.spec["tuning"]) == (
        {"maxNumSeqs": 128},
        {"mode": "Disabled"},
    )
    assert current.arm.limits["decode"]["requestLimit"] == 1
    assert current.spec["tuning"]["mode"] == "Live"


@pytest.mark.parametrize("tuning", ["{mode: Disabled}", "{mode: Apply, ttft: 1s}"])
def test_the_current_setting_stays_exempt_from_a_lower_precedence_objective(tuning):
    lower = policy("tuning: {ttft: 1s}", target="{selector: {}}")
    setting = arms.setting("current", None, graph(), (policy(f"tuning: {tuning}"), lower))
    assert setting.spec["tuning"] == {"mode": "Disabled"}


def test_the_setting_none_is_refused_while_a_ceiling_requires_an_objective():
    ceiling = parse_policy(dgds.cluster_policy("ceiling", maximum={"ttft": "1s"}))
    with pytest.raises(CommandError, match="policy cdap/ceiling requires an objective"):
        arms.setting("none", None, graph(), (ceiling,))


def test_a_suspended_policy_of_lower_precedence_is_refused():
    lower = policy("suspend: true\n  defaults: {requestLimit: 1}", target="{selector: {}}")
    with pytest.raises(CommandError, match="is suspended"):
        arms.setting("none", None, graph(), (policy("rollout: {}"), lower))


def test_a_stored_policy_that_cannot_be_read_is_named_unless_it_is_for_another_dgd():
    broken = yaml.safe_load(samples.policy("later: true"))
    broken["metadata"]["namespace"] = "default"
    with pytest.raises(CommandError, match=f"policy {broken['metadata']['name']} cannot be read"):
        policies_of(graph(), [broken])
    broken["spec"]["target"] = {"name": "another"}
    assert policies_of(graph(), [broken]) == ()


def test_a_setting_that_would_crash_the_pods_is_refused():
    with pytest.raises(CommandError, match=r"(?s)b\.yaml would break chat.*129"):
        arms.setting("b.yaml", policy("decode: {maxNumActiveSeqs: 129}"), graph(), ())


def test_a_graph_under_audit_is_refused():
    with pytest.raises(CommandError, match="is in Audit"):
        arms.setting("none", None, graph(), (policy("mode: Audit"),))


@pytest.mark.parametrize(
    ("text", "problem"),
    [(samples.GRAPH, "must contain one policy"), (samples.policy("decod: {}"), ":6: .*`decode`")],
    ids=["no-policy", "misspelt"],
)
def test_a_file_must_contain_one_valid_policy(tmp_path, text, problem):
    (tmp_path / "b.yaml").write_text(text)
    with pytest.raises(CommandError, match=problem):
        arms.read_policy(str(tmp_path / "b.yaml"))


def test_another_image_or_pod_count_makes_the_arms_incomparable():
    def pods(names, image):
        return Pods({"decode": names}, {"decode": [image]}, 0, False)

    before = pods(["old"], "sha256:1")
    assert pods(["new"], "sha256:1").differs_from(before) is None
    assert "another image" in pods(["new"], "sha256:2").differs_from(before)
    assert "from 1 to 2 ready pods" in pods(["x", "y"], "sha256:1").differs_from(before)


async def test_a_missing_or_failing_load_generator_is_explained():
    with pytest.raises(CommandError, match="`compare` extra"):
        find_program("/absent/aiperf")
    aiperf = Aiperf(find_program("echo"), "http://127.0.0.1:1", "m", "m", ["--extra"])
    with pytest.raises(CommandError, match=r"recorded 0 of 2 requests. Its log ends:\n.*--extra"):
        await aiperf.send(Workload(8, 8, 1, 1, 0, 1.0, None), [0.1, 1.2])
