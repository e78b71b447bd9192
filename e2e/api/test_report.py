"""`report` on a real Prometheus that holds a week of the operator's metrics."""

import json
import math
from collections import Counter
from datetime import UTC, datetime

import pytest

from dgd_admission.cli.main import main
from e2e.harness.history import History, prometheus_with
from e2e.host.cache import REPOSITORY

MINUTE, HOUR, DAY = 60, 3600, 86400
START = int(datetime(2026, 3, 2, tzinfo=UTC).timestamp())
END = START + 7 * DAY
LIVE = "dgd_admission_live_"
ODD = '<script>alert("$x")</script>\\\n模'


def minutes(start, count):
    return range(START + start + 30, START + start + count * MINUTE, MINUTE)


RUSH = minutes(DAY + 14 * HOUR, 120)
RESTART = minutes(2 * DAY + 9 * HOUR + 2 * MINUTE, 1)[0]
NEW_LEADER = minutes(3 * DAY + 11 * HOUR + 7 * MINUTE, 1)[0]
UNSCRAPED = minutes(4 * DAY + 2 * HOUR, 180)
SLOW = minutes(5 * DAY + 10 * HOUR, 60)
LEADERLESS = minutes(6 * DAY + 5 * HOUR, 20)


def traffic(at):
    """A minute's requests, by counter, class and any further label."""
    usual = round(300 - 150 * math.cos((at - START - 2 * HOUR) / DAY * 2 * math.pi))
    by_size, by_thresholds = (200, 100 if at < RUSH[60] else 40) if at in RUSH else (0, 0)
    at_gate = 10 * (at in SLOW)
    offered = usual + by_size + by_thresholds + at_gate
    late = usual * (0.4 if at in SLOW else 0.045 if at in RUSH else 0.01)
    batch = 0 if at in RUSH else 500 - usual
    return {
        ("offered", "chat"): offered,
        ("refused", "chat", "cause", "size"): by_size,
        ("refused", "chat", "cause", "objective"): by_thresholds,
        ("refused", "chat", "cause", "limit"): at_gate,
        ("on_time", "chat"): usual - late,
        ("late", "chat"): late,
        ("size_offered", "chat", "min_tokens", "0"): usual - 50 + by_thresholds + at_gate,
        ("size_offered", "chat", "min_tokens", "4096"): 50 + by_size,
        ("size_refused", "chat", "min_tokens", "4096"): by_size,
        ("offered", "batch"): 250,
        ("refused", "batch", "cause", "objective"): max(250 - batch, 0),
        ("on_time", "batch"): min(batch, 250) * 0.93,
        ("late", "batch"): min(batch, 250) * 0.07,
    }


def add_gauges(history, own, at):
    history.add(f"{LIVE}objective_percentile", own, 95, at)
    history.add(f"{LIVE}unreachable_frontends", own, int(at in SLOW[:7]), at)
    history.add(f"{LIVE}replicas", own | {"component": "decode"}, 2, at)
    needed = 2 if at not in RUSH else 5 if at < RUSH[60] else 4
    history.add("dgd_admission_desired_replicas", own | {"component": "decode"}, needed, at)
    history.add(f"{LIVE}frontend_class", own | {"class": "batch", "highest": "false"}, 1, at)
    for name, ttft in (("chat", 1), ("batch", 30)):
        labels = own | {"model": "qwen", "class": name, "latency": "ttft"}
        history.add(f"{LIVE}class_objective_seconds", labels, ttft, at)


def add_week(history):
    """Returns the requests that Prometheus can know of. The old leader stays up for a day."""
    truth, pods = Counter(), {"old": Counter()}
    for at in minutes(-HOUR, 7 * 24 * 60 + 60):
        leader = "old" if at <= NEW_LEADER else "new"
        if at == RESTART:
            pods["old"].clear()
        if at == NEW_LEADER:
            pods["new"] = Counter(dict.fromkeys(traffic(at), 0))
        if at == NEW_LEADER + DAY:
            del pods["old"]
        if at not in LEADERLESS:
            pods[leader].update(traffic(at))
            if at > START and not UNSCRAPED[0] <= at <= UNSCRAPED[-1] + MINUTE:
                truth.update(traffic(at))
        for pod, counters in () if at in UNSCRAPED else pods.items():
            own = {"namespace": "prod", "graph": "chat", "pod": pod}
            for (counter, name, *more), value in counters.items():
                labels = own | {"model": "qwen", "class": name} | dict([more] if more else [])
                history.add(f"{LIVE}{counter}_requests_total", labels, value, at)
            if pod == leader and at not in LEADERLESS:
                add_gauges(history, own, at)
    return truth


def add_last_hour(history, graph, model, rate, replica="a", led=True):
    own = {"namespace": "lab", "graph": graph, "pod": "new", "prometheus_replica": replica}
    for index, at in enumerate(minutes(7 * DAY - 2 * HOUR, 120)):
        if led:
            history.add(f"{LIVE}objective_percentile", own, 99, at)
            history.add(f"{LIVE}objective_seconds", own | {"latency": "itl"}, 0.05, at)
        for counter, value in {"offered": rate, "on_time": rate, "late": 0}.items():
            labels = own | {"model": model}
            history.add(f"{LIVE}{counter}_requests_total", labels, 7 + index * value, at)


