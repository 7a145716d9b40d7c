"""Findings as GitHub Actions' workflow commands, which show on their lines in a pull request."""

import os
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from linecache import getline
from pathlib import Path

from gradconform.core.contract.results import Finding, Result, describe_finding
from gradconform.reports.text import printable

MOST = 10  # GitHub shows no more errors than this for one step
GIT_SECONDS = 10
IN_MESSAGE = {"%": "%25", "\r": "%0D", "\n": "%0A"}
IN_PROPERTY = IN_MESSAGE | {":": "%3A", ",": "%2C"}


def are_wanted() -> bool:
    """Whether this process runs in GitHub Actions."""
    return os.environ.get("GITHUB_ACTIONS") == "true"


def annotations(failures: Iterable[tuple[Result, str]]) -> list[str]:
    """A command for each line at fault, given each result with the file of its case or test."""
    commands: dict[tuple[str | None, str | None, str], str] = {}
    for result, path in failures:
        for finding in result.findings:
            key = finding.location, finding.code, finding.kind
            if finding.location and key not in commands and len(commands) < MOST:
                commands[key] = _command(result, finding, Path(path))
    return list(commands.values())


def _command(result: Result, finding: Finding, near: Path) -> str:
    name, _, line = (finding.location or "").rpartition(":")
    properties = {"title": f"{finding.kind} in {result.case}" if result.case else finding.kind}
    if line.isdecimal() and (file := _source_file(name, int(line), finding.code, near)):
        properties = {"file": file, "line": line, **properties}
    listed = ",".join(f"{key}={_escaped(value, IN_PROPERTY)}" for key, value in properties.items())
    message = "\n".join(describe_finding(finding, result.version))
    return f"::error {listed}::{_escaped(message, IN_MESSAGE)}"


def _escaped(text: str, table: dict[str, str]) -> str:
    return printable(text).translate(str.maketrans(table))


def _source_file(name: str, line: int, code: str | None, near: Path) -> str | None:
    """From the top of the repository. A location has only a file's name, so the line's text tells namesakes apart."""
    top, tracked = _repository(Path.cwd())
    candidates = [near.absolute().parent / name, Path.cwd() / name, *(file for file in tracked if file.name == name)]
    for file in map(Path, map(os.path.realpath, candidates)):
        if file.is_relative_to(top) and (text := getline(str(file), line).strip()) and text.startswith(code or ""):
            return file.relative_to(top).as_posix()
    return None


@cache
def _repository(folder: Path) -> tuple[Path, list[Path]]:
    """The top of the checkout around this folder, and its Python files."""
    top = _git(folder, "rev-parse", "--show-toplevel").rstrip("\n") or os.environ.get("GITHUB_WORKSPACE") or folder
    names = _git(Path(top), "ls-files", "-z", "--cached", "--others", "--exclude-standard", "*.py").split("\0")
    return Path(top).resolve(), [Path(top, name) for name in names if name]


def _git(folder: Path, *arguments: str) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, timeout=GIT_SECONDS, check=True)
        return os.fsdecode(done.stdout)
    return ""
