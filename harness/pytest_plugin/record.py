"""Gathering the records of a pytest session, from any number of xdist workers, into one run file."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from gradconform.core.errors import UsageError
from gradconform.planning.plan import Origin
from gradconform.pytest_plugin.context import Context
from gradconform.reports import runfile
from gradconform.reports.files import check_writable, write_atomically
from gradconform.reports.journal import Journal
from gradconform.reports.run import Record, Run, unloaded
from gradconform.reports.text import one_line

# With any of these options pytest runs no test, so there is no run to put in the last one's place.
DRY_RUNS = ("collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test", "cacheshow")
CUT_SHORT = (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR)


class Recorder:
    """A plugin for the process that sees every report."""

    def __init__(self, config: pytest.Config, context: Context, path: Path | None) -> None:
        if path:
            check_writable(path)
        self.context = context
        self.is_dry = any(config.getoption(name, None) for name in DRY_RUNS)
        self.path = None if self.is_dry else path
        self.start = Run(environment=context.environment, settings=context.settings.keywords())
        self.journal = Journal(self.path, self.start)
        self.started: dict[str, str] = {}  # by test, the record that stands if it never ends
        self.records: dict[str, Record] = {}
        self.finished: set[str] = set()
        self.total = 0  # as xdist's workers counted the tests of cases
        self.skips: list[str] = []
        self.lines: list[str] = []

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        """A file that cannot be collected may hold cases."""
        if report.failed and report.nodeid not in self.records:
            last_line = report.longreprtext.rstrip().rpartition("\n")[2].removeprefix("E ").strip()
            message = f"{report.nodeid} cannot be collected: {last_line}\n{report.longreprtext}"
            self._keep(report.nodeid, unloaded(report.nodeid or ".", message))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Keep the record that a report carries. xdist's report of a crashed worker carries none."""
        if upgraded := getattr(report, "gradconform_upgrade", ""):
            self._keep(report.nodeid, runfile.decode_record(json.loads(upgraded)))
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
            self._keep(report.nodeid, runfile.decode_record(json.loads(carried)))
        elif report.skipped:
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else getattr(report, "wasxfail", "")
            self.skips.append(f"Skipped: {report.nodeid}: {reason.removeprefix('Skipped: ')}")

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        """Write the run file."""
        records = tuple(sorted(self.records.values(), key=lambda record: record.key))
        self.lines = [] if self.is_dry else self._unmatched(session, records)
        if self.path is None:
            return
        is_uncounted = exitstatus in CUT_SHORT and not self._total  # so it is unknown how much is missing
        warnings = (*self.skips, *self.lines)
        run = replace(self.start, running=is_uncounted, unfinished=self._unfinished, warnings=warnings, records=records)
        try:
            write_atomically(self.path, runfile.render(run))
            self.lines.append(f"run file: {self.path}")
        except UsageError as error:
            self.lines.append(str(error))
            session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        """Print the warnings, and where the run file is."""
        for line in self.lines:
            terminalreporter.write_line(f"gradconform: {one_line(line)}")

    @property
    def _total(self) -> int:
        return self.context.total or self.total

    @property
    def _unfinished(self) -> int:
        return max(0, self._total - len(self.finished))

    def _keep(self, test: str, record: Record) -> None:
        self.records[test] = record
        self.journal.add(record, self._unfinished, self.start.environment)

    def _unmatched(self, session: pytest.Session, records: tuple[Record, ...]) -> list[str]:
        """Entries that match nothing, if pytest was not told to run only some of the tests."""
        config = session.config
        narrowed = any(config.getoption(name, None) for name in ("keyword", "markexpr", "deselect", "lf"))
        if narrowed or session.shouldfail or session.shouldstop or any("::" in argument for argument in config.args):
            return []
        cases = {record.result.case: Origin(path=record.path) for record in records}
        return self.context.judge.unmatched(cases, [record.result for record in records], whole=True)
