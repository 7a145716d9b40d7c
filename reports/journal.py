"""A run file that grows as its run goes, so that a killed run leaves every finished result."""

import os
from dataclasses import replace
from pathlib import Path

from gradconform.core.errors import UsageError
from gradconform.reports import runfile
from gradconform.reports.files import is_stream, write_atomically
from gradconform.reports.run import Environment, Record, Run


class Journal:
    """Each result is written over the file's closing lines, with new ones after it, so the cost stays linear."""

    def __init__(self, path: Path | None, start: Run) -> None:
        """Without a path, or with that of a pipe, nothing is written."""
        self._path = path if path and not is_stream(path) else None
        self._run, self._records = replace(start, running=True), list(start.records)
        self._size = self._ending = 0  # the bytes in the file, and how many of them follow the last result
        self._inode = 0
        self._rewrite()

    def add(self, record: Record, unfinished: int, environment: Environment) -> None:
        """Save one more result, and how many are still to come."""
        self._records.append(record)
        is_same = environment == self._run.environment
        self._run = replace(self._run, unfinished=unfinished, environment=environment)
        if self._path and not (is_same and len(self._records) > 1 and self._append(self._path, record)):
            self._rewrite()

    def _append(self, path: Path, record: Record) -> bool:
        """Whether the file is still the one that was written, and took the result."""
        ending = runfile.ending(self._run).encode()
        try:
            with path.open("r+b") as file:
                status = os.fstat(file.fileno())
                if (status.st_ino, status.st_size) != (self._inode, self._size):
                    return False
                file.seek(self._size - self._ending)
                file.write(f",\n{runfile.line(record)}".encode() + ending)
                self._size, self._ending = file.tell(), len(ending)
        except OSError:
            return False
        return True

    def _rewrite(self) -> None:
        if self._path is None:
            return
        try:
            write_atomically(self._path, runfile.render(replace(self._run, records=tuple(self._records))))
            status = self._path.stat()
        except (UsageError, OSError):  # the run goes on, and its last write reports the failure
            self._path = None
        else:
            self._inode, self._size, self._ending = status.st_ino, status.st_size, len(runfile.ending(self._run))
