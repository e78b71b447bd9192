"""The objective and its percentile, offline."""

import yaml

from tests.support import dgds
from tests.support.fake.graphs import graph

LIVE = {"mode": "Live", "ttft": "1s", "itl": "100ms"}
GRAPH = graph("chat", "--model-name", "small")


def manifests(*others, **tuning):
    return yaml.safe_dump_all([GRAPH, dgds.policy("chat", tuning=LIVE | tuning), *others])


def test_explain_shows_the_objective_and_where_its_percentile_comes_from(cli):
    classes = [{"name": "first", "frontends": ["frontend"], "itl": "50ms"}]
    text = manifests(percentile=99.5, classes=classes, models={"small": {"ttft": "300ms"}})
    shown = cli("explain", "-", stdin=text).out
    assert "99.5% of the admitted requests must meet it (chat: spec.tuning.percentile)" in shown
    assert ["small", "first", "300ms", "50ms"] in map(str.split, shown.splitlines())


def test_the_policy_that_gives_the_objective_gives_its_percentile_too(cli):
    wider = dgds.policy("all", target={"selector": {}}, tuning=LIVE | {"percentile": 99})
    shown = cli("explain", "-", stdin=manifests(wider)).out
    assert "95% of the admitted requests must meet it (the default)" in shown


def test_neither_the_percentile_nor_the_ttft_changes_a_rendered_dgd(cli):
    def rendered(**tuning):
        return next(yaml.safe_load_all(cli("render", "-", stdin=manifests(**tuning)).out))

    assert rendered() == rendered(percentile=99, ttft="300ms") != GRAPH
