"""Options that several commands have."""

import argparse


def add_output_argument(parser: argparse.ArgumentParser, *more_formats: str) -> None:
    parser.add_argument(
        "-o",
        "--output",
        choices=["text", "json", *more_formats],
        default="text",
        help="the output format (default: text)",
    )
