"""The options that name report files: checking them before a run, and writing them after it."""

import argparse
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console

from gradconform.core.contract.errors import UsageError
from gradconform.reports import annotations, junit, markdown, runfile, spreadsheet, webpage
from gradconform.reports.frames import require
from gradconform.reports.journal import mark_as_running
from gradconform.reports.output import STDOUT, Kind, Output, is_same_file
from gradconform.reports.run import Run
from gradconform.reports.terminal import make_console


@dataclass(frozen=True)
class Format:
    """One kind of report file."""

    description: str
    kind: Kind
    render: Callable[[Sequence[Run]], str]
    needs: tuple[str, ...] = ()  # optional modules


FORMATS = {
    "json": Format("save the results for `report` and `diff`", runfile.KIND, lambda runs: runfile.render(runs[0])),
    "html": Format("write a report as a single web page", webpage.KIND, webpage.render, ("pandas", "jinja2")),
    "junit": Format("write the results as JUnit XML", junit.KIND, junit.render),
    "markdown": Format("write a Markdown summary for a CI job", markdown.KIND, markdown.render, ("pandas",)),
    "csv": Format("write a table with one row for each result", spreadsheet.KIND, spreadsheet.render, ("pandas",)),
}


def add_output_options(parser: argparse.ArgumentParser) -> Any:
    """Add an option for each format, and one for the terminal. Returns their group."""
    group = parser.add_argument_group("output")
    for name, format in FORMATS.items():
        group.add_argument(f"--{name}", type=Path, metavar="FILE", help=format.description)
    group.add_argument("-v", "--verbose", action="store_true", help="show every case, and every finding in full")
    return group


class Reports:
    """The files that a command's options name."""

    def __init__(self, args: argparse.Namespace, inputs: Iterable[str | Path]) -> None:
        """Raises UsageError for any that could not be written, or that would replace what it must not."""
        self._outputs: dict[str, Output] = {}
        inputs = tuple(inputs)
        for name, format in FORMATS.items():
            if (path := getattr(args, name)) is None:
                continue
            require(f"--{name}", *format.needs)
            (output := Output(path, format.kind, inputs)).check()
            for option, other in self._outputs.items():
                if is_same_file(path, other.path) and not path.is_char_device():
                    raise UsageError(f"--{name} {path} would overwrite the file for --{option}")
            self._outputs[name] = output
        self.run_file = self._outputs.get("json")
        self._takes_stdout = any(output.descriptor == STDOUT for output in self._outputs.values())

    def console(self) -> Console:
        """Where to print. If a report goes to standard output, nothing else does."""
        return make_console(stderr=self._takes_stdout)

    @contextmanager
    def superseded(self) -> Iterator[Run | None]:
        """Make the files of an earlier run say that this one has not finished. Gives that earlier run.

        A run that is killed at any point then leaves nothing green. One that is refused leaves the files as they were.
        """
        before = {name: data for name, output in self._outputs.items() if (data := output.existing())}
        earlier = mark_as_running(self.run_file)
        self.announce(Run(running=True), only=before)
        try:
            yield earlier
        except UsageError:
            for name, data in before.items():
                with suppress(UsageError):
                    self._outputs[name].write(data)
            raise

    def announce(self, start: Run, only: Iterable[str] = FORMATS) -> None:
        """Write the reports of a run that has only begun. The run file has a journal instead."""
        for name in only:
            if name != "json" and name in self._outputs and not self._outputs[name].is_stream:
                self._outputs[name].write(FORMATS[name].render([start]))

    def write(self, runs: Sequence[Run], *, has_streams: bool = True) -> None:
        """Write each file, the run file first. One that fails does not cost the others."""
        failures = []
        for name, output in self._outputs.items():
            if output.is_stream and not has_streams:
                continue
            try:
                output.write(FORMATS[name].render(runs))
            except UsageError as error:
                failures.append(f"{error}{_rescue(runs) if name == 'json' else ''}")
        if failures:
            raise UsageError("\n".join(failures))

    def annotate(self, runs: Sequence[Run]) -> None:
        """In GitHub Actions, mark the line of each unexpected finding."""
        if annotations.are_wanted():
            failures = [(record.result, record.path) for run in runs for record in run.records if record.unexpected]
            for command in annotations.annotations(failures):
                print(command, file=self.console().file)


def _rescue(runs: Sequence[Run]) -> str:
    """Save the run file in the system's temporary folder, and say where."""
    try:
        path = Path(tempfile.mkdtemp(prefix="gradconform-"), "run.json")
        Output(path, runfile.KIND).write(runfile.render(runs[0]))
    except (OSError, UsageError):
        return ""
    return f"; the run is saved as {path}"
