"""Functions with one faulty line, which ends in the comment `# fault`. The marks are model-labelled."""

import inspect
from pathlib import Path
from unittest import mock

import pytest

import gradconform
from gradconform.diagnose.location import budget

MARK = "  # fault"


class Marked:
    """A decorator that collects builders, each of which returns a function and its arguments."""

    def __init__(self):
        self._builders = []

    def __call__(self, operation, **options):
        def collect(build):
            self._builders.append(pytest.param(build, operation, options, id=build.__name__))
            return build

        return collect

    def each(self, test):
        return pytest.mark.parametrize(("build", "operation", "options"), self._builders)(test)


def patient():
    """A context with no time limit on the search, so that a busy machine cannot fail a test."""
    return mock.patch.object(budget, "SECONDS", float("inf"))


def marked_line(build):
    lines, start = inspect.getsourcelines(build)
    (offset,) = (i for i, line in enumerate(lines) if line.rstrip().endswith(MARK))
    return f"{Path(inspect.getsourcefile(build)).name}:{start + offset}", lines[offset].strip()


def assert_located(build, operation, options):
    fn, *args = build()
    with patient():
        result = gradconform.check(fn, *args, **options)
    assert result.status == "fail", result
    finding = result.findings[0]
    assert (finding.location, finding.code) == marked_line(build), result
    assert operation in finding.operation
