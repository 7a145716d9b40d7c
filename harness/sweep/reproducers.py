"""Writing the script of each failure of a sweep. Running that script is the failure's replay command."""

import importlib.metadata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gradconform.reports.outcomes import diagnosis
from gradconform.reports.output import Output
from gradconform.reports.shell import command, relative
from gradconform.reports.text import one_line
from gradconform.reproducers import KIND, free_path
from gradconform.sweep.cases import Swept


def with_scripts(cases: Sequence[Swept], folder: Path, start: Path, *, is_ignored: bool) -> list[Swept]:
    """`start` is where the user is. If the folder is new and `is_ignored`, git is told to leave it out."""
    written, is_new = list[Path](), not folder.exists()

    def with_script(case: Swept) -> Swept:
        result = case.result
        heading = f"# {one_line(result.case)}: {diagnosis(result)} in {_release(case.function)}{result.version}.\n"
        written.append(path := free_path(folder, result, written))
        Output(path, KIND).write(heading + case.verdict.script)
        result = replace(case.verdict.result, replay=command(["python", relative(path, start)]))
        return replace(case, verdict=replace(case.verdict, result=result))

    cases = [with_script(case) if case.verdict.script else case for case in cases]
    if is_new and is_ignored and written:
        Output(folder / ".gitignore", KIND).write("*\n")
    return cases


def _release(function: str) -> str:
    """The package and its version, if it is installed under the name that it is imported by."""
    package = function.partition(".")[0]
    return "".join(f"{package} {one.version}, " for one in list(importlib.metadata.distributions(name=package))[:1])
