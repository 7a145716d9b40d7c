"""`gradconform run`: check cases in worker processes, show the results and write the reports."""

import argparse
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from gradconform.cli import exit_codes
from gradconform.cli.execution import Execution
from gradconform.cli.options import add_case_options, apply_defaults, number
from gradconform.cli.outputs import add_output_options, annotate, check_outputs, write_outputs
from gradconform.cli.signals import calling_on_signal
from gradconform.core.errors import UsageError
from gradconform.core.options import CHECK_NAMES
from gradconform.planning.expectations.entries import Entry, read_entries
from gradconform.planning.expectations.judge import shipped_entries
from gradconform.planning.plan import Shard, require_backends
from gradconform.planning.settings import Settings
from gradconform.reports.files import check_folder, check_writable, is_stream
from gradconform.reports.run import Run, plural
from gradconform.reports.runfile import read_run
from gradconform.reports.terminal import make_console, show_run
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
    option("--last-failed", action="store_true", help="rerun only the unexpected results in the --json file")
    option = parser.add_argument_group("exit code").add_argument
    option("--expect", type=Path, metavar="FILE", help="accept the known failures that this TOML file lists")
    option("--update-expect", action="store_true", help="record this run's failures in the --expect file")
    option(
        "--strict",
        action=argparse.BooleanOptionalAction,
        help="also fail on an inconclusive result, and on a failure that does not recur in a fresh process",
    )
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
    check_outputs(args, [*args.paths, *filter(None, [args.expect])])
    if args.reproducers:
        check_folder(args.reproducers)
    entries, earlier = _entries(args), _earlier(args)
    # These suites test derivative rules. Anything else is compiled as its author compiles it.
    quick = set(args.suites) <= {"ops", "reference"} and not args.paths
    pool = Pool(Settings.from_options(vars(args)), args.timeout, quick=quick)
    with calling_on_signal(pool.stop) as signals, suppress(Stopped), pool:
        outcome, failure = Execution(args, pool, entries).run(earlier)
        _publish(args, outcome)
        if args.reproducers:
            _write_reproducers(pool, outcome, args.reproducers)
    if signals:
        return exit_codes.after_signal(signals[0])
    if failure:
        raise failure
    return exit_codes.for_git_bisect(outcome.records) if args.git_bisect else exit_codes.for_runs([outcome])


def _entries(args: argparse.Namespace) -> list[Entry]:
    for suite in args.suites:
        shipped_entries(suite)
    if args.update_expect:
        if args.expect is None:
            raise UsageError("--update-expect needs a file to write: add --expect FILE")
        check_writable(args.expect)
    if args.expect is None or (args.update_expect and not args.expect.exists()):
        return []
    if not args.expect.exists():
        raise UsageError(f"{args.expect}: no such file; --update-expect writes it")
    return read_entries(args.expect)


def _earlier(args: argparse.Namespace) -> Run | None:
    """The run to take up again. A job can always pass these options, so the file need not be there yet."""
    if not (args.resume or args.last_failed):
        return None
    if args.json is None or is_stream(args.json):
        option = "--resume" if args.resume else "--last-failed"
        raise UsageError(f"{option} reads the earlier run's file: give both runs the same --json FILE")
    if args.json.exists():
        return read_run(args.json)
    make_console(stderr=True).print(one_line(f"There is no {args.json} yet, so everything is run."))
    return None


def _publish(args: argparse.Namespace, outcome: Run) -> None:
    """Write the files before printing, so that a closed pipe cannot cost them."""
    try:
        write_outputs(args, [outcome])
    finally:
        show_run(make_console(), outcome, verbose=args.verbose)
        annotate([outcome])


def _write_reproducers(pool: Pool, outcome: Run, folder: Path) -> None:
    scripts, gaps = pool.write_reproducers([record.result for record in outcome.records], folder)
    console = make_console()
    for line in [*gaps, f"Wrote {plural(len(scripts), 'reproducer')} to {folder}"]:
        console.print(one_line(line))


def _shard(text: str) -> Shard:
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"must be I/N with I from 1 to N, such as 2/4, not {text!r}")
    return int(match[1]), int(match[2])
