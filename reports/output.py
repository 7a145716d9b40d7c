"""Writing a file for the user. Every command, and the pytest plugin, writes through `Output`."""

import os
import re
import shutil
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gradconform.core.contract.errors import UsageError

HEAD_BYTES = 2000  # Every kind of file that gradconform writes shows what it is within so many.
STDOUT, STDERR = 1, 2
PYTHON_NAME = re.compile(r"\.py($|::)", re.IGNORECASE)  # of a file, or of a pytest test in one


@dataclass(frozen=True)
class Kind:
    """A kind of file, and how to recognise one."""

    name: str  # with its article
    signature: str  # a regular expression that is found near the start of such a file
    read: Callable[[Path], object] | None = None  # for a file without the signature; raises UsageError if it is not one
    is_python: bool = False

    def describes(self, path: Path) -> bool:
        """Whether this existing file is of the kind. An empty one, as `mktemp` leaves, is of every kind."""
        with path.open("rb") as file:
            head = file.read(HEAD_BYTES)
        if not head or re.search(self.signature, head.decode("utf-8-sig", "replace")):
            return True
        with suppress(UsageError):
            return self.read is not None and self.read(path) is not None
        return False


@dataclass(frozen=True)
class Output:
    """A file to write. It never takes the place of an input, or of a file of another kind."""

    path: Path
    kind: Kind
    inputs: Iterable[str | Path] = ()

    def check(self) -> None:
        """Raise UsageError if `write` would refuse, or can be expected to fail."""
        path = self.path
        with self._failing_by_name():
            if path.is_dir():
                raise UsageError(f"{path} cannot be written: it is a folder")
            if path.exists() and not os.access(path, os.W_OK):
                raise UsageError(f"{path} cannot be written: it is read-only")
            self._protect()
            if self.is_stream:
                return
            if not path.resolve().parent.is_dir():
                raise UsageError(f"{path} cannot be written: there is no folder {path.parent}")
            tempfile.TemporaryFile(dir=path.resolve().parent).close()

    def write(self, content: str | bytes) -> None:
        """Replace the file in one step, so that a reader never sees part of it and a failure leaves the old one."""
        path, data = self.path, content.encode() if isinstance(content, str) else content
        with self._failing_by_name():
            self._protect()
            if descriptor := self.descriptor:  # Opening it again would give it a second position in the file.
                (sys.stdout if descriptor == STDOUT else sys.stderr).flush()
                with open(descriptor, "wb", closefd=False) as stream:
                    stream.write(data)
            elif self.is_stream:
                with path.open("ab") as stream:
                    stream.write(b"\n" * (path.is_file() and path.stat().st_size > 0) + data)
            else:
                _replace(path.resolve(), data)

    def existing(self) -> bytes | None:
        """What `write` would replace, if there is anything."""
        with self._failing_by_name():
            return None if self.is_stream or not self.path.exists() else self.path.read_bytes()

    @property
    def descriptor(self) -> int | None:
        """That of standard output or standard error, if the path leads to the same place."""
        for descriptor in (STDOUT, STDERR):
            with suppress(OSError):
                if os.path.samestat(self.path.stat(), os.fstat(descriptor)):
                    return descriptor
        return None

    @property
    def is_stream(self) -> bool:
        """Whether it is a device, a pipe or GitHub's summary of a step, which are added to and never replaced."""
        path, summary = self.path, os.environ.get("GITHUB_STEP_SUMMARY")
        if self.descriptor or (summary and is_same_file(path, Path(summary))):
            return True
        return (path.exists() and not path.is_file()) or path.parent in (Path("/dev"), Path("/dev/fd"))

    def _protect(self) -> None:
        path = self.path
        if not path.is_char_device() and any(is_same_file(path, Path(one)) for one in self.inputs):
            raise UsageError(f"{path} cannot be written: it is one of the inputs")
        advice = f"If you left out the name of the file to write, add it. To replace {path}, delete it first."
        if PYTHON_NAME.search(path.name) and not self.kind.is_python:
            raise UsageError(f"{path} cannot be written: it names a Python file. Give a name for {self.kind.name}.")
        if not self.is_stream and path.exists() and not self.kind.describes(path):
            raise UsageError(f"{path} cannot be written: it is not {self.kind.name} of gradconform's. {advice}")

    @contextmanager
    def _failing_by_name(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise
        except OSError as error:
            raise UsageError(f"{self.path} cannot be written: {error.strerror}") from error


def is_same_file(first: Path, second: Path) -> bool:
    """Whether two paths lead to one file, or would if it existed."""
    return first.samefile(second) if first.exists() and second.exists() else first.resolve() == second.resolve()


def check_folder(path: Path) -> None:
    """Raise UsageError unless the folder is there to write in, or can be made."""
    try:
        tempfile.TemporaryFile(dir=next(filter(Path.exists, (path, *path.absolute().parents)))).close()
    except OSError as error:
        raise UsageError(f"{path} cannot be used as a folder: {error.strerror}") from error


def _replace(target: Path, data: bytes) -> None:
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    target.parent.mkdir(parents=True, exist_ok=True)  # it was there when the run began
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
