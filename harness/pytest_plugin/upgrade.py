"""`--gradconform-upgrade`: the checks that each test makes with a framework's own checker, as one record."""

import json
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import pytest

from gradconform.core.contract.errors import summarise
from gradconform.core.contract.results import Result
from gradconform.planning.plan import Origin
from gradconform.pytest_plugin.context import Context, carried, replay
from gradconform.reports.run import Record
from gradconform.reports.runfile import decode_record
from gradconform.reports.shell import relative
from gradconform.reports.text import explain, inert, one_line

WORDS = {"fail": "refuted", "inconclusive": "undecided", "unsupported": "undecided", "pass": "confirmed"}  # worst first
COUNTED = ("confirmed", "refuted", "undecided")
OUTSIDE_TESTS = "(outside any test)"


class Check(NamedTuple):
    result: Result
    alarm: str  # what the original raised


class Upgrade:
    """The plugin that watches the checks, in each process that runs tests. It starts before any conftest.py."""

    def __init__(self, options: Any) -> None:
        self.seed = options.gradconform_seed or 0
        self._reports_only = options.gradconform_upgrade_report_only
        self._context: Context | None = None
        self._item: pytest.Item | None = None
        self._checks: list[Check] = []  # of this test so far
        self._reported = 0
        self._file = ""  # the one that is being collected
        self._outside: dict[str, list[Check]] = defaultdict(list)  # the checks that no test made, by that file
        self._failed: set[str] = set()  # the files that could not be collected

    def start(self, context: Context) -> None:
        """Take the project's settings, which are known only now."""
        self._context, self.seed = context, context.settings.seed

    def overrules(self, result: Result) -> bool:
        """The original decides a known failure, so that the rest of the test runs."""
        is_known = self._context is not None and not self._judged(result, self._file).unexpected
        return self._reports_only or (result.status == "fail" and is_known)

    def note(self, result: Result, alarm: Exception | None) -> None:
        """Keep one check."""
        check = Check(result, summarise(alarm) if alarm else "")
        (self._checks if self._item else self._outside[self._file]).append(check)

    def _outside_tests(self) -> list[tuple[str, list[list[str]]]]:
        """For the checks that each file made as it was imported: their record, and their lines for the summary."""
        found = []
        for file, checks in self._outside.items():
            record = self._record(checks, file, has_failed=file in self._failed)
            found.append((carried(replace(record, path=file)), _lines(checks)))
        return found

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        """Note which file is being imported."""
        self._file = collector.nodeid.partition("::")[0]
        try:
            report = yield
            self._failed |= {self._file} if report.failed else set()
            return report
        finally:
            self._file = ""

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Hand the checks outside tests to the summary, which under xdist is in another process."""
        getattr(session.config, "workeroutput", {})[OUTSIDE_TESTS] = found = self._outside_tests()
        for plugin in session.config.pluginmanager.get_plugins():
            if isinstance(plugin, Summary):
                plugin.take(found)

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
        record = self._record(self._checks, "", has_failed=report.failed)
        if record.unexpected and hasattr(report, "wasxfail"):
            record = replace(record, outcome="expected", unexpected=False, expectation="The test has the mark xfail.")
        if record.unexpected and record.outcome != "fail" and report.passed and not self._reports_only:
            report.outcome, report.longrepr = "failed", inert(explain(record))
        report.gradconform_upgrade = carried(record)
        report.gradconform_checks = _lines(new)
        return report

    def _record(self, checks: list[Check], file: str, *, has_failed: bool) -> Record:
        """That of the worst check. Among faults, one that is not a known failure comes first."""
        judged = [(self._judged(check.result, file), check) for check in checks]
        record, check = min(
            judged,
            key=lambda pair: (list(WORDS).index(pair[0].result.status), not pair[0].unexpected, bool(pair[1].alarm)),
        )
        words = [WORDS[check.result.status] for check in checks]
        counts = ", ".join(f"{words.count(word):,} {word}" for word in COUNTED if word in words)
        original = f"raises {check.alarm}" if check.alarm else "passes it."
        notes = (f"The checks of this test: {counts}. This is the worst, and the original checker {original}",)
        seconds = sum(check.result.seconds for check in checks)
        record = replace(record, result=replace(record.result, notes=(*record.result.notes, *notes), seconds=seconds))
        if record.outcome == "fail" and check.alarm and not has_failed:
            return replace(record, outcome="expected", unexpected=False, expectation="The test expects this failure.")
        return record

    def _judged(self, result: Result, file: str) -> Record:
        assert self._context is not None
        if self._item is None:
            return self._context.judge.record(replace(result, case=f"{file} {OUTSIDE_TESTS}".lstrip()), Origin())
        origin = Origin(path=relative(self._item.path, self._item.config.invocation_params.dir))
        test = self._item.nodeid.partition("::")[2]
        again = replay(origin, test, "--gradconform-upgrade", f"--gradconform-seed={self.seed}")
        return self._context.judge.record(replace(result, case=self._item.nodeid, replay=again), origin)


class Summary:
    """The plugin that counts the checks, in the process that sees every report."""

    def __init__(self, keep: Callable[[str, Record], None]) -> None:
        self._keep = keep
        self._checks: list[tuple[str, ...]] = []  # the test, the verdict, its reason and the alarm
        self._taken: set[str] = set()

    def take(self, outside_tests: Iterable[tuple[str, list[list[str]]]]) -> None:
        """Keep the checks that were made outside tests. Each of xdist's workers makes the same ones."""
        for text, lines in outside_tests:
            record = decode_record(json.loads(text))
            if (name := record.result.case) not in self._taken:
                self._taken.add(name)
                self._keep(name, record)
                self._checks += [(name, *line) for line in lines]

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """Take those of one of xdist's workers."""
        self.take(getattr(node, "workeroutput", {}).get(OUTSIDE_TESTS, ()))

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


def _lines(checks: list[Check]) -> list[list[str]]:
    return [[WORDS[result.status], _headline(result), alarm] for result, alarm in checks]


def _headline(result: Result) -> str:
    if not result.findings:
        return result.reason
    finding = result.findings[0]
    return " ".join(filter(None, (finding.kind, finding.argument, finding.location and f"at {finding.location}")))
