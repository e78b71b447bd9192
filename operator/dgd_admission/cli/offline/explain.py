"""`dgd-admission explain`: the limits that each pool gets, and where each comes from."""

import argparse
import textwrap
from collections.abc import Iterator

from dgd_admission.admission.dialects import Defaults
from dgd_admission.admission.obstacles import Obstacle, can_protect
from dgd_admission.admission.plan import Plan, PoolPlan
from dgd_admission.admission.served import objectives_in, possible_models, serving_pools
from dgd_admission.admission.wanted import policy_field
from dgd_admission.api.limits import GATE_LIMITS, SCOPES, UNSET, Limit, Origin
from dgd_admission.cli.offline import inputs, output
from dgd_admission.cli.offline.load import read_inputs
from dgd_admission.cli.offline.review import Reviewed, review
from dgd_admission.cli.options import add_output_argument
from dgd_admission.cli.terminal import counted, paint, printable, table


def configure(parser: argparse.ArgumentParser) -> None:
    inputs.add_arguments(parser)
    add_output_argument(parser)
    parser.epilog = "The exit code and the JSON output are the same as for `check`."


def run(args: argparse.Namespace) -> int:
    result = review(read_inputs(args.files, args.namespace, args.exclude), args.runtime_version)
    output.print_review(result, args.output, lambda g: (f"{each}\n" for each in _sections(g)))
    return result.exit_code


def _sections(reviewed: Reviewed) -> Iterator[str]:
    graph, policy = reviewed.plan.graph, reviewed.plan.policy
    governed = f"policy {printable(str(policy.ref))}" if policy else "no policy"
    if reviewed.plan.audits:
        governed += " (Audit: this is what it would set)"
    name = paint(printable(f"{graph.namespace}/{graph.name}"), "bold")
    at = reviewed.manifest.file_place
    yield f"{name} in {printable(f'{at}{at.remark}')}, {governed}"
    for pool in reviewed.plan.pools:
        yield textwrap.indent("\n".join(_pool_lines(pool)), "  ")
    if not reviewed.plan.pools:
        yield "  It has no workers."
    if reviewed.plan.live:
        yield textwrap.indent("\n".join(map(printable, _live_lines(reviewed.plan))), "  ")
        yield textwrap.indent("\n".join(_objective_lines(reviewed.plan)), "  ")
    if reviewed.findings:
        yield "\n".join(output.finding_lines(reviewed))


def _live_lines(plan: Plan) -> Iterator[str]:
    routed = ", ".join(sorted(plan.routed))
    if not plan.obstacles:
        router = f", for which {routed} gets the kv router" if routed else ""
        yield f"Live meets the objective by the frontends' thresholds{router}."
        return
    yield from dict.fromkeys(map(_shortfall, plan.obstacles))
    pools = serving_pools(plan.graph)
    if protected := [each.name for each in pools if can_protect(plan.graph, each, plan.obstacles)]:
        yield f"Live meets the objective in {', '.join(protected)}, by the frontends' thresholds."
    if routed:
        yield f"Live gives {routed} the kv router."


def _shortfall(obstacle: Obstacle) -> str:
    cannot = "cannot" if obstacle.certain else "may be unable to"
    where, rule = obstacle.pool or "any pool", obstacle.finding.rule
    if not (obstacle.reported and obstacle.latencies):
        return f"Live {cannot} protect {where} [{rule}]."
    what = f"`{min(obstacle.latencies)}`" if len(obstacle.latencies) == 1 else "the objective"
    return f"Live {cannot} meet {what} in {where} [{rule}]."


def _objective_lines(plan: Plan) -> Iterator[str]:
    if not ((policy := plan.tuning_policy) and (tuning := policy.live)):
        return
    objectives, rows = objectives_in(plan.graph, tuning), []
    for model in possible_models(plan.graph, tuning):
        name = printable(model) if model else "any other" if tuning.models else "any"
        by_class = {each.name: each.objective for each in objectives.classes_for(model)}
        for class_name, each in (by_class or {"all": objectives.strictest_for(model)}).items():
            rows.append([name, class_name, _duration(each.ttft), _duration(each.itl)])
    source = f"{policy.ref}: spec.tuning.percentile" if tuning.percentile else "the default"
    yield printable(f"{objectives.percentile:g}% of the admitted requests must meet it ({source}):")
    yield table(["MODEL", "CLASS", "TTFT", "ITL"], rows)


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "not set"
    return f"{seconds:g}s" if seconds >= 1 else f"{1000 * seconds:g}ms"


def _pool_lines(pool: PoolPlan) -> Iterator[str]:
    ranks = counted(pool.ranks, "rank") if pool.ranks else "ranks unknown"
    name = paint(printable(pool.component.name), "bold")
    yield f"{name}: role {pool.role}, backend {pool.backend}, dialect {pool.dialect}, {ranks}"
    rows = [
        [limit, _value(pool, limit), pool.limits[limit].origin, SCOPES[limit], _set_by(pool, limit)]
        for limit in Limit
    ]
    yield table(["LIMIT", "VALUE", "ORIGIN", "COUNTED", "POLICY"], rows)
    if any(pool.limits[limit] == UNSET for limit in GATE_LIMITS):
        if pool.runtime.defaults == Defaults.UNKNOWN:
            yield paint("The gate's defaults depend on the version: try --runtime-version.", "dim")
        else:
            yield paint(f"The gate's defaults: {pool.runtime.defaults}.", "dim")


def _value(pool: PoolPlan, limit: Limit) -> str:
    value, origin = pool.limits[limit]
    if value is not None:
        return str(value)
    return "not set" if origin == Origin.DEFAULT and limit not in pool.unread else "unknown"


def _set_by(pool: PoolPlan, limit: Limit) -> str:
    if ceiling := pool.capped.get(limit):
        return printable(f"{ceiling.policy}: spec.maximum.{limit}")
    policy, worker, origin = pool.policy, pool.component.worker, pool.limits[limit].origin
    if not (policy and worker) or origin not in (Origin.POLICY, Origin.DERIVED):
        return ""
    field = policy_field(policy, pool.component.name, worker, limit)
    return printable(f"{policy.ref}: {field}" if field else str(policy.ref))
