"""`gradconform run`: check cases in worker processes, show the results and write the reports."""

import argparse
import re
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from gradconform.cli import exit_codes
from gradconform.cli.options import add_case_options, apply_defaults, number
from gradconform.cli.outputs import add_output_options, check_outputs, write_outputs
from gradconform.core.errors import UsageError
from gradconform.core.options import CHECK_NAMES
from gradconform.planning.environment import current_environment
from gradconform.planning.expectations.entries import Entry, read_entries
from gradconform.planning.expectations.judge import Judge, shipped_entries
from gradconform.planning.expectations.update import Update
from gradconform.planning.plan import Listing, Shard, Task, idle_warnings, matching, plan, require_backends
from gradconform.planning.settings import Settings
from gradconform.reports.files import check_folder, check_writable
from gradconform.reports.run import Record, Run, plural
from gradconform.reports.terminal import make_console, show_run
from gradconform.reports.text import one_line
from gradconform.run.runner import DEFAULT_TIMEOUT
from gradconform.workers.pool import Pool, usable_cores
from gradconform.workers.process import Stopped

PROGRESS_LINES = 10  # in a log, where there can be no bar
MIN_TASKS_FOR_LINES = 50


def add_parser(subparsers: Any) -> None:
    """Register the command."""
    parser = subparsers.add_parser(
        "run",
        help="check cases on each backend",
        description="Check cases on each backend. Defaults come from [tool.gradconform] in pyproject.toml.",
        epilog="Exit codes: 0, all as expected; 1, something is not; 2, wrong usage, or nothing was checked.",
    )
    add_case_options(parser)
    option = parser.add_argument_group("checking").add_argument
    option("--seed", type=number("seed"), metavar="N", help="for every random choice (default: 0)")
    option("--examples", type=number("examples"), metavar="N", help="also search N other inputs and call sequences")
    option("--check", action="append", choices=CHECK_NAMES, metavar="NAME", help="add a check, such as host-read")
    option("--after-import", action="append", metavar="MODULE", help="compare runs with and without this import")
    option = parser.add_argument_group("running").add_argument
    option("--jobs", type=number("jobs"), metavar="N", help="worker processes (default: one for each core)")
    option(
        "--timeout", type=number("timeout"), metavar="SECONDS", help=f"for each result (default: {DEFAULT_TIMEOUT:g})"
    )
    option("--shard", type=_shard, metavar="I/N", help="run only part I of N, counted from 1")
    option = parser.add_argument_group("exit code").add_argument
    option("--expect", type=Path, metavar="FILE", help="a TOML file of known failures")
    option("--update-expect", action="store_true", help="write or update that file so that this run is as expected")
    option("--strict", action=argparse.BooleanOptionalAction, help="let an inconclusive result fail the run")
    option("--git-bisect", action="store_true", help="exit 0 for good, 1 for bad and 125 for untestable")
    option = add_output_options(parser).add_argument
    option("--reproducers", type=Path, metavar="DIR", help="a standalone script for each finding in `ops` and `wild`")
    parser.set_defaults(handler=run)


def run(args: argparse.Namespace) -> int:
    """Run the command. Whatever can be refused is refused before a case starts."""
    apply_defaults(args)
    require_backends(args.backends)
    check_outputs(args, [*args.paths, *filter(None, [args.expect])])
    if args.reproducers:
        check_folder(args.reproducers)
    entries = _entries(args)
    alone = set(args.suites) == {"ops"} and not args.paths  # anything else is compiled as its author compiles it
    pool = Pool(Settings.from_options(vars(args)), args.timeout, quick=alone)
    with _calling_on_signal(pool.stop) as signals, suppress(Stopped), pool:
        outcome, failure = _execute(args, pool, pool.list_cases(args.paths, args.suites), entries)
        _publish(args, outcome)
        if args.reproducers:
            _write_reproducers(pool, outcome, args.reproducers)
    if signals:
        return exit_codes.after_signal(signals[0])
    if failure:
        raise failure
    return (exit_codes.for_git_bisect if args.git_bisect else exit_codes.for_results)(outcome.records)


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


