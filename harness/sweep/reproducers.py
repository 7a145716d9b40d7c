"""Writing the script of each failure of a sweep. Running that script is the failure's replay command."""

import importlib.metadata
from collections.abc import Sequence
from dataclasses import replace
from importlib.machinery import PathFinder
from pathlib import Path

from gradconform.core.binding.frames import INSTALLED
from gradconform.reports.outcomes import diagnosis
from gradconform.reports.output import Output
from gradconform.reports.shell import command, relative
from gradconform.reports.text import one_line
from gradconform.reproducers import KIND, free_path
from gradconform.sweep.cases import Swept


def with_scripts(
    cases: Sequence[Swept], folder: Path, start: Path, import_path: Sequence[str], *, is_ignored: bool
) -> list[Swept]:
    """`start` is where the user is, and `import_path` is the tests'. git is told to leave out a new, ignored folder."""
    written, is_new = list[Path](), not folder.exists()

    def with_script(case: Swept) -> Swept:
        result = case.result
        heading = f"# {one_line(result.case)}: {diagnosis(result)} in {_release(case.function)}{result.version}.\n"
        written.append(path := free_path(folder, result, written))
        Output(path, KIND).write(heading + _path_lines(case.function, import_path, start) + case.verdict.script)
        result = replace(case.verdict.result, replay=command(["python", relative(path, start)]))
        return replace(case, verdict=replace(case.verdict, result=result))

    cases = [with_script(case) if case.verdict.script else case for case in cases]
    if is_new and is_ignored and written:
        Output(folder / ".gitignore", KIND).write("*\n")
    return cases


def _path_lines(function: str, import_path: Sequence[str], start: Path) -> str:
    """pytest finds a package that is not installed, but Python looks only beside the script."""
    package = function.partition(".")[0]
    home = next((folder for folder in import_path if PathFinder.find_spec(package, [folder])), None)
    if home is None or INSTALLED.intersection(Path(home).parts):
        return ""
    return f"import sys\n\nsys.path.insert(0, {relative(Path(home), start)!r})  # where the tests found {package}\n\n"


def _release(function: str) -> str:
    """The package and its version, if it is installed under the name that it is imported by."""
    package = function.partition(".")[0]
    return "".join(f"{package} {one.version}, " for one in list(importlib.metadata.distributions(name=package))[:1])
