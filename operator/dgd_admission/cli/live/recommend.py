"""`dgd-admission recommend`: the limits that the tuner would choose, and why. It writes nothing."""

import argparse
import json
from dataclasses import asdict, replace
from datetime import UTC, datetime

import yaml

from dgd_admission.admission.choose import adviser
from dgd_admission.admission.plan import make_plan
from dgd_admission.admission.served import objective_of
from dgd_admission.api.names import POLICY_API_VERSION, POLICY_KIND, Json
from dgd_admission.api.parse import PolicyError, parse_policy
from dgd_admission.api.policy import Policy, PolicyRef, Tuning, TuningMode
from dgd_admission.api.status import GraphStatus, PolicyStatus
from dgd_admission.api.tuning_status import GraphAdvice
from dgd_admission.cli import cluster
from dgd_admission.cli.errors import EXIT_OK, EXIT_UNUSABLE, CommandError
from dgd_admission.cli.live.thresholds import models_table
from dgd_admission.cli.options import add_output_argument
from dgd_admission.cli.stored import policies_of, stored_graph, stored_policies
from dgd_admission.cli.terminal import paint, printable, table
from dgd_admission.clients import prometheus_settings
from dgd_admission.clients.kube.api import Api, ApiError
from dgd_admission.clients.kube.kinds import DGD
from dgd_admission.clients.prometheus import Prometheus
from dgd_admission.controller.reconcile.ownership import fetch_pods
from dgd_admission.controller.tuner.evaluation import evaluate
from dgd_admission.graph.model import Graph


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "With a Prometheus URL the advice is worked out here, and needs neither the operator nor "
        "a policy. Without one, the operator's latest advice is shown."
    )
    add = parser.add_argument
    add("name", nargs="?", metavar="DGD", help="only this DGD (default: all with an objective)")
    add("--ttft", metavar="DURATION", help="the longest time to first token, such as 1s")
    add("--itl", metavar="DURATION", help="the longest mean inter-token latency, such as 100ms")
    add_output_argument(parser)
    cluster.add_arguments(parser)
    prometheus_settings.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    settings = prometheus_settings.PrometheusSettings.from_args(args)
    if settings is None and (args.ttft or args.itl):
        raise CommandError("--ttft and --itl need --prometheus-url")
    prometheus = Prometheus(settings) if settings else None
    reports = cluster.with_cluster(args, lambda api, space: _gather(api, space, prometheus, args))
    if args.output == "json":
        graphs = [report.model_dump(mode="json", by_alias=True) for report in reports]
        print(json.dumps({"graphs": graphs}, indent=2))
    else:
        print("\n\n".join(map(text_of, reports)))
    return EXIT_UNUSABLE if any(report.reason.needs_attention for report in reports) else EXIT_OK


async def _gather(
    api: Api, namespace: str, prometheus: Prometheus | None, args: argparse.Namespace
) -> list[GraphAdvice]:
    dgds = [d for d in await api.list(DGD, namespace) if args.name in (None, d["metadata"]["name"])]
    if not dgds:
        named = f" named {args.name}" if args.name else ""
        raise CommandError(f"there is no DGD{named} in namespace {namespace}")
    try:
        stored = await stored_policies(api, namespace)
    except ApiError as error:
        if not error.not_found:
            raise
        stored = {}
    reports = []
    for dgd in dgds:
        try:
            graph = await stored_graph(api, dgd)
            reports.append(await _advice(api, graph, stored, prometheus, args))
        except PolicyError as error:
            raise CommandError(f"{dgd['metadata']['name']}: {error}") from error
    if not any(reports):
        raise CommandError(
            "there is no objective: give --ttft or --itl, or set spec.tuning in a policy"
            if prometheus
            else "the operator has no advice yet: set spec.tuning in a policy, or give "
            "--prometheus-url with --ttft or --itl"
        )
    return [report for report in reports if report]


