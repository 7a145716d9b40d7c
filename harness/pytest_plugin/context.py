"""What the tests of one pytest session share, and one case on one backend within it."""

import json
from collections.abc import Generator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pytest

from gradconform.core.contract.case import Case
from gradconform.core.contract.errors import UsageError, summarise
from gradconform.core.contract.results import Result
from gradconform.planning.environment import current_environment
from gradconform.planning.expectations.entries import read_entries
from gradconform.planning.expectations.judge import Judge
from gradconform.planning.plan import Origin, Task
from gradconform.planning.project import RANGES, default_timeout, read_project
from gradconform.planning.settings import Settings
from gradconform.pytest_plugin.redaction import type_and_place, without_operands
from gradconform.reports.run import Record
from gradconform.reports.runfile import encode_record
from gradconform.reports.shell import command
from gradconform.reports.text import explain, inert, one_line
from gradconform.run.declared.marks import Xfail
from gradconform.run.loading import suite_module
from gradconform.run.registry import require
from gradconform.run.runner import run_case

NO_RESULT = "the test ended without a result: its process died, or pytest cut it short"
BACKEND_PARAMETER = "gradconform_backend"
SWEEP_OPTIONS = ("jobs", "timeout", "reproducers", "update-expect")


class Context:
    """pytest's options, over `[tool.gradconform]`. It is also a plugin, in each process that has cases."""

    def __init__(self, config: pytest.Config) -> None:
        start, root, option = config.invocation_params.dir, config.rootpath, config.option
        project = read_project(start if start.is_relative_to(root) else root, root)
        self.backends = tuple(option.gradconform_backend or project.backends)
        numbers = {name: getattr(option, f"gradconform_{name}") for name in ("seed", "examples", "jobs", "timeout")}
        given = {name: value for name, value in numbers.items() if value is not None}
        if wrong := [name for name, value in given.items() if not RANGES[name].holds(value)]:
            raise UsageError(f"--gradconform-{wrong[0]} must be {RANGES[wrong[0]].description}")
        if not option.gradconform_sweep and (stray := [one for one in SWEEP_OPTIONS if _is_given(option, one)]):
            raise UsageError(f"--gradconform-{stray[0]} applies only to --gradconform-sweep")
        self.project_timeout = project.timeout
        self.settings = Settings.from_options({"seed": project.seed} | given)
        self.timeout = project.timeout or default_timeout(self.settings.examples)  # for `after_import` only
        for name in self.backends:
            require(name)
        for name in option.gradconform_suite or ():
            suite_module(name)
        self.expect = expect = option.gradconform_expect or project.expect
        if option.gradconform_update_expect and not expect:
            raise UsageError("--gradconform-update-expect needs a file: name it with --gradconform-expect")
        is_new = option.gradconform_update_expect and not Path(str(expect)).exists()
        self.environment = current_environment()
        self.judge = Judge(
            read_entries(Path(expect)) if expect and not is_new else [],
            self.environment.packages,
            strict=bool(option.gradconform_strict or project.strict),
        )
        self.total = 0  # how many tests of cases this pytest run is to execute

    @pytest.hookimpl(trylast=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        """Make one test for each backend, which is then the last part of its id."""
        if backends := getattr(metafunc.function, "gradconform_stand_in", ()):
            metafunc.parametrize(BACKEND_PARAMETER, backends)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Count the tests that are cases."""
        self.total = sum(TEST in item.stash for item in session.items)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        """Put the cause of a failure on the report, in a form that is fit for a run file."""
        report = yield
        if report.failed and (excinfo := getattr(getattr(report, "call", None), "excinfo", None)):
            report.gradconform_cause = type_and_place(excinfo.value, collector.path)
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        """Put the record on the report, which xdist carries to its controller."""
        report = yield
        if TEST in item.stash:
            record = item.stash[TEST].record_for(report, call)
            report.gradconform = carried(record) if record else ""
            report.gradconform_total = self.total
        return report


def _is_given(options: Any, name: str) -> bool:
    return bool(getattr(options, f"gradconform_{name.replace('-', '_')}"))


def carried(record: Record) -> str:
    """A record as the text that a report carries to the run file."""
    return json.dumps(encode_record(replace(record, result=without_operands(record.result))))


def replay(origin: Origin, test: str, *options: str) -> str:
    """The command that runs one test again, with the fixtures and the conftest.py files that it had."""
    return command(["pytest", f"{origin.arguments()[0]}::{test}", *options])


@dataclass
class CaseTest:
    """One case on one backend, run in pytest's own process."""

    task: Task
    context: Context
    test: str = ""  # its name in its file, unless it is a built-in case
    has_fixtures: bool = False
    _record: Record | None = None

    def run(self, case: Case, xfail: Xfail | None = None) -> None:
        """Fail if the result is unexpected, xfail if it is a known failure, and skip if there is no verdict."""
        __tracebackhide__ = True
        settings, timeout, self._record = self.context.settings, self.context.timeout, None
        try:
            result = run_case(
                case, self.task.backend, timeout=timeout, is_set_up=self.has_fixtures, **settings.keywords()
            )
        except UsageError as error:
            result = self.task.error(settings, str(error))
        self._record = record = self._judged(result)
        if record.unexpected and xfail and xfail.raises and xfail.allows(result):
            pytest.xfail(xfail.reason)  # pytest would compare `raises` with the exception below
        if record.unexpected:
            pytest.fail(inert(explain(record)), pytrace=False)
        if record.outcome == "expected":
            pytest.xfail(one_line(record.headline))
        if record.outcome in ("inconclusive", "unsupported"):
            raise pytest.skip.Exception(one_line(f"{record.label}: {record.headline}"), _use_item_location=True)

    def record_for(self, report: pytest.TestReport, call: pytest.CallInfo[None]) -> Record | None:
        """The record as pytest judged it, or None after a skip. Until the test has run to its end, it is an error."""
        record = self._record if report.when == "call" else None
        if record is None:
            if report.skipped or (report.when == "teardown" and report.passed):
                return None
            reason = f"{summarise(call.excinfo.value)} (in the test's {report.when})" if call.excinfo else NO_RESULT
            return self._judged(self.task.error(self.context.settings, reason))
        if record.unexpected and not report.failed:
            expectation = f"{getattr(report, 'wasxfail', '')} (the mark xfail)".strip()
            return replace(record, outcome="expected", unexpected=False, expectation=expectation)
        if report.failed and not record.unexpected:
            return replace(record, outcome="unexpected-pass", unexpected=True, expectation=report.longreprtext)
        return record

    def _judged(self, result: Result) -> Record:
        settings, origin = self.context.settings, self.task.case.origin
        options = (
            f"--gradconform-{name}={value}"
            for name, value in {"backend": self.task.backend, **settings.keywords()}.items()
        )
        again = replay(origin, self.test, *options) if self.test else self.task.replay(settings)
        return replace(self.context.judge.record(replace(result, replay=again), origin), test=self.test)


TEST = pytest.StashKey[CaseTest]()
