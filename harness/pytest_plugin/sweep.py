"""`--gradconform-sweep`: checking the recorded calls after the last test, and reporting on them."""

import tempfile
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from gradconform.core.contract.errors import UsageError
from gradconform.pytest_plugin.context import Context
from gradconform.pytest_plugin.record import Recorder
from gradconform.pytest_plugin.sweep_recording import Recording
from gradconform.reports.output import check_folder
from gradconform.reports.progress import with_progress
from gradconform.reports.run import Record, plural, unloaded
from gradconform.reports.text import inert, one_line
from gradconform.sweep import frameworks, summary
from gradconform.sweep.archive import Archive
from gradconform.sweep.cases import SUITE, all_cases, cases_of
from gradconform.sweep.checking.inside import Job
from gradconform.sweep.known import judged, updated
from gradconform.sweep.reproducers import with_scripts
from gradconform.sweep.running import Checked, check_all
from gradconform.workers.pool import usable_cores

FOLDER = "gradconform_sweep"  # the key under which xdist's workers are told where to save
DEFAULT_TIMEOUT = 60.0  # seconds for one input, which usually takes a fraction of one
DEFAULT_REPRODUCERS = "gradconform-reproducers"


def start(config: pytest.Config, context: Context, records: Recorder | None) -> None:
    """Register the plugins of this process. `records` is None in xdist's workers. Raises UsageError."""
    packages = tuple(dict.fromkeys(name.strip() for name in config.option.gradconform_sweep))
    if wrong := [name for name in packages if not all(part.isidentifier() for part in name.split("."))]:
        raise UsageError(f"{wrong[0]!r} is not a module's name; write the package to sweep as in an import statement")
    if records is None:
        archive = Archive(Path(config.workerinput[FOLDER]))  # type: ignore[attr-defined]
    else:
        folder = tempfile.TemporaryDirectory(prefix="gradconform-")
        config.add_cleanup(folder.cleanup)
        archive = Archive(Path(folder.name))
        config.pluginmanager.register(Checking(config, context, records, packages, archive))
    config.pluginmanager.register(recording := Recording(packages, archive, is_worker=records is None))
    config.add_cleanup(recording.finish)


class Checking:
    """The plugin that checks the calls, in the process that sees every report."""

    def __init__(
        self, config: pytest.Config, context: Context, records: Recorder, packages: tuple[str, ...], archive: Archive
    ) -> None:
        option, self._start = config.option, config.invocation_params.dir
        self._option, self._context, self._records = option, context, records
        self._packages, self._archive = packages, archive
        self._folder = self._start / (option.gradconform_reproducers or DEFAULT_REPRODUCERS)
        if option.gradconform_reproducers:
            check_folder(self._folder)
        self._summary: summary.Summary | None = None
        self._remarks: list[str] = []
        self._error = ""
        records.is_waiting = True

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """Tell one of xdist's workers where to save."""
        node.workerinput[FOLDER] = str(self._archive.folder)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, Any, Any]:
        """Check after the last test, unless the run was cut short."""
        outcome = yield
        if not self._records.is_dry:
            if terminal := session.config.pluginmanager.get_plugin("terminalreporter"):
                terminal.line("")
            try:
                self._sweep()
            except UsageError as error:
                self._error = str(error)
                self._records.keep(SUITE, replace(unloaded(SUITE, self._error), path=""))
            self._records.is_waiting = False
        return outcome

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """A sweep that could check nothing is a mistake in its use."""
        if self._error:
            session.exitstatus = pytest.ExitCode.USAGE_ERROR

    @pytest.hookimpl(tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        """Print the failures, and what became of each function."""
        if self._records.is_dry:
            return
        terminalreporter.section(one_line(f"gradconform sweep of {', '.join(self._packages)}"))
        if self._summary:
            for line, markup in self._summary.lines():
                terminalreporter.write_line(line, **markup)
            for line in (self._summary.totals, *self._remarks):
                terminalreporter.write_line(inert(one_line(line)), bold=True)
        if error := self._error or "The run was cut short, so the sweep is not complete." * self._records.is_waiting:
            terminalreporter.write_line(inert(f"gradconform: {error}"), red=True, bold=True)

    def _sweep(self) -> None:
        if (census := self._archive.census()).error:
            raise UsageError(census.error)
        names, seed, finished = self._archive.names(), self._context.settings.seed, list[Checked]()
        jobs = [Job(self._packages, census.import_path, self._archive, name, seed) for name in names]
        timeout = self._option.gradconform_timeout or self._context.project_timeout or DEFAULT_TIMEOUT
        try:
            with closing(check_all(jobs, self._option.gradconform_jobs or usable_cores(), timeout)) as stream:
                results = ((checked, judged(self._context.judge, cases_of(checked))) for checked in stream)
                for checked, records in with_progress(results, len(jobs), _is_unexpected):
                    finished.append(checked)
                    self._keep(records)
        finally:
            self._conclude(finished, is_whole=len(finished) == len(jobs))
        self._require_checks(names)

    def _conclude(self, finished: list[Checked], *, is_whole: bool) -> None:
        """The results of the functions that were finished stand, whatever has stopped the others."""
        cases, context = all_cases(finished), self._context
        path, is_default = self._archive.census().import_path, not self._option.gradconform_reproducers
        try:
            cases = with_scripts(cases, self._folder, self._start, path, is_ignored=is_default)
        except UsageError as error:
            self._remarks.append(f"The scripts are missing: {error}")
        if self._option.gradconform_update_expect and is_whole:
            context.judge, changes = updated(context.judge, cases, self._start / str(context.expect))
            self._remarks.append(f"{context.expect}: {changes}.")
        self._keep(records := judged(self._context.judge, cases))
        pairs, is_verbose = list(zip(cases, records, strict=True)), self._option.verbose > 0
        self._summary = summary.Summary(pairs, self._archive, is_verbose=is_verbose)
        self._records.warnings += self._summary.notices

    def _require_checks(self, names: Sequence[str]) -> None:
        assert self._summary is not None
        for package in self._packages:
            if not any(f"{name}.".startswith(f"{package}.") for name in names):
                kinds = " or ".join(frameworks.NAMES)
                raise UsageError(
                    f"no call of {package} was recorded, so nothing was checked. The tests must call its public "
                    f"functions on floating {kinds} arrays, in pytest's own process."
                )
        if not any(map(self._summary.functions, (summary.CHECKED, summary.FAULTY))):
            raise UsageError(f"none of the {plural(len(names), 'recorded function')} could be decided")

    def _keep(self, records: Sequence[Record]) -> None:
        for record in records:
            self._records.keep(record.result.case, record)


def _is_unexpected(function: tuple[Checked, list[Record]]) -> bool:
    return any(record.unexpected for record in function[1])
