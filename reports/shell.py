"""Commands and paths as the user would type them on this system."""

import os
import shlex
import subprocess
import sys
from collections.abc import Iterable

from gradconform.reports.text import one_line


def command(words: Iterable[str]) -> str:
    """One line that this system's shell splits into these words."""
    return subprocess.list2cmdline(words) if sys.platform == "win32" else " ".join(map(_quoted, words))


def relative(path: str | os.PathLike[str], start: str | os.PathLike[str] = os.curdir) -> str:
    """The path from `start`, or the absolute one if it is on another drive."""
    try:
        return os.path.relpath(path, start)
    except ValueError:
        return os.path.abspath(path)


def _quoted(word: str) -> str:
    """A tab or a newline would not survive being printed and copied, so it is spelled out in `$'...'`."""
    if one_line(word) == word:
        return shlex.quote(word)
    return "$'" + one_line(word.replace("\\", "\\\\").replace("'", "\\'")) + "'"
