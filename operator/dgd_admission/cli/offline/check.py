"""`dgd-admission check`: the findings in manifests, with no cluster."""

import argparse

from dgd_admission.cli.offline import inputs, output
from dgd_admission.cli.offline.review import review
from dgd_admission.cli.options import add_output_argument


def configure(parser: argparse.ArgumentParser) -> None:
    inputs.add_arguments(parser)
    add_output_argument(parser, "github")
    parser.epilog = "Exit 0: no error. 1: an error finding. 2: input that cannot be read."


def run(args: argparse.Namespace) -> int:
    result = review(inputs.read_inputs(args.files, args.namespace), args.runtime_version)
    if args.output == "json":
        output.print_json(result)
    elif args.output == "github":
        output.print_annotations(result)
    else:
        for graph in result.graphs:
            for line in output.finding_lines(graph):
                print(line)
    output.print_problems(result)
    if args.output != "json":
        print(output.summary(result))
    return result.exit_code
