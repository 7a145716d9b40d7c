"""`gradconform run`: check cases in worker processes, show the results and write the reports."""

import argparse
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from rich.console import Console

from gradconform.cli import exit_codes
from gradconform.cli.execution import Execution
from gradconform.cli.options import add_case_options, add_expectation_options, apply_defaults, number, read_expectations
from gradconform.cli.outputs import Reports, add_output_options
from gradconform.cli.signals import calling_on_signal
from gradconform.core.contract.errors import UsageError
from gradconform.core.contract.options import CHECK_NAMES
from gradconform.planning.expectations.judge import shipped_entries
from gradconform.planning.plan import Shard, require_backends
from gradconform.planning.settings import Settings
from gradconform.reports.output import check_folder
from gradconform.reports.run import Run, plural
from gradconform.reports.terminal import show_run
from gradconform.reports.text import one_line
from gradconform.run.runner import DEFAULT_TIMEOUT
from gradconform.workers.pool import Pool
from gradconform.workers.process import Stopped


def add_parser(subparsers: Any) -> None:
    """Register the command."""
    parser = subparsers.add_parser(
        "run",
        help="check cases on each backend",
        description="Check the gradients of each case on each backend. A case is a function that is decorated with "
        "@gradconform.case(). Options can be given defaults under [tool.gradconform] in pyproject.toml.",
        epilog="The exit code is 0 if every result is as expected, 1 if one is not, "
        "and 2 if the usage is wrong or nothing was checked.",
    )
    add_case_options(parser)
    option = parser.add_argument_group("checking").add_argument
    option("--seed", type=number("seed"), metavar="N", help="seed every random choice with N (default: 0)")
    option("--examples", type=number("examples"), metavar="N", help="also try N other inputs and N call sequences")
    option(
        "--check",
        action="append",
        choices=CHECK_NAMES,
        metavar="NAME",
        help="add a check that is off by default, such as host-read. Can be repeated.",
    )
    option(
        "--after-import",
        action="append",
        metavar="MODULE",
        help="test whether importing this module changes any derivative. Can be repeated.",
    )
    option = parser.add_argument_group("running").add_argument
    option("--jobs", type=number("jobs"), metavar="N", help="use N worker processes (default: one for each core)")
    option(
        "--timeout",
        type=number("timeout"),
        metavar="SECONDS",
        help=f"limit the time for one case on one backend (default: {DEFAULT_TIMEOUT:g}, or more with --examples)",
    )
    option(
        "--shard", type=_shard, metavar="I/N", help="split the run into N parts, and run only part I, counted from 1"
    )
    option("-x", "--exitfirst", action="store_true", help="stop at the first unexpected result")
    option("--resume", action="store_true", help="keep the results in the --json file, and run the rest")
    option("--last-failed", action="store_true", help="run only what failed in the --json file, or is not there")
    group = parser.add_argument_group("exit code")
    add_expectation_options(group, "also fail on an inconclusive result, and on a failure that another case causes")
    option = group.add_argument
    option(
        "--git-bisect",
        action="store_true",
        help="use the exit codes of `git bisect run`: 0 for good, 1 for bad and 125 to skip the commit",
    )
    option = add_output_options(parser).add_argument
    option(
        "--reproducers", type=Path, metavar="DIR", help="write a standalone script for each failure of a built-in case"
    )
    parser.set_defaults(handler=run)


def run(args: argparse.Namespace) -> int:
    """Run the command. Whatever can be refused is refused before a case starts."""
    apply_defaults(args)
    require_backends(args.backends)
    reports = Reports(args, [*args.paths, *filter(None, [args.expect])])
    if args.reproducers:
        check_folder(args.reproducers)
    if (args.resume or args.last_failed) and (reports.run_file is None or reports.run_file.is_stream):
        option = "--resume" if args.resume else "--last-failed"
        raise UsageError(f"{option} reads the earlier run's file: give both runs the same --json FILE")
    for suite in args.suites:
        shipped_entries(suite)
    entries = read_expectations(args)
    # These suites test derivative rules. Anything else is compiled as its author compiles it.
    quick = set(args.suites) <= {"ops", "reference"} and not args.paths
    pool = Pool(Settings.from_options(vars(args)), args.timeout, quick=quick)
    with calling_on_signal(pool.stop) as signals, suppress(Stopped), pool:
        with reports.superseded() as earlier:
            outcome, failure = Execution(args, pool, entries, reports, earlier).run()
        _publish(reports, outcome, verbose=args.verbose)
        if args.reproducers:
            _write_reproducers(pool, outcome, args.reproducers, reports.console())
    if signals:
        return exit_codes.after_signal(signals[0])
    if failure:
        raise failure
    return exit_codes.for_git_bisect(outcome) if args.git_bisect else exit_codes.for_runs([outcome])


def _publish(reports: Reports, outcome: Run, *, verbose: bool) -> None:
    """Write the files before printing, so that a closed pipe cannot cost them."""
    try:
        reports.write([outcome])
    finally:
        show_run(reports.console(), outcome, verbose=verbose)
        reports.annotate([outcome])


def _write_reproducers(pool: Pool, outcome: Run, folder: Path, console: Console) -> None:
    scripts, gaps = pool.write_reproducers([record.result for record in outcome.records], folder)
    for line in [*gaps, f"Wrote {plural(len(scripts), 'reproducer')} to {folder}"]:
        console.print(one_line(line))


def _shard(text: str) -> Shard:
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"must be I/N with I from 1 to N, such as 2/4, not {text!r}")
    return int(match[1]), int(match[2])
