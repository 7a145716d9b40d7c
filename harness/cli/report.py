"""`gradconform report`: reports from saved runs, with shards merged and different versions side by side."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from gradconform.cli import exit_codes
from gradconform.cli.outputs import Reports, add_output_options
from gradconform.core.contract.errors import UsageError
from gradconform.reports.journal import held_by
from gradconform.reports.merge import differing_code, differing_versions, merge
from gradconform.reports.run import Run, plural
from gradconform.reports.runfile import read_run
from gradconform.reports.terminal import show_run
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
    reports = Reports(args, args.runs)
    runs = [replace(run, accepted=args.partial) for run in merge(map(read_run, args.runs))]
    edited = differing_code(runs)
    if args.json and len(runs) > 1:
        differences = ", ".join([*differing_versions(runs[:2]), *edited]) or "settings, commits, cases or results"
        raise UsageError(f"--json holds one run, but {runs[0].name} and {runs[1].name} differ in their {differences}")
    if older := held_by(reports.run_file):
        _refuse_to_lose(older, runs[0], args)
        runs = [runs[0].replacing(replace(older, earlier=older.earlier + runs[0].earlier))]
    reports.write(runs)
    console = reports.console()
    for position, run in enumerate(runs):
        if len(runs) > 1:
            console.print("\n" * bool(position) + one_line(run.name), style="bold underline")
        show_run(console, run, verbose=args.verbose)
    if edited:
        console.print(one_line(f"The runs are of different code, so they are not merged: {edited[0]} differs."))
    if any(run.falls_short for run in runs):
        console.print("To accept part of a run, add --partial.")
    reports.annotate(runs)
    return exit_codes.for_runs(runs)


def _refuse_to_lose(older: Run, merged: Run, args: argparse.Namespace) -> None:
    """`report` runs nothing, so it may replace only an earlier merge. Anything else was meant as an input."""
    new = {record.key: record for record in merged.records}
    is_merge = len(args.runs) > 1
    lost = [one for one in older.records if one.key not in new or not (is_merge or one == new[one.key])]
    if lost and len(older.shards) <= 1:
        raise UsageError(
            f"{args.json} cannot be written: it holds {plural(len(lost), 'result')} that the inputs lack. If you left "
            f"out the name of the file to write, add it. To replace {args.json}, delete it first."
        )
