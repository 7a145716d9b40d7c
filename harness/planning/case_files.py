"""Which files under a path may declare cases. Nothing is imported to find out."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from gradconform.core.errors import UsageError
from gradconform.run.loading import suite_names

SKIPPED_FOLDERS = frozenset({"__pycache__", "build", "node_modules", "site-packages"})
SKIPPED_FILES = frozenset({"__main__.py", "conftest.py", "setup.py"})
# A folder may hold scripts that do real work when imported, so only files that can declare a case are.
MAY_DECLARE = re.compile(rb"gradconform|^\W*(?:from |import |@).*case", re.MULTILINE)
DECORATES = re.compile(rb"^[ \t]*@(?:\w+\.)?case\b", re.MULTILINE)
HAS_FACTORY = re.compile(rb"^[ \t]+.*\bcase\(", re.MULTILINE)
IMPORTS = re.compile(rb"^\W*(?:from|import) (.*)", re.MULTILINE)


@dataclass
class CaseFiles:
    """What a search of one path found."""

    files: list[Path] = field(default_factory=list)
    unreadable: dict[Path, str] = field(default_factory=dict)  # files and folders, each with a message
    warnings: list[str] = field(default_factory=list)


def case_files(path: Path) -> CaseFiles:
    """The file itself, or those files under the folder that may declare cases."""
    try:
        if path.is_dir():
            return _search(path)
        if not path.exists():
            hint = f"; for the built-in suite, write --suite {path}" if str(path) in suite_names() else ""
            raise UsageError(f"{path}: no such file or folder{hint}")
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}") from error
    if path.suffix.lower() != ".py":
        raise UsageError(f"{path} is not a Python file")
    return CaseFiles([path])


def _search(folder: Path) -> CaseFiles:
    found, factories, others = CaseFiles(), set(), {}
    for file, text in _sources(folder, set(), found.unreadable):
        if file.name in SKIPPED_FILES:
            if DECORATES.search(text):
                found.warnings.append(f"Not run: the cases in {file}, since a folder's {file.name} is never imported")
        elif MAY_DECLARE.search(text):
            found.files.append(file)
            factories |= {file.stem} if HAS_FACTORY.search(text) else set()
        else:
            others[file] = set(re.findall(r"\w+", b" ".join(IMPORTS.findall(text)).decode(errors="replace")))
    for file, imported in others.items():
        if used := sorted(imported & factories):
            advice = "if it declares cases, name it on the command line"
            found.warnings.append(f"Not run: {file}, which imports {used[0]} but never mentions a case; {advice}")
    return found


def _sources(entry: Path, visited: set[Path], unreadable: dict[Path, str]) -> Iterator[tuple[Path, bytes]]:
    """Each Python file with its text. Links are followed, and whatever two of them lead to is taken once."""
    try:
        if entry.is_dir():
            if (real := entry.resolve()) not in visited:
                visited.add(real)
                for member in sorted(entry.iterdir(), key=lambda member: (member.is_symlink(), member)):
                    if not _is_skipped(member):
                        yield from _sources(member, visited, unreadable)
        elif entry.is_symlink() and not entry.exists() and entry.suffix.lower() in ("", ".py"):
            unreadable[entry] = f"{entry} cannot be read: it is a link to {entry.readlink()}, which is not there"
        elif entry.suffix.lower() == ".py" and entry.is_file():
            yield entry, entry.read_bytes().replace(b"\0", b"")  # so that a file in UTF-16 is recognised, and named
    except OSError as error:
        unreadable[entry] = f"{entry} cannot be read: {error.strerror}"


def _is_skipped(entry: Path) -> bool:
    is_environment = any(os.path.exists(entry / name) for name in ("pyvenv.cfg", "conda-meta"))
    return entry.name.startswith(".") or entry.name in SKIPPED_FOLDERS or is_environment
