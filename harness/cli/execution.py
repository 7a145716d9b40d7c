"""One run, from listing its cases to its last result. Each result is saved as it arrives."""

import argparse
from collections.abc import Sequence
from dataclasses import replace

from gradconform.cli.options import chosen_cases
from gradconform.cli.outputs import replace_stale_outputs
from gradconform.cli.progress import with_progress
from gradconform.core.errors import UsageError
from gradconform.planning.discovery import select
from gradconform.planning.earlier import Work, divide
from gradconform.planning.environment import current_environment
from gradconform.planning.expectations.entries import Entry, read_entries
from gradconform.planning.expectations.judge import Judge
from gradconform.planning.expectations.update import Update
from gradconform.planning.plan import Task, idle_warnings, mark_warnings, plan, plan_digest
from gradconform.reports.journal import Journal
from gradconform.reports.run import Environment, Record, Run, plural, unloaded
from gradconform.reports.terminal import make_console
from gradconform.reports.text import one_line
from gradconform.workers.pool import Pool, usable_cores


class Execution:
    """The options of `gradconform run`, carried out on a pool of workers."""

    def __init__(self, args: argparse.Namespace, pool: Pool, entries: Sequence[Entry]) -> None:
        self._args, self._pool = args, pool
        self._found = found = pool.survey(args.paths, args.suites)
        self._origins = {case.id: case.origin for case in found.cases}
        self._finished: dict[tuple[str, str], Record] = {}
        self._start = Run(
            environment=replace(current_environment(found.imported), sources=found.sources),
            settings=pool.settings.keywords(),
            shards=(args.shard,) if args.shard else (),
            records=tuple(unloaded(str(file), message) for file, message in found.broken.items()),
            name=args.json.stem if args.json else "run",
        )
        self._judge = Judge(entries, self._start.environment.packages, strict=args.strict)

    def run(self, earlier: Run | None) -> tuple[Run, UsageError | None]:
        """The run, and any error that must wait until its finished results are safe."""
        args, found = self._args, self._found
        if found.broken and not earlier and not select(found.cases, args.expression):
            return self._start, UsageError("\n".join(found.left_out))  # so that no older, green report stays in place
        chosen = chosen_cases(found, args.expression)
        tasks = plan(chosen, args.backends, args.shard)
        self._start = replace(
            self._start,
            plan=plan_digest(chosen, args.backends) if args.shard else "",
            warnings=(*found.warnings, *idle_warnings(chosen, args.backends), *mark_warnings(chosen)),
        )
        work = self._work(tasks, earlier)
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

    def _work(self, tasks: list[Task], earlier: Run | None) -> Work:
        if earlier is None:
            return Work(tasks)
        args = self._args
        work = divide(tasks, earlier, self._start, self._judge, resume=args.resume, last_failed=args.last_failed)
        make_console(stderr=True).print(one_line(work.message))
        return work

    def _check(self, tasks: Sequence[Task], work: Work) -> None:
        args, pool = self._args, self._pool
        self._finished = {record.key: record for record in work.kept}
        start = self._so_far(tasks, work)
        journal, environment, sources = Journal(args.json, start), start.environment, pool.sources
        replace_stale_outputs(args, start)
        records = pool.run(work.tasks, self._judge, args.jobs or usable_cores(), exit_first=args.exitfirst)
        for record in with_progress(records, len(work.tasks)):
            self._finished[record.key] = record
            if pool.sources is not sources:
                sources = pool.sources
                environment = self._environment(work)
            journal.add(record, len(tasks) - len(self._finished), environment)
        if pool.misuses:
            raise _misuse(pool.misuses)

    def _so_far(self, tasks: Sequence[Task], work: Work) -> Run:
        records = [self._finished[task.key] for task in tasks if task.key in self._finished]
        return replace(
            self._start,
            environment=self._environment(work),
            unfinished=len(tasks) - len(records),
            records=(*self._start.records, *records),
        )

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
