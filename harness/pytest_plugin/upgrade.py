"""`--gradconform-upgrade`: the checks that each test makes with a framework's own checker, as one record."""

import json
import os
import shlex
from collections.abc import Generator
from dataclasses import replace
from typing import Any, NamedTuple

import pytest

from gradconform.core.errors import summarise
from gradconform.core.results import Result
from gradconform.planning.plan import Origin
from gradconform.pytest_plugin.context import Context
from gradconform.reports.run import Record
from gradconform.reports.runfile import encode_record
from gradconform.reports.text import explain, one_line

WORDS = {"fail": "refuted", "inconclusive": "undecided", "unsupported": "undecided", "pass": "confirmed"}  # worst first
COUNTED = ("confirmed", "refuted", "undecided")
OUTSIDE_TESTS = "(outside any test)"


class Check(NamedTuple):
    result: Result
    alarm: str  # what the original raised


class Upgrade:
    """The plugin that watches the checks, in each process that runs tests."""

    def __init__(self, context: Context, *, reports_only: bool) -> None:
        self.seed = context.settings.seed
        self._context, self._reports_only = context, reports_only
        self._item: pytest.Item | None = None
        self._checks: list[Check] = []  # of this test so far
        self._reported = 0

    def overrules(self, result: Result) -> bool:
        """The original decides a known failure, so that the rest of the test runs."""
        return self._reports_only or (result.status == "fail" and not self._judged(result).unexpected)

    def note(self, result: Result, alarm: Exception | None) -> None:
        """Keep one check of the current test."""
        if self._item:
            self._checks.append(Check(result, summarise(alarm) if alarm else ""))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        """Note which test is running."""
        self._item, self._checks, self._reported = item, [], 0
        try:
            return (yield)
        finally:
            self._item = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, Any]:
        """Put the record and the counts on the report, which xdist carries to its controller."""
        report = yield
        new = self._checks[self._reported :]
        if not new or (report.when == "setup" and report.passed):
            return report
        self._reported = len(self._checks)
        record = self._record(has_failed=report.failed)
        if record.unexpected and record.outcome != "fail" and report.passed and not self._reports_only:
            report.outcome, report.longrepr = "failed", explain(record)
        report.gradconform_upgrade = json.dumps(encode_record(record))
        report.gradconform_checks = [[WORDS[result.status], _headline(result), alarm] for result, alarm in new]
        return report

    def _record(self, *, has_failed: bool) -> Record:
        """That of the worst check. Among faults, one that is not a known failure comes first."""
        judged = [(self._judged(check.result), check) for check in self._checks]
        record, check = min(
            judged,
            key=lambda pair: (list(WORDS).index(pair[0].result.status), not pair[0].unexpected, bool(pair[1].alarm)),
        )
        words = [WORDS[check.result.status] for check in self._checks]
        counts = ", ".join(f"{words.count(word):,} {word}" for word in COUNTED if word in words)
        original = f"raises {check.alarm}" if check.alarm else "passes it."
        notes = (f"The checks of this test: {counts}. This is the worst, and the original checker {original}",)
        seconds = sum(check.result.seconds for check in self._checks)
        record = replace(record, result=replace(record.result, notes=(*record.result.notes, *notes), seconds=seconds))
        if record.outcome == "fail" and check.alarm and not has_failed:
            return replace(record, outcome="expected", unexpected=False, expectation="The test expects this failure.")
        return record

    def _judged(self, result: Result) -> Record:
        if self._item is None:
            return self._context.judge.record(replace(result, case=OUTSIDE_TESTS), Origin())
        path = os.path.relpath(self._item.path, self._item.config.invocation_params.dir)
        node = f"{Origin(path=path).arguments()[0]}::{self._item.nodeid.partition('::')[2]}"
        replay = shlex.join(["pytest", node, "--gradconform-upgrade", f"--gradconform-seed={self.seed}"])
        return self._context.judge.record(replace(result, case=self._item.nodeid, replay=replay), Origin(path=path))


class Summary:
    """The plugin that counts the checks, in the process that sees every report."""

    def __init__(self) -> None:
        self._checks: list[tuple[str, ...]] = []  # the test, the verdict, its reason and the alarm

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Keep the checks that a report carries."""
        self._checks += [(report.nodeid, *check) for check in getattr(report, "gradconform_checks", ())]

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        """Print the counts, and where gradconform and the original disagree."""
        words = [word for _, word, _, _ in self._checks]
        terminalreporter.section("gradconform")
        counts = ", ".join(f"{words.count(word):,} {word}" for word in COUNTED)
        terminalreporter.write_line(f"{len(words):,} check{'s' * (len(words) != 1)}: {counts}")
        if "undecided" in words:
            terminalreporter.write_line("The undecided checks were left to the original checker. Add -v to list them.")
        checks = sorted(self._checks)
        lists = {
            "Faults that the original checker passes": [
                (test, why) for test, word, why, alarm in checks if word == "refuted" and not alarm
            ],
            "False alarms of the original checker": [
                (test, alarm) for test, word, _, alarm in checks if word == "confirmed" and alarm
            ],
            "Undecided": [
                (test, why) for test, word, why, _ in checks if word == "undecided" and terminalreporter.verbosity > 0
            ],
        }
        for title, lines in lists.items():
            if lines:
                terminalreporter.write_line(f"{title}:")
            for test, why in dict.fromkeys(lines):
                terminalreporter.write_line(f"  {one_line(test)}: {one_line(why)}")


def _headline(result: Result) -> str:
    if not result.findings:
        return result.reason
    finding = result.findings[0]
    return " ".join(filter(None, (finding.kind, finding.argument, finding.location and f"at {finding.location}")))
