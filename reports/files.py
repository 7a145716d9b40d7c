"""Reading a file within a size limit."""

import os
import stat
from pathlib import Path

from gradconform.core.contract.errors import UsageError

MEBIBYTE = 2**20


def read_limited(path: Path, limit: int) -> bytes:
    """The file's bytes, unless there are more than `limit`."""
    try:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            too_large = status.st_size > limit
            # A pipe has no size. For a file, asking for the limit would reserve that much memory.
            data = b"" if too_large else file.read(-1 if stat.S_ISREG(status.st_mode) else limit + 1)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}") from error
    if too_large or len(data) > limit:
        raise UsageError(f"{path} is over the size limit of {limit // MEBIBYTE} MiB")
    return data
