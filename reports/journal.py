"""A run file that grows as its run goes, so that a killed run leaves every finished result."""

import os
from dataclasses import replace
from pathlib import Path

from gradconform.core.contract.errors import UsageError
from gradconform.reports import runfile
from gradconform.reports.output import Output
from gradconform.reports.run import Environment, Record, Run


def held_by(output: Output | None) -> Run | None:
    """The run that this output is about to replace, if there is one."""
    if output is None or output.is_stream or not output.path.exists() or not output.path.stat().st_size:
        return None
    try:
        return runfile.read_run(output.path)
    except UsageError as error:
        raise UsageError(f"{error}. To replace the file, delete it first.") from error


def mark_as_running(output: Output | None) -> Run | None:
    """The same, after marking it as unfinished. A run that dies before its first result then leaves no green file."""
    if output and (older := held_by(output)):
        output.write(runfile.render(replace(older, running=True)))
        return older
    return None


class Journal:
    """Each result is written over the file's closing lines, with new ones after it, so the cost stays linear."""

    def __init__(self, output: Output | None, start: Run) -> None:
        """Without an output, or with a pipe, nothing is written."""
        self._output = output if output and not output.is_stream else None
        self._run, self._records = replace(start, running=True), list(start.records)
        self._size = self._ending = 0  # the bytes in the file, and how many of them follow the last result
        self._inode = 0
        self._rewrite()

    def add(self, record: Record, unfinished: int, environment: Environment) -> None:
        """Save one more result, and how many are still to come."""
        self._records.append(record)
        is_same = environment == self._run.environment
        self._run = replace(self._run, unfinished=unfinished, environment=environment)
        if self._output and not (is_same and len(self._records) > 1 and self._append(self._output.path, record)):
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
        if self._output is None:
            return
        try:
            self._output.write(runfile.render(replace(self._run, records=tuple(self._records))))
            status = self._output.path.stat()
        except (UsageError, OSError):  # the run goes on, and its last write reports the failure
            self._output = None
        else:
            self._inode, self._size, self._ending = status.st_ino, status.st_size, len(runfile.ending(self._run))
