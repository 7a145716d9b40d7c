"""Finding cases in users' files and in the built-in suites. Needs only NumPy and the standard library."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from gradconform.core.case import Case
from gradconform.core.errors import UsageError
from gradconform.planning.selection import select
from gradconform.run.loading import cases_in, load_file, load_suite, suite_module, suite_names, unwrap_marks

__all__ = [
    "cases_by_file",
    "cases_in",
    "load_file",
    "load_paths",
    "load_suite",
    "select",
    "suite_module",
    "suite_names",
    "unwrap_marks",
]

SKIPPED_FOLDERS = frozenset({"__pycache__", "build", "node_modules", "site-packages"})
SKIPPED_FILES = frozenset({"__main__.py", "conftest.py", "setup.py"})
# A folder may hold scripts that do real work when imported, so only files that can declare a case are.
MAY_DECLARE = re.compile(rb"gradconform|^[ \t]*(?:from |import |@).*case", re.MULTILINE)


def load_paths(paths: Iterable[str | os.PathLike[str]]) -> list[Case]:
    """The cases in these Python files and folders."""
    return [case for cases in cases_by_file(paths).values() for case in cases]


def cases_by_file(paths: Iterable[str | os.PathLike[str]]) -> dict[Path, list[Case]]:
    """The cases in these files and folders. One that several files import is listed under the first."""
    found: dict[Path, list[Case]] = {}
    first_seen: dict[str, tuple[Path, Case]] = {}
    for path in map(Path, paths):
        loaded = {file: load_file(file) for file in _case_files(path)}
        if not any(loaded.values()):
            raise UsageError(f"{path} has no cases: declare one at the top level of a file with @gradconform.case()")
        for file, case in ((file, case) for file, cases in loaded.items() for case in cases):
            if case.id not in first_seen:
                first_seen[case.id] = file, case
                found.setdefault(file, []).append(case)
                continue
            other_file, other = first_seen[case.id]
            if other.build is not case.build:
                raise UsageError(f"{other_file} and {file} both have a case with the id {case.id}: rename one")
    return found


def _case_files(path: Path) -> list[Path]:
    """The file itself, or those files under the folder that may declare cases."""
    try:
        if path.is_dir():
            return [file for file in _python_files(path) if MAY_DECLARE.search(file.read_bytes())]
        if not path.exists():
            hint = f"; for the built-in suite, write --suite {path}" if str(path) in suite_names() else ""
            raise UsageError(f"{path}: no such file or folder{hint}")
    except OSError as error:
        raise UsageError(f"{error.filename or path} cannot be read: {error.strerror}") from error
    if path.suffix.lower() != ".py":
        raise UsageError(f"{path} is not a Python file")
    return [path]


def _python_files(folder: Path) -> Iterator[Path]:
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith("."):
            continue
        if entry.is_file():
            if entry.suffix.lower() == ".py" and entry.name not in SKIPPED_FILES:
                yield entry
        elif entry.is_dir() and not entry.is_symlink() and not _is_skipped(entry):
            yield from _python_files(entry)


def _is_skipped(folder: Path) -> bool:
    return folder.name in SKIPPED_FOLDERS or (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