@pytest.fixture(scope="module")
def week(tmp_path_factory):
    history = History()
    truth = add_week(history)
    for replica in "ab":
        add_last_hour(history, "twice", ODD, 10, replica)
    add_last_hour(history, "idle", "m", 0)
    add_last_hour(history, "deleted", "m", 0, led=False)
    with prometheus_with(history, tmp_path_factory.mktemp("prometheus")) as url:
        yield url, truth


@pytest.fixture
def report(week, capsys):
    def run(*words, code=0):
        given = ["report", f"--prometheus-url={week[0]}", "--until=2026-03-09", *map(str, words)]
        assert main(given) == code
        return capsys.readouterr()

    return run


@pytest.fixture
def graphs(report):
    return lambda *words: json.loads(report("-o", "json", *words).out)["graphs"]


@pytest.mark.parametrize("since", ["7d", "30d"])
def test_counts_stay_right_through_a_restart_a_new_leader_and_a_gap(week, graphs, since):
    truth, (graph,) = week[1], graphs("-n", "prod", "--since", since)
    # The longer period also has the hour before the week.
    tolerance = 0.0002 if since == "7d" else 0.01
    assert [(each["class"], each["met"]) for each in graph["traffic"]] == [
        ("chat", True),
        ("batch", False),
    ]
    for each in graph["traffic"]:
        for key, counter in {"offered": "offered", "onTime": "on_time", "late": "late"}.items():
            assert each[key] == pytest.approx(truth[counter, each["class"]], rel=tolerance)
    chat = graph["traffic"][0]
    assert chat["refusedBy"] == {"size": 24_000, "objective": 8400, "limit": 600}
    assert [(s["minTokens"], s["refused"]) for s in chat["sizes"]] == [(0, 0), (4096, 24_000)]
    assert chat["objectiveSeconds"] == {"ttft": 1}


def test_the_manual_shows_the_real_output(report):
    text = report("chat", "-n", "prod").out
    assert f"```text\n{text}```" in (REPOSITORY / "docs" / "report.md").read_text()


def test_the_worst_hours_leave_out_the_lower_class_and_name_the_replicas(graphs):
    (graph,) = graphs("chat", "-n", "prod")
    hours = [(h["start"], h["refused"], h["pools"][0]["needed"]) for h in graph["worstHours"]]
    assert hours == [
        ("2026-03-03T14:00:00Z", 18_000, 5),
        ("2026-03-03T15:00:00Z", 14_400, 4),
        ("2026-03-07T10:00:00Z", 600, 2),
    ]
    assert graph["pools"] == [{"component": "decode", "replicas": 2, "needed": 5, "hoursShort": 2}]


def test_time_with_no_scrape_or_no_leader_is_a_gap(graphs, report):
    (graph,) = graphs("-n", "prod")
    assert [tuple(gap.values()) for gap in graph["gaps"]] == [
        ("2026-03-06T02:00:00Z", "2026-03-06T05:00:00Z", 179 * MINUTE),
        ("2026-03-08T05:00:00Z", "2026-03-08T05:20:00Z", 19 * MINUTE),
    ]
    text = report("-n", "prod").out
    assert "There is no data for 3 h 18 min of 7 d." in text
    assert "could not reach a frontend for 7 min" in text


@pytest.mark.parametrize(
    "words",
    [
        ("-n", "empty"),
        ("-n", "prod", "--until=2026-03-06T04:30", "--since=2h"),
        ("-n", "lab", "deleted"),
        ("-A", 'chat",graph=~".*'),
        ("-A", "c.*\\😀"),
    ],
)
def test_with_no_data_it_says_so_and_writes_nothing(report, tmp_path, words):
    out, err = report(*words, "--html", tmp_path / "page.html", code=2)
    assert "has no data on" in err
    assert (out, list(tmp_path.iterdir())) == ("", [])


def test_a_pod_that_is_scraped_twice_counts_once_and_an_idle_graph_has_no_share(graphs, report):
    idle, twice, chat = graphs("-A", "--since=1h")
    assert (idle["traffic"], chat["name"]) == ([], "chat")
    (traffic,) = twice["traffic"]
    assert (traffic["offered"], traffic["objectiveSeconds"]) == (600, {"itl": 0.05})
    assert (twice["gaps"], twice["worstHours"], twice["pools"]) == ([], [], [])
    assert "lab/idle: No admitted request ended" in report("-n", "lab").out


def test_a_models_name_stays_text_in_the_page_and_the_terminal(report, tmp_path):
    out, _ = report("-A", "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "&lt;script&gt;alert(&quot;$x&quot;)" in page
    assert "<script" not in page
    assert "</script>\\\\n模" in out


def test_the_report_is_printed_though_the_page_cannot_be_written(report, tmp_path):
    out, err = report("-n", "lab", "--html", tmp_path / "absent" / "page.html", code=2)
    assert "lab/twice" in out
    assert "page.html cannot be written: No such file or directory" in err


def test_the_namespace_defaults_to_that_of_the_context(graphs, week, tmp_path):
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u", "namespace": "prod"}}],
        "clusters": [{"name": "c", "cluster": {"server": week[0]}}],
        "users": [{"name": "u", "user": {}}],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    found = graphs("--kubeconfig", tmp_path / "config", "--since=1h")
    assert [graph["namespace"] for graph in found] == ["prod"]
