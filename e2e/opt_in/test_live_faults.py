"""`Live` on a cluster with two frontends, where a worker is cold, slow or short of room."""

import asyncio
import contextlib
import json
import re
import statistics
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import pytest
import yaml

from dgd_admission.admission.live import ADMIN_PORT
from e2e.demo.live import DGD, GRAPH
from e2e.harness import graphs, load, metrics, stalls
from e2e.host.wait import wait_until
from e2e.rig import rigs
from e2e.rig.replay import replay
from e2e.rig.score import ON_TIME, between, fates, on_time, settle_seconds
from e2e.rig.traffic import Objective, Traffic
from e2e.rig.workloads import Phase, Workload

pytestmark = pytest.mark.usefixtures("operator")


def test_a_slow_first_request_causes_no_refusal_at_low_load(cluster, kube):
    pool = rigs.Workers("aggregated", speedup=1, blocks=50_000)
    rig = replace(rigs.SMALL_DENSE, pools=(pool,))
    calm = Workload("calm", rig, (Phase("calm", 50, Traffic(1.2, 7000, 200, sigma=0.7)),))

    with live_graph(cluster, kube, rig, mocker(pool)) as doors, ThreadPoolExecutor() as threads:
        with stalls.Worker(kube, graphs.selector(GRAPH, pool.role)).stopped():
            sending = threads.submit(load.burst, doors.urls[0], 1, tokens=8, prompt_tokens=32)
            time.sleep(1)
        (first,) = sending.result()
        time.sleep(2)  # The loop sees that request alone.
        every, _ = send(kube, calm, doors)

    print(f"The first request took {first.seconds:.2f} s. Then: {counts(every)}")
    assert first.outcome == load.Outcome.ANSWERED
    assert first.seconds > 0.9
    assert refused(every) == 0
    assert on_time(every) == 1


def test_the_objective_is_met_again_after_a_slow_spell(cluster, kube):
    slow, recovered, end, pause = 20, 60, 120, 0.12
    rig = replace(rigs.AGGREGATED, objective=Objective(ttft=1, itl=0.06))
    overload = Workload("overload", rig, (Phase("overload", end, Traffic(7, 256, 48, 0.5)),))
    _, component = yaml.safe_load(DGD.read_text())["spec"]["components"]

    with live_graph(cluster, kube, rig, component) as doors, ThreadPoolExecutor() as threads:
        worker = stalls.Worker(kube, graphs.selector(GRAPH, "worker"))

        def spell():
            time.sleep(slow)
            worker.stutter(pause, recovered - slow)

        slowing = threads.submit(spell)
        every, reports = send(kube, overload, doors)
        slowing.result()

    settled = settle_seconds(every, recovered, end)
    unreachable = {at: r["message"] for at, r in reports.items() if r["reason"] == "OutOfReach"}
    for start in range(0, end, 10):
        print(f"From {start} s: {counts(between(every, start, start + 10))}")
    print(f"On time {settled:.1f} s after the spell. OutOfReach at {list(unreachable)} s:")
    print(*dict.fromkeys(unreachable.values()), sep="\n")
    assert all(refused(between(every, at, at + 10)) for at in range(recovered, end, 10))
    assert settled <= 20
    assert on_time(between(every, recovered + 20, end)) >= ON_TIME
    assert {r["reason"] for at, r in reports.items() if at >= recovered + 20} == {"Shedding"}
    advice = [message for at, message in unreachable.items() if slow < at <= recovered]
    assert advice
    assert int(re.findall(r"Set `itl: (\d+)ms`", advice[-1])[0]) > 1000 * pause


def test_a_full_decode_pool_refuses_before_the_prefill_and_asks_for_decode_pods(cluster, kube):
    rig = rigs.DISAGGREGATED
    overload = Workload("overload", rig, (Phase("overload", 80, Traffic(11.5, 256, 48, 0.5)),))

    with live_graph(cluster, kube, rig, *map(mocker, rig.pools)) as doors:
        for url in doors.urls:
            load.wait_until_serving(url)
        before = prefills(kube)
        every, reports = send(kube, overload, doors)
        wasted = prefills(kube) - before - sum(fate.admitted for fate in every)

    desired = reports[max(reports)].get("desiredReplicas")
    print(f"{counts(every)}. {wasted:.0f} were refused after their prefill. Desired: {desired}")
    assert 0 <= wasted < refused(every) / 2
    assert on_time(between(every, 10, overload.seconds)) >= ON_TIME
    assert desired["prefill"] == 1
    assert desired["decode"] > 1


