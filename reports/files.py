"""Reading a file within a size limit, and writing one whole or not at all."""

import os
import shutil
import tempfile
import uuid
from pathlib import Path

from gradconform.core.errors import UsageError

MEBIBYTE = 2**20


def read_limited(path: Path, limit: int) -> bytes:
    """The file's bytes, unless there are more than `limit`."""
    try:
        with path.open("rb") as file:
            too_large = os.fstat(file.fileno()).st_size > limit
            data = b"" if too_large else file.read(limit + 1)  # a pipe has no size
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}") from error
    if too_large or len(data) > limit:
        raise UsageError(f"{path} is over the size limit of {limit // MEBIBYTE} MiB")
    return data


def check_writable(path: Path) -> None:
    """Raise UsageError unless `write_atomically` can be expected to succeed."""
    try:
        if path.is_dir():
            raise UsageError(f"{path} cannot be written: it is a folder")
        if path.exists() and not os.access(path, os.W_OK):
            raise UsageError(f"{path} cannot be written: it is read-only")
        if is_stream(path):
            return
        if not path.resolve().parent.is_dir():
            raise UsageError(f"{path} cannot be written: there is no folder {path.parent}")
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}") from error


def check_folder(path: Path) -> None:
    """Raise UsageError unless the folder is there to write in, or can be made."""
    try:
        tempfile.TemporaryFile(dir=next(filter(Path.exists, (path, *path.absolute().parents)))).close()
    except OSError as error:
        raise UsageError(f"{path} cannot be used as a folder: {error.strerror}") from error


def write_atomically(path: Path, text: str) -> None:
    """Replace the file in one step, so that a reader never sees part of it and a failure leaves the old one."""
    try:
        if is_stream(path):
            with path.open("ab") as stream:
                stream.write(b"\n" * (path.is_file() and path.stat().st_size > 0) + text.encode())
        else:
            _replace(path.resolve(), text.encode())
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}") from error


def is_stream(path: Path) -> bool:
    """Whether the path is a device, a pipe or GitHub's summary of a step, which are added to and never replaced."""
    summary = os.environ.get("GITHUB_STEP_SUMMARY")
    if summary and path.resolve() == Path(summary).resolve():
        return True
    return (path.exists() and not path.is_file()) or path.parent in (Path("/dev"), Path("/dev/fd"))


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
