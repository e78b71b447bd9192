"""One policy sheds the same load on Dynamo 1.6.1 and on the nightly, whose gates differ."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from e2e.harness import graphs, load
from e2e.harness.graphs import POLICY, dgd, frontend, mocker, wait_for_condition
from e2e.images import recipes

pytestmark = pytest.mark.usefixtures("operator", "legacy_image")

BURST = 16
REQUEST_LIMIT = 4
TOKENS = 250  # Fifteen seconds, so the whole burst arrives before the first answer ends.
RETRY_SECONDS = 2
"""On a busy machine the older gate can reject a request an instant before a place shows as free."""


class Case(NamedTuple):
    image: recipes.Recipe
    dialect: str
    answers: int
    ranks: int = 1
    queue: int = 2
    tag: str | None = None


OLD, NEW = recipes.LEGACY_ENGINE, recipes.ENGINE
CASES = {
    "old": Case(OLD, "legacy", 6),
    "new": Case(NEW, "per-rank", 6),
    "old-two-ranks": Case(OLD, "legacy", 12, ranks=2),
    "new-two-ranks": Case(NEW, "per-rank", 12, ranks=2),
    "old-unversioned-two-ranks": Case(OLD, "unknown", 12, ranks=2, tag="main"),
    "new-unversioned-two-ranks": Case(NEW, "unknown", 12, ranks=2, tag="main"),
    # The one place where they part: the older gate has no queue shorter than two.
    "old-no-queue": Case(OLD, "legacy", 6, queue=0),
    "new-no-queue": Case(NEW, "per-rank", 4, queue=0),
}


@pytest.fixture(scope="module")
def bursts(cluster, operator, module_kube):
    """Every case runs at once, as a graph of its own."""
    objects = []
    for name, case in CASES.items():
        image = cluster.load(case.image, case.tag)
        ranks = ("--data-parallel-size", str(case.ranks))
        worker = mocker("aggregated", *graphs.SLOW, *ranks, gpus=0, image=image)
        limits = {"requestLimit": REQUEST_LIMIT, "queueLimit": case.queue}
        limits["maxNumBatchedTokens"] = 1024  # `InForce` holds only if the mocker registers it.
        objects += [
            graphs.policy(name, aggregated=limits),
            dgd(name, frontend(image=image), worker),
        ]
    module_kube.apply(*objects)
    for name in CASES:
        wait_for_condition(module_kube, POLICY, name, timeout=600)

    def overload(name):
        with cluster.expose(module_kube.namespace, f"{name}-frontend") as url:
            load.wait_until_serving(url)
            wait_for_condition(module_kube, POLICY, name, "InForce")
            return load.burst(url, BURST, RETRY_SECONDS, tokens=TOKENS)

    with ThreadPoolExecutor(len(CASES)) as threads:
        return {name: threads.submit(overload, name) for name in CASES}


@pytest.mark.parametrize("name", CASES)
def test_a_burst_gets_as_many_answers_as_the_limits_allow_and_529_for_the_rest(bursts, name):
    tally, answers = bursts[name].result(), CASES[name].answers

    assert (tally.answered, tally.rejected) == (answers, BURST - answers), tally


@pytest.mark.parametrize("name", CASES)
def test_the_status_names_the_dialect_and_says_what_is_lost(bursts, module_kube, name):
    case = CASES[name]

    policy = wait_for_condition(module_kube, POLICY, name, "InForce")

    (graph,) = policy["status"]["graphs"]
    assert [pool["dialect"] for pool in graph["pools"]] == [case.dialect]
    assert graph["pools"][0]["limits"]["maxNumBatchedTokens"] == {"value": 1024, "origin": "policy"}
    lost = [text for text in graph.get("findings", []) if "limit-not-expressible" in text]
    as_asked = case.answers == case.ranks * (REQUEST_LIMIT + case.queue)
    assert bool(lost) != as_asked, graph.get("findings")
