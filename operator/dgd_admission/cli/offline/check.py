"""`dgd-admission check`: the findings in manifests, with no cluster."""

import argparse

from dgd_admission.admission.protection import unprotected_pools
from dgd_admission.cli.offline import inputs, output
from dgd_admission.cli.offline.load import read_inputs
from dgd_admission.cli.offline.notices import POLICY_UNCERTAIN, POOL_UNCERTAIN
from dgd_admission.cli.offline.review import review
from dgd_admission.cli.options import add_output_argument


def configure(parser: argparse.ArgumentParser) -> None:
    inputs.add_arguments(parser)
    add_output_argument(parser, "github")
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")
    parser.add_argument(
        "--require-limits",
        action="store_true",
        help="fail unless every pool has a limit or `tuning.mode: Live`",
    )
    parser.epilog = "Exits with 1 on an error finding, 2 on unreadable input, and otherwise 0."


def run(args: argparse.Namespace) -> int:
    result = review(read_inputs(args.files, args.namespace, args.exclude), args.runtime_version)
    result.strict = args.strict
    if args.require_limits:
        result.make_errors(POLICY_UNCERTAIN | POOL_UNCERTAIN)
        for graph in result.graphs:
            for finding in unprotected_pools(graph.plan):
                graph.add(finding)
    output.print_review(result, args.output, output.finding_lines)
    return result.exit_code
