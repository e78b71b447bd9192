"""How a measured prefill rate reaches the frontends, and what does not replace them."""

import contextlib
import json
import re
from dataclasses import replace

import pytest

from dgd_admission.admission import router_file
from dgd_admission.admission.by_size import FrontendFiles
from dgd_admission.admission.live import POLICY_FILE_VARIABLE
from dgd_admission.admission.sizes import CLASS_HEADER, policy_file, sizes_of
from dgd_admission.api.meta import annotations_of
from dgd_admission.api.names import (
    ORIGINAL_ANNOTATION,
    PREFILL_RATE_ANNOTATION,
    RECORD_ANNOTATION,
    ROUTER_POLICY_ANNOTATION,
)
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.kinds import DGD, POLICY
from dgd_admission.companion import mutation
from dgd_admission.injection.record import with_files
from dgd_admission.standalone.guard_image import GuardImage
from tests.support import dgds
from tests.support.builders import env_of, main_of
from tests.support.fake.graphs import graph, readiness, selecting, started

LONG = 80
routers = pytest.mark.parametrize("router", [[], ["--router-mode", "kv"]], ids=["ours", "own"])


def live(ttft="1s", by_size=None, name="chat", **spec):
    tuning = {"mode": "Live", "itl": "100ms"} | ({"ttft": ttft} if ttft else {})
    return dgds.policy(
        name, tuning=tuning | ({} if by_size is None else {"bySize": by_size}), **spec
    )


def chat(*flags, router=(), tag="1.7.0", name="chat", **options):
    written = graph(name, *flags, **options)
    main_of(written).update(
        args=["--http-port", "8000", *router], image=f"example.com/dynamo:{tag}"
    )
    return written


def text(ttft, rate, by_header=False):
    return policy_file(sizes_of(ttft, rate), by_header)


def file_of(cluster, name="chat"):
    """What the one frontend finds at the path in its variable."""
    (pod,) = cluster.pods(name, "frontend")
    main = pod["spec"]["containers"][0]
    volumes = {volume["name"]: volume for volume in pod["spec"].get("volumes", ())}
    files = {
        f"{mount['mountPath']}/{item['path']}": item["fieldRef"]["fieldPath"].split("'")[1]
        for mount in main.get("volumeMounts", ())
        for item in volumes[mount["name"]].get("downwardAPI", {}).get("items", ())
    }
    key = files.get(env_of(main).get(POLICY_FILE_VARIABLE))
    assert key or ROUTER_POLICY_ANNOTATION not in annotations_of(pod)
    return key and annotations_of(pod)[key]


def stored(cluster):
    note = annotations_of(cluster.get(DGD, "chat")).get(PREFILL_RATE_ANNOTATION)
    return note and json.loads(note)["rate"]["prefillRate"]


def events(cluster):
    return [e["message"] for e in cluster.all("Event") if e["reason"] == "PrefillRateMeasured"]


def findings(cluster):
    (report,) = cluster.get(POLICY, "chat")["status"]["graphs"]
    return " ".join(report.get("findings", ()))


def measure(cluster, rate):
    cluster.frontends.prefill_rate = rate
    cluster.run(LONG)


def change(cluster, *manifests):
    warnings = cluster.apply(*manifests)
    cluster.run(LONG)
    return " | ".join(warnings)


def sized(cluster, written=None, policy=None):
    """Returns the growing list of the components whose pods start after the first file."""
    change(cluster, policy or live(), written or chat())
    measure(cluster, 5000)
    assert file_of(cluster) == text(1, 5000)
    return started(cluster)


@contextlib.contextmanager
def earlier_release(cluster):
    """Runs the block under an operator that writes no router file, and then upgrades it."""

    def unannounced(measured, files, announced, *more):
        return FrontendFiles(measured, files, False, *more)

    with pytest.MonkeyPatch.context() as patch:
        for mode in ("standalone", "companion"):
            patch.setattr(f"dgd_admission.{mode}.by_size.FrontendFiles", unannounced)
        patch.setattr(mutation, "with_files", lambda record, files, **_: with_files(record, files))
        yield
        cluster.run(LONG)
        cluster.stop_operator()
    cluster.start_operator()


