"""Cases as pytest tests."""

import inspect
import json
import os
from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from gradconform.core.case import Case
from gradconform.core.errors import UsageError
from gradconform.core.results import Result
from gradconform.planning.discovery import load_suite, suite_module, unwrap_marks
from gradconform.planning.environment import current_environment
from gradconform.planning.expectations.entries import read_entries
from gradconform.planning.expectations.judge import Judge
from gradconform.planning.plan import Listing, Origin, Task, idle_warnings
from gradconform.planning.project import RANGES, default_timeout, read_project
from gradconform.planning.settings import Settings
from gradconform.reports.run import Record
from gradconform.reports.runfile import encode_record
from gradconform.reports.text import explain, one_line
from gradconform.run.registry import require
from gradconform.run.runner import run_case

NO_RESULT = "the test ended without a result: its process died, or pytest cut it short"


class Context:
    """What the tests of one session share: pytest's options, over `[tool.gradconform]`."""

    def __init__(self, config: pytest.Config) -> None:
        project, option = read_project(config.rootpath), config.option
        self.backends = tuple(option.gradconform_backend or project.backends)
        numbers = {"seed": option.gradconform_seed, "examples": option.gradconform_examples}
        given = {name: value for name, value in numbers.items() if value is not None}
        if wrong := [name for name, value in given.items() if not RANGES[name].holds(value)]:
            raise UsageError(f"--gradconform-{wrong[0]} must be {RANGES[wrong[0]].description}")
        self.settings = Settings.from_options({"seed": project.seed} | given)
        self.timeout = project.timeout or default_timeout(self.settings.examples)  # for `after_import` only
        for name in self.backends:
            require(name)
        for name in option.gradconform_suite or ():
            suite_module(name)
        expect = option.gradconform_expect or project.expect
        self.environment = current_environment()
        self.judge = Judge(
            read_entries(Path(expect)) if expect else [],
            self.environment.packages,
            strict=bool(option.gradconform_strict or project.strict),
        )

    def items_in_module(self, module: pytest.Module, name: str, cases: list[Case]) -> list[pytest.Item]:
        """The tests for the cases that one name in a test file holds."""
        origin = Origin(path=os.path.relpath(module.path, module.config.invocation_params.dir))
        value = vars(module.obj)[name]
        items = []
        for case in cases:
            label = case.id.partition("/")[2] if type(value) in (list, tuple) else name
            for item in self.items(module, label, case, origin):
                for mark in unwrap_marks(value)[1]:
                    item.add_marker(getattr(pytest.mark, mark.name).with_args(*mark.args[:-1], **mark.kwargs))
                items.append(item)
        return items

    def suite_collector(self, session: pytest.Session, suite: str) -> pytest.Collector:
        """The collector of a built-in suite."""
        return SuiteCollector.from_parent(session, name=suite, nodeid=suite, context=self)

    def items(self, parent: pytest.Collector, label: str, case: Case, origin: Origin) -> Iterator[pytest.Item]:
        """One test for each backend. A user's case that has none is one skipped test, so that it is not missed."""
        listing = Listing.of(case, origin)
        for task in listing.tasks(self.backends):
            yield CaseItem.from_parent(parent, name=f"{label}[{task.backend}]", case=case, task=task, context=self)
        for reason in idle_warnings([listing], self.backends):
            item = CaseItem.from_parent(parent, name=label, case=case, task=Task(listing, ""), context=self)
            item.add_marker(pytest.mark.skip(reason=reason))
            yield item

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        """Put the record on the report, which xdist carries to its controller."""
        report = yield
        if isinstance(item, CaseItem) and report.when != "teardown":
            report.gradconform = json.dumps(encode_record(item.record))
        return report


class SuiteCollector(pytest.Collector):
    """A built-in suite."""

    def __init__(self, *, context: Context, **keywords: Any) -> None:
        super().__init__(**keywords)
        self.context = context

    def collect(self) -> Iterator[pytest.Item]:
        """Its cases, named by their ids."""
        for case in load_suite(self.name):
            yield from self.context.items(self, case.id, case, Origin(suite=self.name))


class CaseItem(pytest.Item):
    """One case on one backend, run in pytest's own process."""

    def __init__(self, *, case: Case, task: Task, context: Context, **keywords: Any) -> None:
        super().__init__(**keywords)
        self.case, self.task, self.context = case, task, context
        self._record: Record | None = None
        self.add_marker("gradconform")
        for mark in getattr(case.build, "pytestmark", ()):
            self.add_marker(getattr(pytest.mark, mark.name).with_args(*mark.args, **mark.kwargs))

    @property
    def record(self) -> Record:
        """The record of the test, which is an error until it has run to its end."""
        return self._record or self._judged(self.task.error(self.context.settings, NO_RESULT))

    def runtest(self) -> None:
        """Fail if the result is unexpected, xfail if it is a known failure, and skip if there is no verdict."""
        settings = self.context.settings
        try:
            result = run_case(self.case, self.task.backend, timeout=self.context.timeout, **settings.keywords())
        except UsageError as error:
            result = self.task.error(settings, str(error))
        self._record = record = self._judged(result)
        if record.unexpected:
            pytest.fail(explain(record), pytrace=False)
        if record.outcome == "expected":
            pytest.xfail(one_line(record.headline))
        if record.outcome in ("inconclusive", "unsupported"):
            raise pytest.skip.Exception(one_line(f"{record.label}: {record.headline}"), _use_item_location=True)

    def reportinfo(self) -> tuple[Path, int, str]:
        """Where the case is declared."""
        code = getattr(inspect.unwrap(self.case.build), "__code__", None)
        declared_here = code and Path(code.co_filename) == self.path
        return self.path, code.co_firstlineno - 1 if code and declared_here else 0, self.name

    def _judged(self, result: Result) -> Record:
        replay = self.task.replay(self.context.settings)
        return self.context.judge.record(replace(result, replay=replay), self.task.case.origin)
