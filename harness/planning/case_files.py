"""Which files under a path may declare cases. Nothing is imported to find out."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from gradconform.core.contract.errors import UsageError
from gradconform.run.loading import suite_names

NEVER_OWN = frozenset({".git", "__pycache__", "node_modules", "site-packages"})  # folders that hold none of the user's
SKIPPED_FOLDER = "build"  # Like a hidden folder, it usually holds copies.
SKIPPED_FILES = frozenset({"__main__.py", "conftest.py", "setup.py"})
# A folder may hold scripts that do real work when imported, so only files that can declare a case are.
NAMES_A_CASE = re.compile(rb"^\W*(?:(?:from|import) .*(?<![a-z])|@.*)case", re.MULTILINE)
CALLS_CASE = re.compile(rb"\bcase\s*\(|gradconform\.case\b")
CHECKS_DIRECTLY = re.compile(rb"\b(?:watch|check|check_step|assert_gradients)\b")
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
    passed_over: dict[Path, Path] = {}  # by what is skipped, the first file with cases in it
    for file, text in _sources(folder, set(), found.unreadable):
        if skipped := _skipped_part(file, folder):
            if DECORATES.search(text):
                passed_over.setdefault(skipped, file)
        elif _may_declare(text):
            found.files.append(file)
            factories |= {file.stem} if HAS_FACTORY.search(text) else set()
        else:
            others[file] = set(re.findall(r"\w+", b" ".join(IMPORTS.findall(text)).decode(errors="replace")))
    found.unreadable = {path: why for path, why in found.unreadable.items() if not _skipped_part(path, folder)}
    for skipped, file in passed_over.items():
        advice = f"{skipped.name} is skipped in a folder; to run them, name {skipped} on the command line"
        found.warnings.append(f"Not run: the cases in {file}, since {advice}")
    for file, imported in others.items():
        if used := sorted(imported & factories):
            advice = "if it declares cases, name it on the command line"
            found.warnings.append(f"Not run: {file}, which imports {used[0]} but never mentions a case; {advice}")
    return found


def _may_declare(text: bytes) -> bool:
    """A training script may use gradconform too, so that says nothing if it is only for a direct check."""
    is_for_cases = CALLS_CASE.search(text) or not CHECKS_DIRECTLY.search(text)
    return bool(NAMES_A_CASE.search(text) or (b"gradconform" in text and is_for_cases))


def _sources(entry: Path, visited: set[Path], unreadable: dict[Path, str]) -> Iterator[tuple[Path, bytes]]:
    """Each Python file with its text. Links are followed, and whatever two of them lead to is taken once."""
    try:
        if entry.is_dir():
            if (real := entry.resolve()) not in visited:
                visited.add(real)
                for member in sorted(entry.iterdir(), key=lambda member: (member.is_symlink(), member)):
                    if not _is_foreign(member):
                        yield from _sources(member, set(visited) if _is_skipped(member) else visited, unreadable)
        elif entry.is_symlink() and not entry.exists() and entry.suffix.lower() in ("", ".py"):
            unreadable[entry] = f"{entry} cannot be read: it is a link to {entry.readlink()}, which is not there"
        elif entry.suffix.lower() == ".py" and entry.is_file():
            yield entry, entry.read_bytes().replace(b"\0", b"")  # so that a file in UTF-16 is recognised, and named
    except OSError as error:
        unreadable[entry] = f"{entry} cannot be read: {error.strerror}"


def _is_foreign(entry: Path) -> bool:
    """Whether it is not worth searching: it is installed code, or a link that would lead out of a skipped place."""
    is_environment = any(os.path.exists(entry / name) for name in ("pyvenv.cfg", "conda-meta"))
    return entry.name in NEVER_OWN or is_environment or (_is_skipped(entry) and entry.is_symlink())


def _is_skipped(entry: Path) -> bool:
    return entry.name.startswith(".") or entry.name == SKIPPED_FOLDER or entry.name in SKIPPED_FILES


def _skipped_part(file: Path, folder: Path) -> Path | None:
    """The file itself or a folder around it, below the one that is searched, if that is skipped."""
    below = [file, *file.parents][: len(file.relative_to(folder).parts)]
    return next(filter(_is_skipped, reversed(below)), None)
