"""The options that name report files: checking them before a run, and writing them after it."""

import argparse
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gradconform.core.errors import UsageError
from gradconform.reports import annotations, junit, markdown, runfile, spreadsheet, webpage
from gradconform.reports.files import check_writable, is_stream, write_atomically
from gradconform.reports.frames import require
from gradconform.reports.run import Run


@dataclass(frozen=True)
class Format:
    """One kind of report file."""

    description: str
    render: Callable[[Sequence[Run]], str]
    needs: tuple[str, ...] = ()  # optional modules


FORMATS = {
    "json": Format("save the results for `report` and `diff` to read", lambda runs: runfile.render(runs[0])),
    "html": Format("write a report as a single web page", webpage.render, ("pandas", "jinja2")),
    "junit": Format("write the results as JUnit XML", junit.render),
    "markdown": Format("write a Markdown summary for a CI job", markdown.render, ("pandas",)),
    "csv": Format("write a table with one row for each result", spreadsheet.render, ("pandas",)),
}


def add_output_options(parser: argparse.ArgumentParser) -> Any:
    """Add an option for each format, and one for the terminal. Returns their group."""
    group = parser.add_argument_group("output")
    for name, format in FORMATS.items():
        group.add_argument(f"--{name}", type=Path, metavar="FILE", help=format.description)
    group.add_argument("-v", "--verbose", action="store_true", help="show every case, and every finding in full")
    return group


def check_outputs(args: argparse.Namespace, inputs: Iterable[str | Path]) -> None:
    """Raise UsageError for any output that could not be written, or that would replace an input or another output."""
    taken = {Path(path).resolve(): "an input" for path in inputs}
    for name, path in _chosen(args).items():
        require(f"--{name}", *FORMATS[name].needs)
        check_writable(path)
        if path.suffix.lower() == ".py":  # as when the FILE is forgotten before a PATH
            raise UsageError(f"--{name} {path} names a Python file, which a report must not overwrite")
        if path.resolve() in taken and not path.is_char_device():
            raise UsageError(f"--{name} {path} would overwrite {taken[path.resolve()]}")
        taken[path.resolve()] = f"the file for --{name}"


def replace_stale_outputs(args: argparse.Namespace, start: Run) -> None:
    """Write the reports of a run that has only begun, so that killing it cannot leave an older run's in their place."""
    for name, path in _chosen(args).items():
        if name != "json" and not is_stream(path):
            write_atomically(path, FORMATS[name].render([replace(start, running=True)]))


def annotate(runs: Sequence[Run]) -> None:
    """In GitHub Actions, mark the line of each unexpected finding."""
    if annotations.are_wanted():
        failures = [(record.result, record.path) for run in runs for record in run.records if record.unexpected]
        for command in annotations.annotations(failures):
            print(command)


def write_outputs(args: argparse.Namespace, runs: Sequence[Run]) -> None:
    """Write each file, the run file first. One that fails does not cost the others."""
    failures = []
    for name, path in _chosen(args).items():
        try:
            write_atomically(path, FORMATS[name].render(runs))
        except UsageError as error:
            failures.append(f"{error}{_rescue(runs) if name == 'json' else ''}")
    if failures:
        raise UsageError("\n".join(failures))


def _rescue(runs: Sequence[Run]) -> str:
    """Save the run file in the system's temporary folder, and say where."""
    try:
        with tempfile.NamedTemporaryFile("wb", prefix="gradconform-run-", suffix=".json", delete=False) as file:
            file.write(runfile.render(runs[0]).encode())
    except OSError:
        return ""
    return f"; the run is saved as {file.name}"


def _chosen(args: argparse.Namespace) -> dict[str, Path]:
    return {name: path for name in FORMATS if (path := getattr(args, name)) is not None}