@routers
def test_entering_live_announces_the_one_rollout_that_a_measurement_brings(either, router):
    change(either, chat(router=router))
    warnings = change(either, live())
    assert "once Live has measured the prefill rate, it replaces the pods of frontend" in warnings
    assert ("reused connections" in warnings) != either.standalone
    assert file_of(either) is None
    either.restart_operator()
    new = started(either)

    measure(either, 5000)
    measure(either, 6000)

    assert (new, file_of(either), stored(either)) == (["frontend"], text(1, 5000), 5000)
    (event,) = events(either)
    assert "5000 tokens a second" in event
    assert "restarts the pods of frontend" in event
    assert ("reused connections" in event) != either.standalone
    assert readiness(either)[0] in ("Serving", "Applied")
    assert not findings(either)


def test_a_new_graph_under_an_old_policy_gets_its_file(either):
    change(
        either, live() | {"spec": live()["spec"] | {"target": {"selector": {}}}}, chat(name="old")
    )
    assert "once Live has measured" in change(either, chat())
    measure(either, 5000)
    assert file_of(either) == text(1, 5000)


def test_a_change_of_ttft_is_announced_and_replaces_only_the_frontends(either):
    new = sized(either)
    assert "restarts" not in change(either, live("1000ms"))

    warnings = change(either, live("2s"))

    assert "restarts the pods of frontend |" in warnings
    assert "ttft of 1 s at 5000 tokens a second -> sizes for a ttft of 2 s" in warnings
    assert (new, file_of(either)) == (["frontend"], text(2, 5000))


def test_a_rate_that_has_drifted_replaces_the_file(either):
    new = sized(either)
    measure(either, 3000)
    assert (new, file_of(either)) == (["frontend"], text(1, 3000))
    assert "the stored rate was 5000" in events(either)[-1]


@pytest.mark.parametrize(("rate", "file_rate"), [(5500, 5000), (7000, 7000)])
def test_new_workers_keep_the_file_until_they_are_measured_to_differ(either, rate, file_rate):
    new = sized(either)
    either.frontends.prefill_rate = None
    change(either, chat("--speedup-ratio", "2"))
    assert ("frontend" in new, file_of(either)) == (False, text(1, 5000))

    measure(either, rate)

    assert (stored(either), file_of(either)) == (rate, text(1, file_rate))
    assert new.count("frontend") == (rate == file_rate)
    assert ("No frontend is replaced" in events(either)[-1]) == (rate != file_rate)


def test_scaling_the_workers_is_no_cause_to_measure(either):
    sized(either)
    either.frontends.prefill_rate = 7000
    change(either, chat(replicas=3))
    assert stored(either) == 5000


@pytest.mark.parametrize(
    "policy",
    [live(by_size=False), live(None), dgds.policy("chat")],
    ids=["opted out", "no ttft", "not Live"],
)
def test_the_file_and_the_measurement_go_without_a_trace(either, policy):
    change(either, policy, chat())
    before = either.get(DGD, "chat")["spec"], either.pods("chat", "frontend")[0]["spec"]
    measure(either, 5000)
    assert (stored(either), file_of(either)) == (None, None)
    new = sized(either)

    assert "restarts the pods of frontend |" in change(either, policy)

    assert (new, stored(either), file_of(either)) == (["frontend"], None, None)
    assert either.get(DGD, "chat")["spec"] == before[0]
    assert either.pods("chat", "frontend")[0]["spec"]["containers"] == before[1]["containers"]


@pytest.mark.parametrize("paused", [{"suspend": True}, {"mode": "Audit"}], ids=str)
def test_a_suspended_or_auditing_policy_neither_gives_nor_changes_a_file(either, paused):
    change(either, live(), chat())
    change(either, live(**paused))
    measure(either, 5000)
    assert (stored(either), file_of(either)) == (None, None)
    new = sized(either)

    change(either, live("2s", **paused))
    measure(either, 9000)
    change(either, live(by_size=False, **paused))
    assert (new, stored(either), file_of(either)) == ([], 5000, text(1, 5000))

    change(either, chat("--max-num-seqs", "7", router=["--kv-cache-block-size", "16"]))
    assert file_of(either) == text(1, 5000)


@pytest.mark.parametrize("damage", [None, "", "{}", '{"rate":{"prefillRate":-1}}'])
def test_a_lost_measurement_replaces_no_frontend_and_is_made_again(either, damage):
    new = sized(either)
    either.frontends.prefill_rate = None
    either.patch(DGD, "chat", {"metadata": {"annotations": {PREFILL_RATE_ANNOTATION: damage}}})
    either.run(LONG)
    assert file_of(either) == text(1, 5000)

    measure(either, 5400)
    assert (new, stored(either)) == ([], 5400)


