"""What the status says of one real graph: under overload, under a limit, frozen and abandoned."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from e2e.cluster.kubectl import condition
from e2e.demo import live
from e2e.demo.live import GRAPH
from e2e.demo.story import cli
from e2e.harness import graphs, load, stalls
from e2e.harness.release import NAME
from e2e.host.wait import wait_until
from e2e.rig import rigs
from e2e.rig.replay import replay
from e2e.rig.score import between, fates
from e2e.rig.traffic import Traffic
from e2e.rig.workloads import Phase, Workload

# Sizes would replace the frontend in the middle of a test.
LIVE = {"mode": "Live", "ttft": "1s", "itl": "100ms", "bySize": False}
WINDOW = 15
"""The seconds that the offered rate and the shed share cover."""


def chat(replicas=1):
    frontend, worker = yaml.safe_load(live.DGD.read_text())["spec"]["components"]
    return graphs.dgd(GRAPH, frontend, stalls.stoppable(worker) | {"replicas": replicas})


@pytest.fixture(scope="module")
def kube(module_kube, operator):
    module_kube.apply(graphs.policy(GRAPH, tuning=LIVE), chat())
    graphs.wait_for_condition(module_kube, graphs.POLICY, GRAPH)
    graphs.wait_for_condition(module_kube, graphs.POLICY, GRAPH, "Tuning", reason="Holding")
    return module_kube


@pytest.fixture
def url(cluster, kube):
    with cluster.expose(kube.namespace, f"{GRAPH}-frontend") as exposed:
        load.wait_until_serving(exposed)
        yield exposed


def status(kube, *options):
    return cli("status", GRAPH, "--kubeconfig", kube.kubeconfig, "-n", kube.namespace, *options)


def status_json(kube):
    (graph,) = json.loads(status(kube, "-o", "json"))["graphs"]
    return graph


def report(kube):
    (graph,) = kube.get(graphs.POLICY, GRAPH)["status"]["tuning"]["graphs"]
    return graph


def reporting(kube, reason, timeout):
    def found():
        graph = report(kube)
        assert graph["reason"] == reason, graph
        return graph

    return wait_until(found, reason, timeout)


def steady(rate, seconds):
    phase = Phase("steady", seconds, Traffic(rate, 256, 48, 0.5))
    return Workload("steady", rigs.AGGREGATED, (phase,))


def sending(thread, workload, url):
    return thread.submit(asyncio.run, replay(workload, 0, [url], graphs.MODEL))


def test_the_figures_follow_an_overload_and_its_end(kube, url):
    workload, reports = steady(9, 45), {}
    with ThreadPoolExecutor(1) as thread:
        start, sent = time.monotonic(), sending(thread, workload, url)
        for second in range(4, 45, 3):
            time.sleep(max(start + second - time.monotonic(), 0))
            reports[time.monotonic() - start] = report(kube)
        row, shown = kube("get", "dap", GRAPH), status_json(kube)
        every = fates(workload, sent.result()["requests"])
    print(row, status(kube), sep="\n")

    compared = []
    for at, graph in reports.items():
        (model,), recent = graph["models"], between(every, at - WINDOW, at)
        offered, shed = len(recent) / WINDOW, sum(not f.admitted for f in recent) / len(recent)
        print(
            f"{at:2.0f} s: {graph['reason']}, {model['offered']:.1f}/s, {model['shedShare']:.0%} "
            f"shed, {graph.get('desiredReplicas')}. Clients: {offered:.1f}/s, {shed:.0%} shed"
        )
        if at >= WINDOW + 6:
            compared.append((graph, model, offered, shed))
    assert len(compared) >= 3
    for graph, model, offered, shed in compared:
        assert graph["reason"] == "Shedding"
        assert model["offered"] == pytest.approx(offered, rel=0.25)
        assert model["shedShare"] == pytest.approx(shed, abs=0.15)
    # A slow first request can pass for an unreachable objective, which delays the demand.
    demands = [graph["desiredReplicas"] for graph, *_ in compared if "desiredReplicas" in graph]
    assert demands
    assert all(demand["worker"] > 1 for demand in demands)
    assert (shown["current"], shown["operator"]["running"]) == (True, True)
    assert shown["live"]["ageSeconds"] <= 30
    assert "onTimeShare" in shown["live"]["models"][0]
    assert all(word in row for word in ("ON TIME", "Shedding", "/s", "%"))

    def calm():
        (model,) = report(kube)["models"]
        assert (model["offered"], model["shedShare"]) == (0, 0)
        return True

    wait_until(calm, "the figures of an idle graph", timeout=WINDOW + 10)


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_frozen_worker_is_named_and_leaves_service(kube, url, replicas):
    selector = graphs.selector(GRAPH, "worker")
    kube.apply(chat(replicas))
    graphs.wait_for_condition(kube, graphs.DGD, GRAPH)
    wait_until(lambda: len(kube.ready_pods(selector)) == replicas, "the workers")
    worker, pods = stalls.Worker(kube, selector), graphs.pod_names(kube, GRAPH, "worker")

    with load.Traffic(url, clients=4, pause=0.5, timeout=5) as traffic:
        traffic.wait_for_answers(12)
        with worker.stopped():
            frozen = time.monotonic()
            message = reporting(kube, "WorkerUnresponsive", timeout=30)["message"]
            named = time.monotonic() - frozen
            wait_until(lambda: len(kube.ready_pods(selector)) < replicas, "its leaving", timeout=35)
            left = time.monotonic() - frozen
            still = report(kube)["reason"]
            if replicas > 1:
                traffic.wait_for_answers(4)
        wait_until(lambda: report(kube)["reason"] != "WorkerUnresponsive", "its return", timeout=30)
        wait_until(lambda: len(kube.ready_pods(selector)) == replicas, "its readiness")
        traffic.wait_for_answers(4)

    print(f"Named after {named:.1f} s, unready after {left:.1f} s: {message}\n{traffic.tally!r}")
    assert named <= 15
    assert {pod for pod in pods if pod in message} == {worker.pod}
    assert still == "WorkerUnresponsive"
    containers = kube.get("pod", worker.pod)["status"]["containerStatuses"]
    assert [container["restartCount"] for container in containers] == [0]


def test_with_no_operator_the_status_says_so(kube, operator):
    graphs.wait_for_condition(kube, graphs.DGD, GRAPH)

    def abandoned():
        graph = status_json(kube)
        assert graph["operator"]["running"] is False, graph["operator"]
        return graph

    replicas = operator.kube.get("deployment", NAME)["spec"]["replicas"]
    operator.kube("scale", f"deployment/{NAME}", "--replicas=0")
    try:
        graph, text = wait_until(abandoned, "word that no operator runs", timeout=60), status(kube)
        wait_until(lambda: not operator.pods(), "the operator to stop")
    finally:
        operator.kube("scale", f"deployment/{NAME}", f"--replicas={replicas}")
        cli("ping", "--timeout=300", env={"KUBECONFIG": str(kube.kubeconfig)})

    print(text)
    assert text.startswith("No operator is running")
    assert all(words in text for words in ("unknown, was Serving", "Live: unknown, was", " ago"))
    assert not graph["current"]
    assert graph["live"]["ageSeconds"] > 0
    wait_until(lambda: status_json(kube)["operator"]["running"], "the operator's return")


def test_refusals_by_a_limit_are_blamed_on_that_limit(cluster, operator):
    # A graph of its own starts with the limit, which is quicker than a rollout.
    with cluster.kubectl.new_namespace("e2e") as kube:
        limits = {"requestLimit": 8, "queueLimit": 2}
        # A wait in the gate's queue can miss a `ttft` of 1 s, and then Live refuses some too.
        tuning = LIVE | {"ttft": "5s"}
        kube.apply(graphs.policy(GRAPH, tuning=tuning, defaults=limits), chat())
        graphs.wait_for_condition(kube, graphs.POLICY, GRAPH)
        graphs.wait_for_condition(kube, graphs.POLICY, GRAPH, "Tuning", reason="Holding")
        with (
            cluster.expose(kube.namespace, f"{GRAPH}-frontend") as url,
            ThreadPoolExecutor(1) as thread,
        ):
            load.wait_until_serving(url)
            sent = sending(thread, steady(5, 25), url)
            time.sleep(20)
            graph = reporting(kube, "RefusedByLimit", timeout=10)
            text, tuning = status(kube), condition(kube.get(graphs.POLICY, GRAPH), "Tuning")
            sent.result()

    print(text)
    assert "requestLimit" in graph["message"]
    assert graph["models"][0]["refusedBy"]["limit"] > 0.5
    assert tuning["reason"] == "RefusedByLimit"
    assert "refused by a worker's limits" in text
