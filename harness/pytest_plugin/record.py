"""Gathering the records of a pytest session, from any number of xdist workers, into one run file."""

import json
from pathlib import Path
from typing import Any

import pytest

from gradconform.core.errors import UsageError
from gradconform.planning.plan import Origin
from gradconform.pytest_plugin.items import Context
from gradconform.reports import runfile
from gradconform.reports.files import check_writable, write_atomically
from gradconform.reports.run import Record, Run
from gradconform.reports.text import one_line


class Recorder:
    """A plugin for the process that sees every report."""

    def __init__(self, context: Context, path: Path | None) -> None:
        if path:
            check_writable(path)
        self.context = context
        self.path = path
        self.started: dict[str, str] = {}  # by test, the record that stands if it never ends
        self.records: dict[str, Record] = {}
        self.lines: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Keep the record that a report carries. xdist's report of a crashed worker carries none."""
        carried = getattr(report, "gradconform", None)
        if report.when == "setup":
            if carried and report.passed:
                self.started[report.nodeid] = carried
        elif stand_in := self.started.pop(report.nodeid, None):
            record = runfile.decode_record(json.loads(carried or stand_in))
            if not (report.skipped and carried == stand_in):  # the case itself called pytest.skip
                self.records[report.nodeid] = record

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Write the run file."""
        records = tuple(sorted(self.records.values(), key=lambda record: record.key))
        self.lines = self._unmatched(session, records)
        if self.path is None:
            return
        run = Run(
            environment=self.context.environment,
            settings=self.context.settings.keywords(),
            unfinished=len(self.started),
            warnings=tuple(self.lines),
            records=records,
        )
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

    def _unmatched(self, session: pytest.Session, records: tuple[Record, ...]) -> list[str]:
        """Entries that match nothing, if pytest was not told to run only some of the tests."""
        config = session.config
        narrowed = any(
            config.getoption(name, None) for name in ("keyword", "markexpr", "deselect", "lf", "collectonly")
        )
        if narrowed or session.shouldfail or session.shouldstop or any("::" in argument for argument in config.args):
            return []
        cases = {record.result.case: Origin(path=record.path) for record in records}
        return self.context.judge.unmatched(cases, [record.result for record in records], whole=True)
