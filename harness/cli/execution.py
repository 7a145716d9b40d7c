"""One run, from listing its cases to its last result. Each result is saved as it arrives."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gradconform.cli.options import chosen_cases
from gradconform.cli.outputs import Reports
from gradconform.core.contract.errors import UsageError
from gradconform.planning.earlier import Work, divide
from gradconform.planning.environment import current_environment
from gradconform.planning.expectations.entries import Entry, read_entries
from gradconform.planning.expectations.judge import Judge
from gradconform.planning.expectations.update import Update
from gradconform.planning.plan import Task, idle_warnings, mark_warnings, plan, plan_digest
from gradconform.planning.selection import select
from gradconform.reports.journal import Journal
from gradconform.reports.progress import with_progress
from gradconform.reports.run import NO_BACKEND, Environment, Record, Run, plural, unloaded
from gradconform.reports.terminal import make_console
from gradconform.reports.text import one_line
from gradconform.workers.pool import Pool, usable_cores


class Execution:
    """The options of `gradconform run`, carried out on a pool of workers."""

    def __init__(
        self, args: argparse.Namespace, pool: Pool, entries: Sequence[Entry], reports: Reports, older: Run | None
    ) -> None:
        """`older` is the run in the file that this one is saved to."""
        self._args, self._pool, self._reports = args, pool, reports
        self._found = found = pool.survey(args.paths, args.suites)
        self._cases = {case.id: case for case in found.cases}
        self._origins = {case.id: case.origin for case in found.cases}
        self._older = older and self._still_declared(older)
        self._takes_up = args.resume or args.last_failed
        self._finished: dict[tuple[str, str], Record] = {}
        self._start = Run(
            environment=replace(current_environment(found.imported), sources=found.sources),
            settings=pool.settings.keywords(),
            shards=(args.shard,) if args.shard else (),
            records=tuple(unloaded(str(file), message) for file, message in found.broken.items()),
            name=args.json.stem if args.json else "run",
        )
        self._judge = Judge(entries, self._start.environment.packages, strict=args.strict)

    def run(self) -> tuple[Run, UsageError | None]:
        """The run, and any error that must wait until its finished results are safe."""
        args, found = self._args, self._found
        if found.broken and not select(found.cases, args.expression):
            # Saved all the same, so that no older, green report stays in place.
            return self._start.replacing(self._older), UsageError("\n".join(found.left_out))
        chosen = chosen_cases(found, args.expression)
        tasks = plan(chosen, args.backends, args.shard)
        self._start = replace(
            self._start,
            plan=plan_digest(chosen, args.backends) if args.shard else "",
            warnings=(*found.warnings, *idle_warnings(chosen, args.backends), *mark_warnings(chosen)),
        )
        work = self._work(tasks)
        self._start = replace(self._start, unfinished=self._owed(tasks, work))
        failure = None
        try:
            self._check(tasks, work)
            if args.update_expect and all(task.key in self._finished for task in work.tasks):
                self._update_expectations(tasks)
        except UsageError as error:
            failure = error
        outcome = self._so_far(tasks, work)
        whole = not (outcome.unfinished or args.expression or args.shard)
        results = [record.result for record in outcome.records]
        unmatched = [] if found.left_out else self._judge.unmatched(self._origins, results, whole=whole)
        accepted = all(task.key in self._finished for task in work.tasks)
        return replace(outcome, warnings=(*outcome.warnings, *unmatched), accepted=accepted), failure

    def _still_declared(self, older: Run) -> Run:
        """The older run without the results that can never be run again, since their case is gone."""
        paths, searched = {case.origin.path for case in self._found.cases} - {""}, self._args.paths

        def remains(record: Record) -> bool:
            case, file = self._cases.get(record.result.case), Path(record.path)
            if record.path and any(map(file.is_relative_to, searched)) and not file.exists():
                return False
            if record.test or "::" in record.result.case:  # pytest has ids of its own
                return True
            if record.path in paths or (not record.path and record.result.case.partition("/")[0] in self._args.suites):
                return case is not None and record.result.backend in (*case.allowed, *case.unknown)
            return True

        return replace(
            older, records=tuple(filter(remains, older.records)), earlier=tuple(filter(remains, older.earlier))
        )

    def _work(self, tasks: list[Task]) -> Work:
        args, console = self._args, make_console(stderr=True)
        if not self._takes_up:
            return Work(tasks)
        if self._older is None:
            console.print(one_line(f"There is no {args.json} yet, so everything is run."))
            return Work(tasks)
        work = divide(tasks, self._older, self._start, self._judge, resume=args.resume, last_failed=args.last_failed)
        console.print(one_line(work.message))
        again = {record.key for record in self._start.records}
        others = [
            self._judge.again(record, case) if (case := self._cases.get(record.result.case)) else record
            for record in work.others
            if record.key not in again
        ]
        return replace(work, others=others)

    def _owed(self, tasks: Sequence[Task], work: Work) -> int:
        """How many results the file will lack although this run does not ask for them.

        A run that is taken up owes all that the earlier one had or lacked. Any other owes only the failures of the
        cases that it loaded, so that choosing fewer of them does not turn a red file green.
        """
        older, args = self._older, self._args
        if older is None or args.shard:  # A shard says by itself that it is only a part.
            return 0
        failures = [record for record in (*older.earlier, *older.records) if record.unexpected]
        owed = {record.key for record in failures if record.result.case in self._cases}
        if self._takes_up:
            owed |= {record.key for record in older.records if record.result.backend != NO_BACKEND}
        if self._takes_up and older.gaps:
            owed |= {task.key for case in self._found.cases for task in case.tasks(args.backends)}
        owed -= {task.key for task in tasks} | {record.key for record in work.others}
        return sum(not (case in self._cases and self._cases[case].marked.skip) for case, _ in owed)

    def _check(self, tasks: Sequence[Task], work: Work) -> None:
        args, pool = self._args, self._pool
        self._finished = {record.key: record for record in work.kept}
        start = self._so_far(tasks, work)
        journal, environment, sources = Journal(self._reports.run_file, start), start.environment, pool.sources
        self._reports.announce(replace(start, running=True))
        records = pool.run(work.tasks, self._judge, args.jobs or usable_cores(), exit_first=args.exitfirst)
        for record in with_progress(records, len(work.tasks), lambda record: record.unexpected):
            self._finished[record.key] = record
            if pool.sources is not sources:
                sources = pool.sources
                environment = self._environment(work)
            journal.add(record, self._start.unfinished + len(tasks) - len(self._finished), environment)
        if pool.misuses:
            raise _misuse(pool.misuses)

    def _so_far(self, tasks: Sequence[Task], work: Work) -> Run:
        records = [self._finished[task.key] for task in tasks if task.key in self._finished]
        return replace(
            self._start,
            environment=self._environment(work),
            unfinished=self._start.unfinished + len(tasks) - len(records),
            records=(*self._start.records, *records, *work.others),
        ).replacing(self._older)

    def _environment(self, work: Work) -> Environment:
        return replace(self._start.environment, sources=dict(sorted({**work.sources, **self._pool.sources}.items())))

    def _update_expectations(self, tasks: Sequence[Task]) -> None:
        """Update the expectation file, and hold the records to its new contents."""
        path, judge = self._args.expect, self._judge
        done = [task for task in tasks if task.key in self._finished]
        records = [self._finished[task.key] for task in done if not task.case.marked.xfail]
        possible = [Task(case, backend) for case in self._found.cases for backend in case.defaults]
        not_run = [task for task in possible if task.key not in self._finished]
        removed, added = Update(path, judge.packages, records, self._origins, not_run).write()
        message = f"{path}: added {plural(added, 'result')}, removed {plural(removed, 'case name')}."
        make_console(stderr=True).print(message)
        self._judge = Judge(read_entries(path), judge.packages, strict=judge.strict)
        self._finished = {task.key: self._judge.again(self._finished[task.key], task.case) for task in done}


def _misuse(messages: dict[str, str]) -> UsageError:
    """One error for all the cases that could not be used, with each distinct message once."""
    first_cases = {message: case for case, message in reversed(messages.items())}
    return UsageError("\n".join(text if case in text else f"{case}: {text}" for text, case in first_cases.items()))