def test_replacing_the_dgd_with_its_manifest_or_an_old_copy_replaces_no_frontend(either):
    sized(either)
    copy = either.get(DGD, "chat")
    measure(either, 9000)
    either.frontends.prefill_rate = None
    new = started(either)

    metadata = {k: v for k, v in copy["metadata"].items() if k != "resourceVersion"}
    for manifest in (copy | {"metadata": metadata}, chat()):
        either.replace(manifest)
        either.run(LONG)
        assert (new, file_of(either)) == ([], text(1, 9000))


def test_a_copy_of_the_dgd_starts_without_the_file_of_other_workers(either):
    sized(either)
    either.frontends.prefill_rate = None
    original = either.get(DGD, "chat")
    metadata = {"name": "copy", "annotations": annotations_of(original)}
    either.apply(live(name="copy"))
    either.create(
        {key: original[key] for key in ("apiVersion", "kind", "spec")} | {"metadata": metadata}
    )
    either.run(LONG)
    assert file_of(either, "copy") is None

    measure(either, 5500)
    assert file_of(either, "copy") == text(1, 5500)


@pytest.mark.parametrize(
    ("edit", "finding"),
    [
        (chat(tag="latest"), "not known which policy file"),
        (chat(tag="1.4.2"), "needs Dynamo 1.5"),
        (chat(router=["--router-queue-threshold", "2"]), "--router-queue-threshold may set up"),
        (chat(router=["--router-mode", "random"]), "without the kv router"),
    ],
    ids=["unknown", "old", "own queue", "other router"],
)
@pytest.mark.parametrize("suspend", [False, True])
def test_the_file_goes_in_the_same_rollout_as_an_edit_that_it_does_not_fit(
    either, edit, finding, suspend
):
    new = sized(either)
    change(either, live(suspend=suspend))
    assert finding in change(either, edit)
    assert (new, file_of(either)) == (["frontend"], None)
    assert finding in findings(either)


def test_beside_nvidias_operator_a_frontend_of_1_8_gets_no_file(companion):
    new = sized(companion)
    assert "A gateway can set that header" in change(companion, chat(tag="1.8.0"))
    assert (new, file_of(companion)) == (["frontend"], None)


def named_sizes(cluster):
    """Returns the size classes that the frontend's guard can put into the header."""
    (pod,) = cluster.pods("chat", "frontend")
    return set(re.findall(rf"set-header {CLASS_HEADER} ([\w-]+)", json.dumps(pod)))


def run_with(cluster, guard):
    cluster.settings = replace(cluster.settings, guard=guard)
    cluster.restart_operator()
    cluster.run(LONG)


def test_from_1_8_the_guard_names_the_sizes_once_it_has_shown_the_bytes_of_a_token(standalone):
    new = sized(standalone)
    assert not named_sizes(standalone)
    standalone.frontends.prefill_rate = None
    assert "once Live has measured" in change(standalone, chat(tag="1.8.0"))
    assert (new, file_of(standalone)) == (["frontend"], None)

    measure(standalone, 5000)

    assert (new, file_of(standalone)) == (["frontend"] * 2, text(1, 5000, by_header=True))
    assert named_sizes(standalone) == {size.name for size in sizes_of(1, 5000)}

    change(standalone, chat(tag="1.7.0"))
    assert (len(new), file_of(standalone), named_sizes(standalone)) == (3, text(1, 5000), set())


@pytest.mark.parametrize("write", [live("2s"), chat(tag="1.8.1")], ids=["ttft", "edit"])
def test_turning_the_guard_off_takes_the_file_of_1_8_only_with_a_rollout(standalone, write):
    change(standalone, live(), chat(tag="1.8.0"))
    measure(standalone, 5000)
    new = started(standalone)

    run_with(standalone, None)
    assert (new, file_of(standalone)) == ([], text(1, 5000, by_header=True))

    assert "has no guard to set it" in change(standalone, write) + findings(standalone)
    assert (new, file_of(standalone)) == (["frontend"], None)


