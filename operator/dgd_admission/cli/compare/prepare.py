"""Sets up a comparison, and reports every problem that shows before a pod is restarted."""

import argparse
from collections.abc import Callable, Iterable

import aiohttp

from dgd_admission.admission.objectives import Objective
from dgd_admission.admission.served import objective_of, objectives_in
from dgd_admission.api.meta import Key
from dgd_admission.api.policy import Policy
from dgd_admission.cli.compare import arms
from dgd_admission.cli.compare.aiperf import Aiperf, find_program
from dgd_admission.cli.compare.experiment import MIN_REQUESTS, Experiment
from dgd_admission.cli.compare.override import PolicyOverride, overridden_policy
from dgd_admission.cli.compare.report.comparison import SIDES, Comparison
from dgd_admission.cli.compare.report.figures import Workload
from dgd_admission.cli.errors import CommandError
from dgd_admission.cli.stored import policies_of, stored_graph, stored_policies
from dgd_admission.clients.kube.api import Api
from dgd_admission.clients.kube.kinds import DGD
from dgd_admission.clients.prometheus import Prometheus
from dgd_admission.clients.prometheus_settings import PrometheusSettings
from dgd_admission.graph.model import Graph

_HTTP_SECONDS = 20


async def prepare(
    api: Api, key: Key, args: argparse.Namespace, log: Callable[[str], None]
) -> Experiment:
    files = {side: arms.read_policy(getattr(args, side)) for side in SIDES}
    dgd, stored = await api.get(DGD, *key), await stored_policies(api, key.namespace)
    if dgd is None:
        raise CommandError(f"there is no DGD {key.name} in namespace {key.namespace}")
    if busy := overridden_policy([p for ref, p in stored.items() if ref.namespace], key.name):
        raise CommandError(
            f"another comparison overrides policy {busy['metadata']['name']}; if it was killed, "
            f"run `dgd-admission compare {key.name} --restore`"
        )
    graph = await stored_graph(api, dgd)
    policies = policies_of(graph, stored.values())
    current = next(iter(policies), None)
    settings = {s: arms.setting(getattr(args, s), files[s], graph, policies) for s in SIDES}
    stating = [policy for policy in (*files.values(), *policies) if policy]
    workload = _workload(args, (_objective(policy, graph, args.model) for policy in stating))
    program, model = find_program(args.aiperf), await _model(args.url, args.model)
    prometheus = PrometheusSettings.from_args(args)
    return Experiment(
        graph,
        settings,
        Comparison(*key, {side: setting.arm for side, setting in settings.items()}, workload),
        PolicyOverride.of(api, key, current),
        Aiperf(program, args.url, model, args.tokenizer or model, args.aiperf_arg),
        Prometheus(prometheus) if prometheus else None,
        args.rollout_timeout,
        log,
    )


def _objective(policy: Policy, graph: Graph, model: str | None) -> Objective:
    """Returns the strictest class's objective, because a URL does not identify its frontend."""
    if not (tuning := policy.live):
        return Objective.stated_in(policy.spec.tuning) if policy.spec.tuning else Objective()
    if model:
        return objectives_in(graph, tuning).strictest_for(model)
    return objective_of(graph, tuning)


def _workload(args: argparse.Namespace, stated: Iterable[Objective]) -> Workload:
    ttft, itl = args.ttft, args.itl
    for objective in stated:
        if not (ttft or itl):
            ttft, itl = objective.ttft, objective.itl
    if not (ttft or itl):
        raise CommandError("goodput needs an objective: give --ttft, --itl or both")
    rates = [args.rate or (args.saturation and args.saturation / 2), args.saturation]
    if args.duration < 1 or any(rate and rate * args.duration < MIN_REQUESTS for rate in rates):
        raise CommandError(f"a run would measure under {MIN_REQUESTS} requests; raise --duration")
    lengths = args.input_tokens, args.output_tokens
    return Workload(*lengths, args.warmup, args.duration, args.seed, ttft, itl)


async def _model(url: str, chosen: str | None) -> str:
    if chosen:
        return chosen
    timeout = aiohttp.ClientTimeout(total=_HTTP_SECONDS)
    try:
        async with (
            aiohttp.ClientSession(timeout=timeout, raise_for_status=True) as session,
            session.get(f"{url}/v1/models", allow_redirects=False) as response,
        ):
            served = [str(model["id"]) for model in (await response.json())["data"]]
    except (aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError) as error:
        raise CommandError(
            f"--url lists no models ({str(error) or 'timeout'}); is it the frontend?"
        ) from None
    if len(served) != 1:
        raise CommandError(f"the frontend serves {', '.join(served) or 'no model'}; give --model")
    return served[0]