async def _advice(
    api: Api,
    graph: Graph,
    stored: dict[PolicyRef, Json],
    prometheus: Prometheus | None,
    args: argparse.Namespace,
) -> GraphAdvice | None:
    ranked = policies_of(graph, stored.values())
    policy = adviser(ranked) or next(iter(ranked), None)
    raw = stored[policy.ref] if policy else {}
    status = PolicyStatus.model_validate(raw["status"]) if raw.get("status") else None
    if prometheus is None:
        graphs = status.tuning.graphs if status and status.tuning else ()
        return next((report for report in graphs if _is_of(report, graph)), None)
    policy = _with_objective(graph, raw, args)
    if policy is None:
        return None
    results = status.graphs if status else ()
    pods = await fetch_pods(api, graph.namespace, graph.name)
    policies = (policy, *(each for each in ranked if each.ref != policy.ref))
    decision = await evaluate(
        prometheus,
        replace(make_plan(graph, policies, preview=True), tuning_policy=policy),
        pods,
        datetime.now(UTC),
        may_apply=False,
        result=next((result for result in results if _is_of(result, graph)), None),
    )
    return decision.report


def _is_of(report: GraphAdvice | GraphStatus, graph: Graph) -> bool:
    return report.name == graph.name and report.namespace in (None, graph.namespace)


def _for_one_graph(written: Json, graph: Graph) -> Json:
    """Reduces classes and models to the strictest objective, as limits cannot tell them apart."""
    rest = {key: value for key, value in written.items() if key not in ("classes", "models")}
    if written.get("mode") != TuningMode.LIVE or rest == written:
        return written
    halves = asdict(objective_of(graph, Tuning.model_validate(written)))
    return rest | {half: f"{value:.9f}s" for half, value in halves.items() if value}


def _with_objective(graph: Graph, policy: Json, args: argparse.Namespace) -> Policy | None:
    """Returns the graph's policy, or an empty policy, with the flags overriding its objective."""
    spec = policy.get("spec") or {"target": {"name": graph.name}}
    flags = {name: value for name in ("ttft", "itl") if (value := getattr(args, name))}
    tuning = _for_one_graph(spec.get("tuning") or {}, graph) | flags
    if not (tuning.get("ttft") or tuning.get("itl")):
        return None
    return parse_policy(
        {
            "apiVersion": POLICY_API_VERSION,
            "kind": policy.get("kind", POLICY_KIND),
            "metadata": policy.get("metadata") or {"name": graph.name},
            "spec": {**spec, "tuning": tuning},
        }
    )


def text_of(report: GraphAdvice) -> str:
    lines = [f"{paint(f'{report.name}: {report.reason}', 'bold')}: {printable(report.message)}"]
    if seen := report.evidence:
        lines.append(
            f"Last {seen.window_seconds} s: {seen.offered} requests a second, "
            f"{seen.input_tokens:.0f} tokens in and {seen.output_tokens:.0f} out, "
            f"mean TTFT {seen.mean_ttft_seconds} s, mean ITL {seen.mean_itl_seconds} s"
        )
    outcomes = {"now (estimated)": report.observed, "predicted": report.predicted}
    rows = [[k, f"{v.goodput:.2f}", f"{v.rejected_share:.0%}"] for k, v in outcomes.items() if v]
    if rows:
        lines += ["", table(["", "GOODPUT/S", "REJECTED"], rows)]
    if report.pools:
        lines += ["", *(printable(f"{pool.component}: {pool.basis}") for pool in report.pools)]
        limits = {
            pool.component: pool.model_dump(by_alias=True, exclude={"component", "basis"})
            for pool in report.pools
        }
        snippet = yaml.safe_dump({"components": limits}, default_flow_style=None, sort_keys=False)
        lines += ["", "For the policy's spec:", snippet.rstrip()]
    if report.models:
        lines += ["", models_table(report.models)]
    if report.desired_replicas:
        needs = ", ".join(f"{pool} {count}" for pool, count in report.desired_replicas.items())
        lines += ["", f"Replicas for this load: {printable(needs)}"]
    if report.hints:
        lines += ["", *(f"Also: {printable(hint)}" for hint in report.hints)]
    return "\n".join(lines)
