"""Noting the files that this process reads, so that a result is reused only while they stay the same.

It needs only the standard library.
"""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

_read: set[str] = set()
_written: set[str] = set()


@cache
def watch() -> None:
    """Start noting, for the rest of the process."""
    sys.addaudithook(_audit)


def note(paths: Iterable[str]) -> None:
    """Add what a child process has read."""
    _read.update(paths)


def paths() -> set[str]:
    """The absolute paths of those read so far, less those that the process has also written."""
    return _read - _written


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        _add(arguments[0], _written if arguments[2] & (os.O_WRONLY | os.O_RDWR) else _read)
    elif event == "import":  # It names the file only for a compiled extension, which is loaded without `open`.
        _add(arguments[1], _read)
    elif event == "ctypes.dlopen":
        _add(arguments[0], _read)


def _add(name: Any, names: set[str]) -> None:
    """A module that came from its bytecode counts as its source."""
    if not isinstance(name, str | bytes | os.PathLike):
        return
    with suppress(OSError):  # The working folder may be gone.
        path = Path(os.path.abspath(os.fsdecode(name)))
        if path.suffix == ".pyc" and names is _read:
            with suppress(ValueError):  # It lies outside the cache, and has no source.
                path = Path(source_from_cache(str(path)))
        names.add(str(path))