def test_turning_the_guard_on_gives_1_8_a_file_only_after_a_rollout(standalone):
    run_with(standalone, None)
    change(standalone, live(), chat(tag="1.8.0"))
    new = started(standalone)
    run_with(standalone, GuardImage())
    measure(standalone, 5000)
    assert (new, stored(standalone)) == ([], None)
    assert "has no guard to set it" in findings(standalone)

    assert "once Live has measured" in change(standalone, chat(tag="1.8.1"))
    assert file_of(standalone) == text(1, 5000, by_header=True)


def test_a_release_with_other_numbers_replaces_no_frontend(either, monkeypatch):
    new = sized(either)
    monkeypatch.setattr(router_file, "sizes_of", lambda ttft, rate: sizes_of(ttft, 2 * rate))
    either.restart_operator()
    either.run(LONG)
    assert (new, file_of(either)) == ([], text(1, 5000))

    change(either, live("2s"))
    assert file_of(either) == text(2, 10000)


@routers
@pytest.mark.parametrize("occasion", ["rollout", "ttft", "bySize"])
def test_after_an_upgrade_the_file_waits_until_its_inputs_change(either, router, occasion):
    with earlier_release(either):
        either.apply(live(), chat(router=router))
    new = started(either)
    measure(either, 5000)
    change(either, chat("--speedup-ratio", "2", router=router))
    assert ("frontend" in new, file_of(either), stored(either)) == (False, None, 5000)
    assert "an upgrade replaces no pod" in findings(either)
    assert all("No frontend is replaced" in event for event in events(either))
    new.clear()

    write = {
        "rollout": chat("--speedup-ratio", "2", router=router, tag="1.7.1"),
        "ttft": live("2s"),
        "bySize": live(by_size=True),
    }
    assert "restarts the pods of frontend |" in change(either, write[occasion])

    assert (new, file_of(either)) == (["frontend"], text(2 if occasion == "ttft" else 1, 5000))
    assert not findings(either)


def test_a_workers_damaged_record_does_not_keep_the_file_from_a_frontend(standalone):
    change(standalone, chat())
    name = next(
        n for d in standalone.all("Deployment") if "frontend" not in (n := d["metadata"]["name"])
    )
    standalone.apply(chat("--speedup-ratio", "2"))
    standalone.patch("Deployment", name, {"metadata": {"annotations": {RECORD_ANNOTATION: ""}}})
    assert "once Live has measured the prefill rate" in change(standalone, live())
    standalone.delete("Deployment", name)
    measure(standalone, 5000)
    assert file_of(standalone) == text(1, 5000)


def test_the_graphs_of_one_policy_take_their_files_one_at_a_time(either):
    names = ("chat", "code")
    change(either, selecting(4, tuning=live()["spec"]["tuning"]), *(chat(name=n) for n in names))
    rolling = set()

    def note(_):
        rolling.add(sum(len(either.pods(name, "frontend", ready=True)) > 1 for name in names))

    either.store.listeners.append(note)
    measure(either, 5000)

    assert [file_of(either, name) for name in names] == [text(1, 5000)] * 2
    assert max(rolling) <= 1


def test_a_new_file_does_not_give_workers_the_limits_of_a_new_ceiling(either):
    limits = {"defaults": {"requestLimit": 8}}
    change(either, live(**limits), chat())
    change(either, dgds.cluster_policy(maximum={"queueLimit": 4}))
    assert readiness(either)[0] == "RestartNeeded"
    new = started(either)

    measure(either, 5000)
    change(either, live("2s", **limits))

    assert (new, file_of(either)) == (["frontend"] * 2, text(2, 5000))
    assert readiness(either)[0] == "RestartNeeded"


def test_no_rate_is_stored_while_compare_overrides_the_policy(standalone):
    borrowed = live()
    borrowed["metadata"]["annotations"] = {ORIGINAL_ANNOTATION: "{}"}
    change(standalone, borrowed, chat())
    measure(standalone, 5000)
    assert stored(standalone) is None

    change(standalone, live())
    assert file_of(standalone) == text(1, 5000)


def test_a_refused_write_is_repeated_slowly_and_the_thresholds_go_on(either):
    change(either, live(), chat())
    failure = either.fail(DGD, ["patch"], ApiError(403, "forbidden"))
    either.writes()
    measure(either, 5000)
    assert 2 <= sum(write.kind == DGD.kind for write in either.writes()) <= 5
    assert (events(either), either.condition(POLICY, "chat", "Tuning")["reason"]) == ([], "Holding")

    failure.end()
    either.run(LONG)
    assert file_of(either) == text(1, 5000)
