"""Gathering the records of a pytest session, from any number of xdist workers, into one run file."""

import json
from dataclasses import replace
from typing import Any

import pytest

from gradconform.core.contract.errors import UsageError
from gradconform.planning.plan import Origin
from gradconform.pytest_plugin.context import Context
from gradconform.pytest_plugin.destination import destination, is_dry
from gradconform.reports import runfile, unchecked
from gradconform.reports.green import Standing, standing, verdict
from gradconform.reports.journal import Journal, held_by
from gradconform.reports.run import Record, Run, unloaded
from gradconform.reports.text import inert, one_line

CUT_SHORT = (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR)


class Recorder:
    """A plugin for the process that sees every report."""

    def __init__(self, config: pytest.Config, context: Context) -> None:
        option = config.option
        self.context, self.is_dry = context, is_dry(option)
        self.output = destination(option, [context.expect or ""])
        self.older = held_by(self.output)
        self.start = Run(environment=context.environment, settings=context.settings.keywords())
        self.journal = Journal(self.output, self.start.replacing(self.older))
        # Under the upgrade any test may make a check, so the run is whole only once they have all ended.
        self.follows_all = option.gradconform_upgrade or option.gradconform_upgrade_report_only
        self.session: pytest.Session | None = None
        self.started: dict[str, str] = {}  # by test, the record that stands if it never ends
        self.records: dict[str, Record] = {}
        self.finished: set[str] = set()
        self.total = 0  # as xdist's workers counted the tests of cases
        self.is_waiting = False  # for the results of a sweep, whose number is not known
        self.warnings: list[str] = []  # for the run file only
        self.lines: list[str] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        """Note the session, which counts the tests."""
        self.session = session

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        """A file that cannot be collected may hold cases."""
        if report.failed and report.nodeid not in self.records:
            cause = getattr(report, "gradconform_cause", "see pytest's own report")
            self.keep(report.nodeid, unloaded(report.nodeid or ".", f"{report.nodeid} cannot be collected: {cause}"))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Keep the record that a report carries. xdist's report of a crashed worker carries none."""
        if upgraded := getattr(report, "gradconform_upgrade", ""):
            self.keep(report.nodeid, runfile.decode_record(json.loads(upgraded)))
        if self.follows_all and report.when == "teardown":
            self.finished.add(report.nodeid)
        carried = getattr(report, "gradconform", self.started.get(report.nodeid))
        self.total = getattr(report, "gradconform_total", self.total)
        if carried is None:
            return
        if report.when == "setup" and report.passed:
            self.started[report.nodeid] = carried
            return
        self.started.pop(report.nodeid, None)
        self.finished.add(report.nodeid)
        has_failed = report.nodeid in self.records and self.records[report.nodeid].unexpected
        if carried and not (report.when == "teardown" and has_failed):
            self.keep(report.nodeid, runfile.decode_record(json.loads(carried)))
        elif report.skipped:
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else getattr(report, "wasxfail", "")
            self.warnings.append(f"Skipped: {report.nodeid}: {reason.removeprefix('Skipped: ')}")

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        """Write the run file, and keep pytest from ending green where that file is not."""
        if self.is_dry:
            return
        records = tuple(sorted(self.records.values(), key=lambda record: record.key))
        is_narrowed = _is_narrowed(session.config)
        is_stopped = exitstatus in CUT_SHORT or bool(session.shouldfail or session.shouldstop)
        warnings = [] if is_narrowed or is_stopped else self._unmatched(records)
        is_uncounted = self.is_waiting or (is_stopped and not self._total)  # so it is unknown how much is missing
        run = replace(self.start, running=is_uncounted, unfinished=self._unfinished, records=records)
        self.lines = [*unchecked.summary(records, verbose=session.config.option.verbose > 0), *warnings]
        if exitstatus == pytest.ExitCode.OK and self._is_red(run, session.config):
            self.lines += [*run.gaps, verdict([run])]
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        if self.output is None:
            return
        run = replace(run, warnings=(*self.warnings, *warnings)).replacing(self.older)
        # Choosing fewer tests does not turn a red file green.
        owed = sum(record.unexpected for record in run.earlier) if is_narrowed else 0
        try:
            self.output.write(runfile.render(replace(run, unfinished=run.unfinished + owed)))
            self.lines.append(f"run file: {self.output.path}")
        except UsageError as error:
            self.lines.append(str(error))
            session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        """Print what passes left unchecked, the warnings, and where the run file is."""
        for line in self.lines:
            terminalreporter.write_line(inert(one_line(line if line.startswith(" ") else f"gradconform: {line}")))

    def keep(self, test: str, record: Record) -> None:
        """Save the record of a test."""
        self.records[test] = record
        self.journal.add(record, self._unfinished, self.start.environment)

    @property
    def _total(self) -> int:
        return self.session.testscollected if self.follows_all and self.session else self.context.total or self.total

    @property
    def _unfinished(self) -> int:
        return max(0, self._total - len(self.finished))

    def _is_red(self, run: Run, config: pytest.Config) -> bool:
        """A skip is pytest's way of saying that nothing was checked, and a report-only upgrade decides nothing."""
        is_red = standing([run]) in (Standing.UNEXPECTED, Standing.INCOMPLETE)
        return is_red and not config.option.gradconform_upgrade_report_only

    def _unmatched(self, records: tuple[Record, ...]) -> list[str]:
        cases = {record.result.case: Origin(path=record.path) for record in records}
        return self.context.judge.unmatched(cases, [record.result for record in records], whole=True)


def _is_narrowed(config: pytest.Config) -> bool:
    """Whether pytest was told to run only some of the tests that it finds."""
    is_filtered = any(config.getoption(name, None) for name in ("keyword", "markexpr", "deselect", "lf"))
    return is_filtered or any("::" in argument for argument in config.args)
