"""The built-in suites as pytest tests."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from gradconform.core.contract.case import Case
from gradconform.planning.plan import Listing, Origin
from gradconform.pytest_plugin.context import TEST, CaseTest, Context
from gradconform.run.loading import load_suite


class SuiteCollector(pytest.Collector):
    """A built-in suite."""

    def __init__(self, *, context: Context, **keywords: Any) -> None:
        super().__init__(**keywords)
        self.context = context

    def collect(self) -> Iterator[pytest.Item]:
        """One test for each case on each backend, named by the case's id."""
        for case in load_suite(self.name):
            for task in Listing.of(case, Origin(suite=self.name)).tasks(self.context.backends):
                item = SuiteItem.from_parent(self, name=f"{case.id}[{task.backend}]", case=case)
                item.stash[TEST] = CaseTest(task, self.context)
                item.add_marker("gradconform")
                yield item


class SuiteItem(pytest.Item):
    """A built-in case, which lies in no test file and so has no fixtures."""

    def __init__(self, *, case: Case, **keywords: Any) -> None:
        super().__init__(**keywords)
        self.case = case

    def runtest(self) -> None:
        """Check the case."""
        self.stash[TEST].run(self.case)

    def reportinfo(self) -> tuple[Path, int, str]:
        """The name that heads its report."""
        return self.path, 0, self.name
