"""`--gradconform-sweep`: recording a package's calls, in each process that runs tests."""

import sys
from collections.abc import Generator, Sequence
from contextlib import suppress
from typing import Any

import pytest
from wrapt import register_post_import_hook

from gradconform.core.contract.errors import UsageError
from gradconform.sweep.archive import Archive, Census
from gradconform.sweep.recording.recorder import Recorder


class Recording:
    """It starts once the tests have imported the package, since they may first set a path or a variable for it."""

    def __init__(self, packages: Sequence[str], archive: Archive, *, is_worker: bool = False) -> None:
        self._packages, self._archive, self._is_worker = packages, archive, is_worker
        self._roots = {package.partition(".")[0] for package in packages}
        self._recorder: Recorder | None = None
        self._has_begun = False
        for root in self._roots:
            register_post_import_hook(self._after_import, root)

    def finish(self) -> None:
        """Put the package back as it was."""
        recorder, self._recorder, self._has_begun = self._recorder, None, True
        if recorder:
            recorder.finish()

    def pytest_collection_finish(self) -> None:
        """Import a package that no test file has. xdist's workers leave the error to their controller."""
        try:
            self._begin()
        except UsageError as error:
            if not self._is_worker:
                raise pytest.UsageError(f"gradconform: {error}") from error
            self._archive.save_census(Census(error=str(error)))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        """Note which test is running."""
        if self._recorder:
            self._recorder.start_test(item.nodeid, getattr(item, "module", None))
        return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self) -> Generator[None, Any, Any]:
        """Stop after the last test."""
        try:
            return (yield)
        finally:
            self.finish()

    def _after_import(self, _: object) -> None:
        if self._roots <= sys.modules.keys():
            with suppress(UsageError):  # It is tried again after collection, where an error can be reported.
                self._begin()

    def _begin(self) -> None:
        if self._has_begun:
            return
        self._has_begun = True  # Importing the package calls this again.
        try:
            self._recorder = Recorder(self._packages, self._archive)
        finally:
            self._has_begun = self._recorder is not None
