"""`gradconform diff`: what changed between two saved runs."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from gradconform.cli import exit_codes
from gradconform.core.contract.errors import UsageError
from gradconform.reports.compare import compare
from gradconform.reports.green import Standing, standing
from gradconform.reports.run import plural
from gradconform.reports.runfile import read_run
from gradconform.reports.terminal import make_console, show_comparison
from gradconform.reports.text import one_line


def add_parser(subparsers: Any) -> None:
    """Register the command."""
    parser = subparsers.add_parser(
        "diff",
        help="compare two saved runs",
        description="Compare two files that `run --json` saved. List the regressions, the fixes and the package "
        "versions that changed, and suggest a `bisect` command to find the cause.",
        epilog="The exit code is 0 if there is no regression, 1 if there is one or the new run is incomplete, "
        "and 2 if the usage is wrong, the runs have no result in common, or the new one checked nothing.",
    )
    parser.add_argument("old", type=Path, metavar="OLD.json", help="the earlier run")
    parser.add_argument("new", type=Path, metavar="NEW.json", help="the later run")
    parser.add_argument("--partial", action="store_true", help="accept a new run that was cut short, or lacks a shard")
    parser.add_argument(
        "--faults-only",
        action="store_true",
        help="accept a pass that became inconclusive or unsupported, and an error that changed its type",
    )
    parser.set_defaults(handler=diff)


def diff(args: argparse.Namespace) -> int:
    """Run the command."""
    old, new = read_run(args.old), read_run(args.new)
    comparison = compare(old, new, faults_only=args.faults_only)
    if not (comparison.shared or comparison.regressions):
        raise UsageError(f"{args.old} and {args.new} have no case and backend in common, so nothing can be compared")
    notices = [f"{path}: {notice}" for path, run in ((args.old, old), (args.new, new)) for notice in run.gaps]
    if old.settings != new.settings:
        notices.append(f"The settings differ, which can change a verdict: {old.settings} -> {new.settings}")
    console = make_console()
    for notice in notices:
        console.print(f"{one_line(notice)}\n", style="yellow")
    show_comparison(console, comparison)
    # A shard is complete enough to compare with the same shard of the old run.
    is_same_part = new.shards == old.shards and not (new.running or new.unfinished)
    new = replace(new, accepted=args.partial or is_same_part)
    if new.falls_short:
        console.print("The new run is incomplete. To accept that, add --partial.")
    regressed = {change.new.key for change in comparison.regressions}
    if old_faults := sum(record.unexpected and record.key not in regressed for record in new.records):
        console.print(f"The new run has {plural(old_faults, 'unexpected result')} that `diff` does not count.")
    # Here what is unexpected is a regression.
    records = [replace(record, unexpected=False) for record in new.records]
    records += [replace(change.new, unexpected=True) for change in comparison.regressions]
    judged = replace(new, records=tuple(records))
    if standing([judged]) is Standing.EMPTY:
        raise UsageError(f"{args.new} checked nothing, since all of its results are unsupported")
    return exit_codes.for_runs([judged])
