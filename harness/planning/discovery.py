"""Finding cases in users' files. Needs only NumPy and the standard library."""

import os
from collections.abc import Iterable
from pathlib import Path

from gradconform.core.contract.case import Case
from gradconform.core.contract.errors import UsageError
from gradconform.planning.case_files import case_files
from gradconform.run.declared.builders import builder_of
from gradconform.run.loading import load_file


class Loader:
    """Imports the files of one run. A case that several of them import belongs to the first."""

    def __init__(self) -> None:
        self._first_seen: dict[str, tuple[Path, Case]] = {}

    def load(self, file: Path) -> tuple[list[Case], bool]:
        """The file's cases that no earlier file had, and whether it has any at all."""
        cases = load_file(file)
        for case in cases:
            other_file, other = self._first_seen.get(case.id, (file, case))
            if builder_of(other) is not builder_of(case):
                raise UsageError(f"{other_file} and {file} both have a case with the id {case.id}: rename one")
        own = [case for case in cases if case.id not in self._first_seen]
        self._first_seen |= {case.id: (file, case) for case in own}
        return own, bool(cases)


def load_paths(paths: Iterable[str | os.PathLike[str]]) -> list[Case]:
    """The cases in these Python files and folders. Raises UsageError unless every file can be loaded."""
    loader, cases = Loader(), []
    for path in map(Path, paths):
        found = case_files(path)
        if found.unreadable:
            raise UsageError("\n".join(found.unreadable.values()))
        loaded = list(map(loader.load, found.files))
        if not any(has_cases for _, has_cases in loaded):
            raise no_cases(path)
        cases += [case for own, _ in loaded for case in own]
    return cases


def no_cases(path: Path) -> UsageError:
    """The error for a path under which nothing is declared."""
    return UsageError(f"{path} has no cases: declare one with @gradconform.case()")