def mocker(pool):
    cache = ("--block-size", "16", "--num-gpu-blocks-override", str(pool.blocks))
    speed = ("--max-num-seqs", str(rigs.MAX_NUM_SEQS), "--speedup-ratio", str(pool.speedup))
    return graphs.mocker(pool.role, *cache, *speed)


class Doors(NamedTuple):
    urls: list[str]
    admin_urls: list[str]


@contextlib.contextmanager
def live_graph(cluster, kube, rig, *workers):
    """Gives the addresses of its two frontends, which have had no request yet."""
    goal = {half: f"{1000 * seconds:g}ms" for half, seconds in vars(rig.objective).items()}
    kube.apply(
        # Sizes would replace the frontends, whose addresses the tests keep.
        graphs.policy(GRAPH, tuning={"mode": "Live", "bySize": False, **goal}),
        graphs.dgd(GRAPH, graphs.frontend(replicas=2), *map(stalls.stoppable, workers)),
    )
    graphs.wait_for_condition(kube, graphs.POLICY, GRAPH)
    graphs.wait_for_condition(kube, graphs.POLICY, GRAPH, "Tuning", reason="Holding")
    addresses = [p["status"]["podIP"] for p in kube.ready_pods(graphs.selector(GRAPH, "frontend"))]
    with contextlib.ExitStack() as stack:
        urls, admin_urls = (
            [stack.enter_context(cluster.expose_address(address, port)) for address in addresses]
            for port in (8000, ADMIN_PORT)
        )
        wait_until(lambda: all(get(f"{url}/v1/models")["data"] for url in urls), "the model")
        yield Doors(urls, admin_urls)


def send(kube, workload, doors):
    """Prints each second, and returns the requests' fates and the graph's status by second."""
    reports, thresholds = {}, {}
    with ThreadPoolExecutor(1) as thread:
        start = time.monotonic()
        sending = thread.submit(asyncio.run, replay(workload, 0, doors.urls, graphs.MODEL))
        for second in range(int(workload.seconds)):
            time.sleep(max(start + second - time.monotonic(), 0))
            (reports[second],) = kube.get(graphs.POLICY, GRAPH)["status"]["tuning"]["graphs"]
            thresholds[second] = get(f"{doors.admin_urls[second % 2]}/busy_threshold")["thresholds"]
        requests = sending.result()["requests"]
    every = fates(workload, requests)
    for second, report in reports.items():
        limits = [v for model in thresholds[second] for k, v in model.items() if "threshold" in k]
        print(f"{second:3} s", report["reason"], limits, counts(between(every, second, second + 1)))
    print(f"The latest request was sent {max(r['lag'] for r in requests):.2f} s late")
    assert not [fate for fate in every if fate.outcome == "failed"]
    return every, reports


def counts(some):
    text = f"{len(some)} sent, {refused(some)} refused, {sum(fate.met for fate in some)} on time"
    if done := [fate for fate in some if fate.outcome == "done"]:
        ttft, itl = statistics.mean(f.ttft for f in done), statistics.mean(f.itl for f in done)
        text += f", ttft {1000 * ttft:.0f} ms, itl {1000 * itl:.0f} ms"
    return text


def refused(some):
    return sum(not fate.admitted for fate in some)


def prefills(kube):
    (pod,) = graphs.pod_names(kube, GRAPH, "prefill")
    page = kube(
        "get", "--raw", f"/api/v1/namespaces/{kube.namespace}/pods/{pod}:9090/proxy/metrics"
    )
    return metrics.total(page, "dynamo_component_requests_total", dynamo_endpoint="generate")


def get(url):
    with urllib.request.urlopen(url, timeout=30) as response:
        return json.load(response)
