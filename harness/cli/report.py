"""`gradconform report`: reports from saved runs, with shards merged and different versions side by side."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from gradconform.cli import exit_codes
from gradconform.cli.outputs import add_output_options, annotate, check_outputs, write_outputs
from gradconform.core.errors import UsageError
from gradconform.reports.merge import differing_versions, merge
from gradconform.reports.runfile import read_run
from gradconform.reports.terminal import make_console, show_run
from gradconform.reports.text import one_line


def add_parser(subparsers: Any) -> None:
    """Register the command."""
    parser = subparsers.add_parser(
        "report",
        help="make reports from saved runs",
        description="Make reports from the files that `run --json` saves. The shards of one run are merged, "
        "and runs of different versions are shown side by side.",
        epilog="The exit code is the one that `run` would give for these results. It is 1 if a run is incomplete.",
    )
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN.json", help="a file that `run --json` saved")
    parser.add_argument("--partial", action="store_true", help="accept a run that was cut short, or lacks a shard")
    add_output_options(parser)
    parser.set_defaults(handler=report)


def report(args: argparse.Namespace) -> int:
    """Run the command."""
    check_outputs(args, args.runs)
    runs = [replace(run, accepted=args.partial) for run in merge(map(read_run, args.runs))]
    if args.json and len(runs) > 1:
        differences = ", ".join(differing_versions(runs[:2])) or "settings, commits, cases or results"
        raise UsageError(f"--json holds one run, but {runs[0].name} and {runs[1].name} differ in their {differences}")
    write_outputs(args, runs)
    console = make_console()
    for position, run in enumerate(runs):
        if len(runs) > 1:
            console.print("\n" * bool(position) + one_line(run.name), style="bold underline")
        show_run(console, run, verbose=args.verbose)
    if any(run.falls_short for run in runs):
        console.print("To accept part of a run, add --partial.")
    annotate(runs)
    return exit_codes.for_runs(runs)