def _execute(
    args: argparse.Namespace, pool: Pool, cases: list[Listing], entries: list[Entry]
) -> tuple[Run, UsageError | None]:
    """The run, and any error that must wait until its finished results are safe."""
    chosen = matching(cases, args.expression)
    tasks = plan(chosen, args.backends, args.shard)
    environment = current_environment(pool.imported)
    judge = Judge(entries, environment.packages, strict=args.strict)
    finished: dict[tuple[str, str], Record] = {}
    warnings = idle_warnings(chosen, args.backends)
    failure = None
    try:
        for record in _with_progress(pool.run(tasks, judge, args.jobs or usable_cores()), len(tasks)):
            finished[record.key] = record
        if pool.misuses:
            raise _misuse(pool.misuses)
        if args.update_expect and len(finished) == len(tasks):
            judge, finished = _update(args.expect, judge, cases, {task.key: finished[task.key] for task in tasks})
    except UsageError as error:
        failure = error
    records = tuple(finished[task.key] for task in tasks if task.key in finished)
    whole = len(records) == len(tasks) and not (args.expression or args.shard)
    warnings += judge.unmatched({case.id: case.origin for case in cases}, [one.result for one in records], whole=whole)
    outcome = Run(
        environment=environment,
        settings=pool.settings.keywords(),
        shards=(args.shard,) if args.shard else (),
        unfinished=len(tasks) - len(records),
        warnings=tuple(warnings),
        records=records,
        name=args.json.stem if args.json else "run",
    )
    return outcome, failure


def _misuse(messages: dict[str, str]) -> UsageError:
    """One error for all the cases that could not be used, with each distinct message once."""
    first_cases = {message: case for case, message in reversed(messages.items())}
    return UsageError("\n".join(text if case in text else f"{case}: {text}" for text, case in first_cases.items()))


def _update(
    path: Path, judge: Judge, cases: Sequence[Listing], records: dict[tuple[str, str], Record]
) -> tuple[Judge, dict[tuple[str, str], Record]]:
    """Update the expectation file, and hold the records to its new contents."""
    origins = {case.id: case.origin for case in cases}
    possible = [Task(case, backend) for case in cases for backend in case.defaults]
    not_run = [task for task in possible if task.key not in records]
    removed, added = Update(path, judge.packages, list(records.values()), origins, not_run).write()
    message = f"{path}: added {plural(added, 'result')}, removed {plural(removed, 'case name')}."
    make_console(stderr=True).print(message)
    judge = Judge(read_entries(path), judge.packages, strict=judge.strict)
    return judge, {
        key: replace(judge.record(old.result, origins[old.result.case]), note=old.note, printed=old.printed)
        for key, old in records.items()
    }


def _publish(args: argparse.Namespace, outcome: Run) -> None:
    """Write the files before printing, so that a closed pipe cannot cost them."""
    try:
        write_outputs(args, [outcome])
    finally:
        show_run(make_console(), outcome, verbose=args.verbose)


def _write_reproducers(pool: Pool, outcome: Run, folder: Path) -> None:
    scripts, gaps = pool.write_reproducers([record.result for record in outcome.records], folder)
    console = make_console()
    for line in [*gaps, f"Wrote {plural(len(scripts), 'reproducer')} to {folder}"]:
        console.print(one_line(line))


def _with_progress(records: Iterator[Record], total: int) -> Iterator[Record]:
    """The records, counted on standard error: as a bar in a terminal, and as a few lines in a log."""
    console = make_console(stderr=True)
    columns = (TextColumn("Checking"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    surprises = TextColumn("{task.description}", style="red")
    with Progress(*columns, surprises, console=console, transient=True, disable=not console.is_terminal) as progress:
        bar, unexpected = progress.add_task("", total=total), 0
        for done, record in enumerate(records, 1):
            unexpected += record.unexpected
            progress.update(bar, advance=1, description=f"{unexpected:,} unexpected" if unexpected else "")
            if (
                not console.is_terminal
                and total >= MIN_TASKS_FOR_LINES
                and done * PROGRESS_LINES % total < PROGRESS_LINES
            ):
                console.print(f"Checked {done:,} of {total:,}, with {unexpected:,} unexpected")
            yield record


@contextmanager
def _calling_on_signal(stop: Callable[[], None]) -> Iterator[list[int]]:
    """Turn Ctrl-C and a cancelled job into a call of `stop`, so that no clean-up is ever cut short."""
    received: list[int] = []

    def handle(number: int, _: object) -> None:
        received.append(number)
        stop()

    wanted = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, handle) for number in wanted}
    try:
        yield received
    finally:
        for each, handler in previous.items():
            signal.signal(each, handler)


def _shard(text: str) -> Shard:
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"must be I/N with I from 1 to N, such as 2/4, not {text!r}")
    return int(match[1]), int(match[2])
