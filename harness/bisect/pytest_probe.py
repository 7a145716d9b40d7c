"""The verdict of a plain pytest test, inside an environment under test."""

import os
import random
import re
import sys
import traceback
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from gradconform.bisect.question import Question
from gradconform.bisect.verdict import CRASHED, Verdict
from gradconform.core.contract.errors import SUMMARY_LENGTH, summarise
from gradconform.core.contract.results import KINDS
from gradconform.run.raised import result_behind

# The project's own options often need plugins that are not installed here, such as those for coverage.
ARGUMENTS = ("-p", "no:cacheprovider", "-o", "addopts=", "-o", "required_plugins=", "--runxfail", "--tb=short", "-q")
TEST_PACKAGE = re.compile(r"(\w+_)?test(s|ing)?")
URGENCY = ("error", "unsupported", "fail", "inconclusive", "pass")  # of the verdicts of several tests, the first counts


def run_test(question: Question, reply: Callable[[Verdict], None]) -> None:
    """Run the test, leaving at each stage the reply that stands if the process dies in it."""
    os.environ.pop("PYTEST_ADDOPTS", None)
    random.seed(question.seed)
    np.random.seed(question.seed)
    options = [f"-k={question.expression}"] if question.expression else []
    options += [f"--gradconform-backend={question.backend}"] if question.backend else []
    options += [f"--gradconform-seed={question.seed}"] if question.seed else []
    options += ["--gradconform-upgrade"] if question.upgrade else []
    watcher = _Watcher(question, reply)
    code = pytest.main([os.path.abspath(question.file) + question.node, *ARGUMENTS, *options], plugins=[watcher])
    reply(watcher.verdict(code))


class _WorkingCopy:
    """An import finder for the test and its fixtures, which are the same for every version, as a case is.

    Without it, a test inside a package would be looked for in each version's own copy of that package.
    """

    def __init__(self, test: Path) -> None:
        chain = [test.with_suffix("")]
        while (chain[0].parent / "__init__.py").exists() and chain[0].parent.name.isidentifier():
            chain.insert(0, chain[0].parent)
        self._folders = {}  # by the name of a module, the folder that it is in
        for depth, path in enumerate(chain):
            package = [one.name for one in chain[:depth]]
            self._folders[".".join([*package, "conftest"])] = path.parent
            if path is chain[-1] or TEST_PACKAGE.fullmatch(path.name):
                self._folders[".".join([*package, path.name])] = path.parent
        del self._folders["conftest"]  # outside a package there may be several, which pytest finds by their paths

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if name not in self._folders:
            return None
        others = [finder for finder in sys.meta_path if finder is not self]
        return next(filter(None, (finder.find_spec(name, [str(self._folders[name])]) for finder in others)), None)


class _Watcher:
    """A pytest plugin that keeps a verdict for each test."""

    def __init__(self, question: Question, reply: Callable[[Verdict], None]) -> None:
        self._question, self._reply = question, reply
        self._tests: dict[str, Verdict] = {}
        self._obstacle: Verdict | None = None

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self) -> Generator[None, Any, None]:
        sys.meta_path.insert(0, _WorkingCopy(Path(self._question.file).absolute()))
        if failure := (yield).excinfo:
            cause = failure[1].__cause__ or failure[1]
            self._obstacle = Verdict.untestable(f"an import fails, in a conftest.py: {summarise(cause)}")

    def pytest_collectreport(self, report: Any) -> None:
        if report.skipped:
            self._obstacle = _skipped(report)
        elif report.failed:
            lines = report.longreprtext.splitlines()
            errors = [line[1:].strip() for line in lines if re.match(r"E +[\w.]+(:|$)", line)]
            cause = (errors or lines or [""])[-1][:SUMMARY_LENGTH]
            self._obstacle = Verdict.untestable(f"the test cannot be imported: {cause}\n{report.longreprtext}")

    def pytest_runtest_logstart(self) -> None:
        self._reply(Verdict(status="error", reason=CRASHED, case=self._question.path))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Generator[None, Any, None]:
        report = (yield).get_result()
        name = item.nodeid.partition("::")[2]
        if report.when == "teardown" or (name in self._tests and self._tests[name].status != "pass"):
            return
        if report.skipped:
            self._tests[name] = _skipped(report)
        elif call.excinfo and not report.passed:
            self._tests[name] = _failed(call.excinfo.value, report.longreprtext, self._question.file)
        elif report.when == "call":
            self._tests[name] = Verdict(status="pass")

    def verdict(self, code: int) -> Verdict:
        """That of the test, or of all its parameters together."""
        if self._obstacle:
            return self._obstacle
        if not self._tests:
            return Verdict.untestable(f"pytest finds no such test to run (its exit code is {int(code)})")
        verdicts = list(self._tests.values())
        ran = [verdict for verdict in verdicts if verdict.status in URGENCY]
        if not ran:
            return verdicts[0]
        kinds = [kind for kind in KINDS if any(kind in verdict.kinds for verdict in ran)]
        first = min(ran, key=lambda verdict: (URGENCY.index(verdict.status), list(verdict.kinds[:1]) != kinds[:1]))
        tests = {name: verdict.status for name, verdict in self._tests.items()}
        return replace(first, case=self._question.path, kinds=kinds * (first.status == "fail"), tests=tests)


def _skipped(report: Any) -> Verdict:
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
    return Verdict.untestable(f"the test is skipped: {reason.removeprefix('Skipped: ')}")


def _failed(error: BaseException, report: str, file: str) -> Verdict:
    """The finding behind the failure if there is one, and otherwise the assertion or the exception."""
    if not isinstance(error, AssertionError | pytest.fail.Exception):
        stack = "".join(traceback.format_exception(error))
        return Verdict(status="error", reason=summarise(error), detail=report).unless_an_import(stack)
    if (result := result_behind(error)) is not None:
        return Verdict.of(result).unless_an_import(result.traceback)
    name = os.path.basename(file)
    lines = [at.lineno for at in traceback.extract_tb(error.__traceback__) if os.path.basename(at.filename) == name]
    place = f" at {name}:{lines[-1]}" if lines else ""
    return Verdict(status="fail", reason=f"the assertion{place} fails: {summarise(error)}", detail=report)
